"""A scratch cluster with the settings that users get, and how figures are reported."""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from statistics import median
from tempfile import TemporaryDirectory

from mesh import Client


def tiny(description: str | None) -> bool:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--tiny", action="store_true", help="only show that it still works")
    return bool(parser.parse_args().tiny)


@contextmanager
def cluster(nodes: int, cpus: int) -> Iterator[Client]:
    """Also enters an empty folder, for the jobs' output."""
    with TemporaryDirectory(prefix="jobmesh-bench-") as scratch:
        folder = f"{scratch}/cluster"

        def mesh(*words: str) -> None:
            command = [sys.executable, "-m", "mesh", *words]
            env = os.environ | {"MESH_DIR": folder}
            subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)

        os.mkdir(work := f"{scratch}/work")
        try:
            mesh("up", "--nodes", str(nodes), "--cpus", str(cpus))
            with chdir(work):
                yield Client(folder, timeout=60)
        finally:
            mesh("down")


def require(condition: bool, failure: str) -> None:
    """A figure counts only if the work was really done."""
    if not condition:
        sys.exit(f"the benchmark is void: {failure}")


def spread(values: Sequence[float], digits: int = 0) -> str:
    """The median, then the least and the most."""
    middle, low, high = (f"{f(values):,.{digits}f}" for f in (median, min, max))
    return f"{middle} ({low} to {high})"
