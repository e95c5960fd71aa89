"""`mesh status`: what the kernel says of the agents, and what the controller says if it answers."""

import os
from typing import Any

from mesh.client.api import Client
from mesh.daemon import host
from mesh.errors import MeshError, UnavailableError
from mesh.folder import Folder
from mesh.local import processes
from mesh.local.starting import ESSENTIAL
from mesh.model.hostlist import natural
from mesh.model.text import printable

_PATIENCE = 2.0


def status(folder: Folder, timeout: float) -> dict[str, Any]:
    if not os.path.exists(folder.settings):
        raise UnavailableError(f"there is no cluster in {printable(folder.path)}. Run `mesh up`.")
    head: list[dict[str, Any]] = []
    nodes: list[dict[str, Any]] = []
    # Only the cluster's owner can see its processes.
    own = os.access(folder.keys, os.R_OK)
    for planned in processes.plan_of(folder) if own else ():
        found = processes.find(folder, planned.name)
        alive = found.pid is not None and not found.dying
        agent = {
            "role": planned.role,
            "pid": found.pid if alive else None,
            "metrics_url": found.facts.get("metrics_url") if alive else None,
            "active": alive,
            "state": "frozen" if found.frozen else "up" if alive else "dead",
        }
        if planned.nodes:
            agent["launcher_pid"] = processes.find_launcher(folder, planned.name).pid
        (nodes if planned.nodes else head).extend(
            {"name": name, **agent} for name in planned.nodes or [planned.name]
        )
    if head and (known := host.load(folder)) and not known.head:
        head[0]["name"] = known.name
    agents = head + sorted(nodes, key=lambda agent: natural(agent["name"]))
    found_inside = _inside(folder, head or nodes, timeout)
    try:
        if own:
            host.load_settings(folder)
    except MeshError as error:
        found_inside["problems"].append(str(error).removesuffix("."))
    return {"folder": folder.path, "agents": agents, **found_inside}


def _inside(folder: Folder, path: list[dict[str, Any]], timeout: float) -> dict[str, Any]:
    """`path` has the agents here that a call may pass through."""
    unknown = {"jobs": None, "nodes": None, "stuck": None, "containment": None}
    for agent in path:
        if agent["role"] != "scheduler" and agent["state"] != "up":
            name = agent["name"] if agent["name"] in ESSENTIAL else f"{agent['role']} agent"
            return unknown | {"problems": [f"the {name} is {agent['state']}"]}
    try:
        view = Client(folder.path, timeout=min(timeout, _PATIENCE)).call("status", {})
    except MeshError as error:
        return unknown | {"problems": [str(error).removesuffix(". See `mesh status`.")]}
    problems = [
        view["store_error"],
        "" if view["scheduler"] or view["store_error"] else "the scheduler doesn't answer",
        "the cluster is stopping" if view["stopping"] else "",
    ]
    return {key: view.get(key) for key in unknown} | {"problems": list(filter(None, problems))}
