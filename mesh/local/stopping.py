"""`mesh down`: cancel what runs, keep the queue, and leave no process."""

import os
import time
from contextlib import suppress

from mesh import settings
from mesh.client.api import Client
from mesh.errors import MeshError, UnavailableError
from mesh.folder import Folder
from mesh.local import processes, setup
from mesh.local.starting import LEAST_PATIENCE, Reviver
from mesh.model.states import ACTIVE

_JOBS_GRACE = 8.0  # the controller gives jobs at most 5 s of it


def down(folder: Folder, timeout: float) -> dict[str, int] | None:
    """How many jobs were cancelled and how many wait, if known. None if nothing was running."""
    if not os.path.isdir(folder.run):
        return None
    patience = max(timeout, LEAST_PATIENCE)
    with setup.alone(folder, patience):
        living = processes.agents(folder) + processes.launchers(folder)
        # The socket outlasts a cluster that was killed, and whose jobs may live on.
        if not living and not os.path.exists(folder.socket):
            return None
        processes.end_named(folder, "scheduler")
        processes.thaw(living)
        counts: dict[str, int] = {}
        # Failing this, the launchers end the jobs, and the next `mesh up` records it.
        with suppress(MeshError, OSError):
            counts = _cancel_jobs(folder, patience)
        left = processes.end(processes.agents(folder), 2.0)
        left += processes.end(processes.launchers(folder), _JOBS_GRACE)
        with suppress(FileNotFoundError):
            os.unlink(folder.socket)
    if left:
        raise UnavailableError(f"SIGKILL didn't end pid {left[0]}. Check this machine's disks.")
    return counts


def _cancel_jobs(folder: Folder, patience: float) -> dict[str, int]:
    # Dead agents are brought back first: only they can end their jobs and record it.
    plan = processes.plan(settings.load(folder.settings).nodes)
    plan = [each for each in plan if each.role != "scheduler"]
    Reviver(folder, plan, patience).wait_for([each.name for each in plan])
    client = Client(folder.path, timeout=patience)
    jobs = client.call("shutdown", {})["jobs"]
    cancelled = sum(jobs.get(state, 0) for state in ACTIVE)
    deadline = time.monotonic() + _JOBS_GRACE
    while ACTIVE & jobs.keys() and time.monotonic() < deadline:
        time.sleep(0.02)
        jobs = client.call("status", {})["jobs"]
    return {"cancelled": cancelled, "waiting": jobs.get("pending", 0) + jobs.get("held", 0)}
