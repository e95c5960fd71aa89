"""A sweep through the Python API: python examples/sweep.py"""

from mesh import Client

client = Client()
jobs = [
    client.submit(["test", str(size), "-lt", "100"], name=f"size-{size}") for size in (10, 1000)
]
for job in client.wait(jobs):
    print(job.name, job.state, job.reason)
