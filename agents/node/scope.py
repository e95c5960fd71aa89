"""Under systemd with cgroups v2, the launcher gets a delegated scope of its own.

To limit jobs it must enable controllers in the cgroup above theirs, which can then hold no process.
Were that the agent's unit, systemd couldn't put a restarted agent back in it.
"""

import os
import secrets
import shutil

from agents.node import hardware
from mesh.protocol.launcher import SCOPE


def prefix() -> list[str]:
    """A command that becomes the one after it, in a new scope; empty where none is needed."""
    program = shutil.which("systemd-run")
    unified = os.path.exists("/sys/fs/cgroup/cgroup.controllers")
    if not (program and unified and os.environ.get("INVOCATION_ID")):
        return []
    # Leaving the agent's cgroup must not lift its limits.
    properties = ["Delegate=yes", "TasksMax=infinity"]
    properties.append(f"AllowedCPUs={','.join(map(str, sorted(os.sched_getaffinity(0))))}")
    if memory := hardware.memory_limit():
        properties.append(f"MemoryMax={memory}")
    if quota := hardware.cpu_quota():
        properties.append(f"CPUQuota={max(1, round(quota * 100))}%")
    return [
        *(program, "--scope", "--quiet", "--collect", "--no-ask-password"),
        "--user" if os.geteuid() else "--system",
        f"--unit={SCOPE}{secrets.token_hex(4)}",
        "--description=jobmesh's launcher and its jobs",
        *(f"--property={each}" for each in properties),
        "--",
    ]
