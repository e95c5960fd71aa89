"""Stop the cluster on this machine.

Running jobs are cancelled, with at most 5 s between SIGTERM and SIGKILL. Waiting jobs and history
are kept for the next `mesh up`.

Examples:
  mesh down
"""

import argparse

from mesh.cli import output


def configure(parser: argparse.ArgumentParser) -> None:
    output.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from mesh.client.calls import chosen_timeout
    from mesh.folder import Folder
    from mesh.local import stopping
    from mesh.model.text import counted

    folder = Folder()
    counts = stopping.down(folder, chosen_timeout())
    cancelled, waiting = (counts or {}).get("cancelled"), (counts or {}).get("waiting")
    if args.json:
        output.json({"was_up": counts is not None, "cancelled": cancelled, "waiting": waiting})
    elif counts is None:
        output.lines([f"No cluster is running in {folder.path}."])
    else:
        words = ["The cluster is down."]
        if cancelled:
            words.append(f"Cancelled {counted(cancelled, 'running job')}.")
        if waiting:
            words.append(f"Kept {counted(waiting, 'waiting job')}.")
        output.lines([" ".join(words)])
    return 0
