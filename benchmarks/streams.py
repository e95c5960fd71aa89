"""Megabytes a second through `mesh run -- cat` and back, beside `cat` alone."""

import filecmp
import os
import subprocess
import sys
import time

from benchmarks.harness import cluster, require, spread, tiny

ENV = os.environ | {"MESH_DIR": "../cluster"}  # from the folder that `cluster` enters


def rate(command: list[str]) -> float:
    """From the command's start to its exit."""
    with open("in", "rb") as source, open("out", "wb") as copy:
        began = time.perf_counter()
        subprocess.run(command, stdin=source, stdout=copy, env=ENV, check=True)
        seconds = time.perf_counter() - began
    filecmp.clear_cache()
    require(filecmp.cmp("in", "out", shallow=False), "the copy differs")
    return os.path.getsize("in") / seconds / 1e6


def main() -> None:
    megabytes, rounds = (2, 1) if tiny(__doc__) else (100, 5)
    commands = {
        "mesh run -- cat": [sys.executable, "-m", "mesh", "run", "--", "cat"],
        "cat | cat | cat": ["sh", "-c", "cat | cat | cat"],
    }
    with cluster(1, 1):
        with open("in", "wb") as file:
            file.write(os.urandom(megabytes * 1_000_000))
        print(f"{megabytes} MB there and back, MB a second, {rounds} rounds")
        for name, command in commands.items():
            print(f"  {name}  {spread([rate(command) for _ in range(rounds)])}")


if __name__ == "__main__":
    main()
