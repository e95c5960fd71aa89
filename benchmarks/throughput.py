"""Tasks a second for an array of `true` on 64 slots, beside `xargs -P 64`."""

import os
import subprocess
import time
from statistics import median

from benchmarks.harness import cluster, require, spread, tiny
from mesh import Client

NODES, CPUS = 4, 16


def through_xargs(tasks: int) -> float:
    began = time.perf_counter()
    command = ["xargs", "-P", str(NODES * CPUS), "-n", "1", "true"]
    subprocess.run(command, input=b"x\n" * tasks, check=True)
    return tasks / (time.perf_counter() - began)


def through_jobmesh(client: Client, tasks: int) -> float:
    began = time.perf_counter()
    array = client.wait(client.submit(["true"], array=f"1-{tasks}"))
    rate = tasks / (time.perf_counter() - began)
    outputs = sum(name.startswith(f"mesh-{array.id}_") for name in os.listdir())
    require(array.state == "completed" and outputs == tasks, f"{array.reason}; {outputs} outputs")
    return rate


def main() -> None:
    tasks, rounds = (50, 1) if tiny(__doc__) else (5000, 5)
    with cluster(NODES, CPUS) as client:
        pairs = [(through_jobmesh(client, tasks), through_xargs(tasks)) for _ in range(rounds)]
    ours, theirs = zip(*pairs, strict=True)
    print(f"Array of {tasks:,} tasks on {NODES * CPUS} slots, tasks a second, {rounds} rounds")
    print(f"  jobmesh   {spread(ours)}")
    print(f"  xargs -P  {spread(theirs)}")
    print(f"  ratio     {median(a / b for a, b in pairs):.0%}")


if __name__ == "__main__":
    main()
