"""List the jobs that haven't ended, and any that are named.

An array's tasks that haven't started share one row, such as 12_[8-1000].

Examples:
  mesh jobs
  mesh jobs --all --user ada
  mesh jobs --state failed,timeout 12
  mesh jobs --json | jq -r '.[].id'
"""

from __future__ import annotations

import argparse
import gc

from mesh.cli import output, selection
from mesh.client import Client, pages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from mesh.protocol.views import JobView

_HEADER = ("ID", "NAME", "USER", "QUEUE", "STATE", "TIME", "NODES", "REASON")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="also those that have ended")
    parser.add_argument("--stuck", action="store_true", help="only those past a state's deadline")
    selection.configure(parser, "everyone's")
    output.add_json(parser)


def run(args: argparse.Namespace) -> int:
    filters = selection.filters(args, ended=args.all) | {"stuck": args.stuck}
    gc.disable()  # it would walk a long listing again and again, and find nothing
    try:
        jobs = pages.jobs(Client(), selection.ids(args), filters)
        if args.json:
            output.json(jobs)
        else:
            output.table(_HEADER, _rows(jobs) if jobs else [], right=["TIME"])
    finally:
        gc.enable()
    return 0


def _rows(jobs: list[JobView]) -> Iterator[tuple[str, ...]]:
    from mesh.model.hostlist import compress
    from mesh.model.units import format_duration

    for job in jobs:
        nodes = job["nodes"]
        reason = "" if job["state"] == "completed" else job["reason"]
        yield (
            job["id"],
            job["name"],
            job["user"],
            job["queue"],
            job["state"],
            "-" if job["started_at"] is None else format_duration(job["elapsed"]),
            compress(nodes) if len(nodes) > 1 else nodes[0] if nodes else "-",
            f"STUCK {reason}" if job["stuck"] else reason,
        )
