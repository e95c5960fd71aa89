"""Many changes to queues and nodes at once, as an import makes them: all, or none."""

from typing import Any

from msgspec.structs import replace

from agents.controller.core import checks, queues
from agents.controller.core.state import State
from mesh.model.nodes import Drain, Expected
from mesh.protocol.messages import Caller
from mesh.protocol.requests import Configure


def configure(state: State, caller: Caller, ask: Configure) -> list[dict[str, Any]]:
    if not ask.get("dry_run"):
        checks.operator(state, caller, "change queues and nodes")
    planned = queues.planned(state, ask.get("queues", []))
    features, drains = ask.get("features", {}), ask.get("drains", {})
    nodes = []
    for name in checks.words("a node", [*features, *drains]):
        node = state.nodes.get(name) or state.expected.get(name) or Expected(name)
        if name in features:
            node = replace(node, features=checks.words("a feature", features[name]))
        if name in drains:
            reason = checks.text("the reason", drains[name].strip() or "imported as out of service")
            node = replace(node, drain=Drain(reason, caller.user, state.now))
        nodes.append(node)
    if not ask.get("dry_run"):
        queues.adopt(state, planned)
        for node in nodes:
            state.put(node)
    return queues.listing(state, planned)
