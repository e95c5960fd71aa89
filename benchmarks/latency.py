"""From a submission, or a rerun, to the job's first output, beside starting it directly."""

import os
import subprocess
import time
from collections.abc import Callable
from functools import partial

from benchmarks.harness import cluster, require, spread, tiny

COMMAND = ["sh", "-c", "echo started; exec sleep 600"]


def until_output(action: Callable[[], object]) -> float:
    """Milliseconds from the action until the file `out` has grown."""
    size = os.path.getsize("out")
    began = time.perf_counter()
    action()
    while os.path.getsize("out") == size:
        require(time.perf_counter() - began < 30, "a job didn't start in 30 s")
        time.sleep(0.0002)
    return 1000 * (time.perf_counter() - began)


def main() -> None:
    rounds = 2 if tiny(__doc__) else 30
    direct, submitted, rerun = [], [], []
    with cluster(4, 2) as client, open("out", "ab") as out:
        children: list[subprocess.Popen[bytes]] = []
        for _ in range(rounds):
            direct.append(
                until_output(lambda: children.append(subprocess.Popen(COMMAND, stdout=out)))
            )
            children[-1].kill()
            children.pop().wait()
            submitted.append(until_output(partial(client.submit, COMMAND, output="out")))
            [job] = client.jobs()
            rerun.append(until_output(partial(client.rerun, job)))
            client.cancel(job)
            require(client.wait(job).attempt == 2, "the rerun made no second attempt")
    print(f"To a job's first output on an idle cluster, ms, {rounds} rounds")
    print(f"  started directly  {spread(direct, 1)}")
    print(f"  submitted         {spread(submitted, 1)}")
    print(f"  rerun             {spread(rerun, 1)}")


if __name__ == "__main__":
    main()
