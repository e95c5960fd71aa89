"""A task on each of 110 and of 1,100 nodes, beside `xargs` starting as many on this machine."""

import os
import resource
import subprocess
import sys
import time
from statistics import median

import psutil

from benchmarks.harness import cluster, require, spread, tiny

ENV = os.environ | {"MESH_DIR": "../cluster"}  # from the folder that `cluster` enters


def loopback_bytes() -> int:
    """Every agent's traffic, heartbeats included, and any other on this machine."""
    return int(psutil.net_io_counters(pernic=True)["lo"].bytes_sent)


def through_jobmesh(nodes: int) -> tuple[float, float]:
    """Seconds from the command's start to its exit, and kilobytes for each node."""
    command = [sys.executable, "-m", "mesh", "run", "--nodes", str(nodes), "printenv", "MESH_RANK"]
    began, before = time.perf_counter(), loopback_bytes()
    ranks = subprocess.check_output(command, stdin=subprocess.DEVNULL, env=ENV)
    seconds, sent = time.perf_counter() - began, loopback_bytes() - before
    require(sorted(map(int, ranks.split())) == list(range(nodes)), "ranks are missing")
    return seconds, sent / nodes / 1000


def through_xargs(tasks: int) -> float:
    began = time.perf_counter()
    lines = subprocess.check_output(
        ["xargs", "-P", "0", "-n", "1", "printenv"], input=b"PATH\n" * tasks
    )
    require(lines.count(b"\n") == tasks, "xargs lost output")
    return time.perf_counter() - began


def main() -> None:
    sizes, rounds = ((2, 4), 1) if tiny(__doc__) else ((110, 1100), 3)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(1024, hard), hard))
    print(f"mesh run on every node, from start to exit, {rounds} rounds")
    for nodes in sizes:
        with cluster(nodes, 1):
            runs = [through_jobmesh(nodes) for _ in range(rounds)]
        seconds, kilobytes = zip(*runs, strict=True)
        print(f"  {nodes:,} nodes")
        print(f"    seconds            {spread(seconds, 2)}")
        print(f"    ms for each node   {median(seconds) / nodes * 1000:.1f}")
        print(f"    kB for each node   {spread(kilobytes, 1)}")
        print(f"    xargs -P, seconds  {spread([through_xargs(nodes) for _ in range(rounds)], 2)}")


if __name__ == "__main__":
    main()
