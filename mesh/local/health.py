"""`mesh status`: what the kernel says of the agents, and what the controller says if it answers."""

import os
from typing import Any

from mesh import settings
from mesh.client.api import Client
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
    for planned in processes.plan(settings.load(folder.settings).nodes):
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
    agents = head + sorted(nodes, key=lambda agent: natural(agent["name"]))
    return {"folder": folder.path, "agents": agents, **_inside(folder, head, timeout)}


def _inside(folder: Folder, head: list[dict[str, Any]], timeout: float) -> dict[str, Any]:
    unknown = {"jobs": None, "nodes": None, "stuck": None}
    for agent in head:
        if agent["name"] in ESSENTIAL and agent["state"] != "up":
            return unknown | {"problems": [f"the {agent['name']} is {agent['state']}"]}
    try:
        view = Client(folder.path, timeout=min(timeout, _PATIENCE)).call("status", {})
    except MeshError as error:
        return unknown | {"problems": [str(error).removesuffix(". See `mesh status`.")]}
    problems = [
        view["store_error"],
        "" if view["scheduler"] or view["store_error"] else "the scheduler doesn't answer",
        "the cluster is stopping" if view["stopping"] else "",
    ]
    return {key: view[key] for key in unknown} | {"problems": list(filter(None, problems))}
