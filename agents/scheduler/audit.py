"""A second opinion on a pass: the jobs that it left waiting although they fit."""

from collections.abc import Iterator

from agents.scheduler.plan import Plan
from mesh.model.match import match
from mesh.model.queues import Queue
from mesh.model.resources import Kind
from mesh.model.rooms import Room

_POLICIES = {"limit", "queue_stopped", "reservation", "scheduling"}


def _within(queue: Queue, rooms: list[Room]) -> Iterator[Room]:
    names, features = set(queue.nodes), set(queue.features)
    for room in rooms:
        if (not names or room.node.name in names) and features.issubset(room.node.features):
            yield room


def stranded(plan: Plan) -> int:
    """Uses none of the pass's indexes: it derives what is free from the allocations again."""
    state = plan.state
    rooms = {
        name: Room.idle(node)
        for name, node in state.nodes.known.items()
        if state.nodes.health[name] == "up" and node.drain is None
    }
    for run in state.running.values():
        for slot in run.slots:
            if slot.node in rooms:
                rooms[slot.node] = rooms[slot.node].less(slot)
    free = [room for room in rooms.values() if room.cpus > 0]
    of_queue: dict[str, list[Room]] = {}

    def fits(kind: Kind) -> bool:
        if kind.queue not in of_queue:
            queue = state.queues.get(kind.queue)
            of_queue[kind.queue] = list(_within(queue, free)) if queue else []
        bit, open_nodes = state.nodes.bit, plan.rules.unreserved(kind, plan.now)
        usable = (
            room
            for room in of_queue[kind.queue]
            if room.node.name not in kind.avoid and bit[room.node.name] & open_nodes
        )
        return match(kind.request, usable) is not None

    count = 0
    for shape in state.backlog.shapes.values() if free and not plan.full else ():
        if not fits(shape.kind):
            continue
        for line in shape.lines:
            code, _ = plan.reason(line)
            held = bool(plan.kept_from(shape)) if code == "priority" else code in _POLICIES
            if plan.order.front(line) and not held:
                count += line.tasks
    return count
