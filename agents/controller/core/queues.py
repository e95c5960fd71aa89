"""Creating, changing and deleting queues, live."""

from collections import Counter
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from agents.controller.core import checks
from agents.controller.core.state import State
from mesh.errors import InvalidError
from mesh.model import limits
from mesh.model.queues import Queue
from mesh.model.text import counted, quoted
from mesh.protocol.messages import Caller
from mesh.protocol.requests import QueueChange

FIRST = Queue("batch", default=True)


def listing(state: State) -> list[dict[str, Any]]:
    running = Counter(
        state.spec(state.jobs[number]).kind.queue
        for number in {number for contact in state.contacts.values() for number in contact.slots}
    )
    return [
        {**asdict(queue), "running": running[name], "queued": _live(state, name) - running[name]}
        for name, queue in sorted(state.queues.items())
    ]


def _live(state: State, name: str) -> int:
    return sum(count for (queue, _, _), count in state.queued.items() if queue == name)


def change(state: State, caller: Caller, ask: QueueChange) -> list[dict[str, Any]]:
    checks.operator(state, caller, "change queues")
    name = ask["name"]
    if ask["action"] == "create":
        if checks.word("a queue", name) in state.queues:
            raise InvalidError(f"queue {name} exists. Change it with `mesh queue set`.")
        queue = Queue(name)
    else:
        queue = checks.known("queue", name, state.queues)
    if ask["action"] == "delete":
        _delete(state, queue)
        return listing(state)
    queue = _edited(queue, ask["fields"])
    _check_routes(state, queue)
    if queue.default:
        for other in [each for each in state.queues.values() if each.default]:
            state.put(replace(other, default=False))
    state.put(queue)
    return listing(state)


def _edited(old: Queue, fields: dict[str, Any]) -> Queue:
    current = asdict(old)
    for key, value in fields.items():
        if key not in current or key == "name":
            raise InvalidError(f"a queue has no setting {quoted(key)}. See `mesh queue --help`.")
        if isinstance(value, list):
            current[key] = checks.words(f"one of a queue's {key}", value)
        else:
            most = limits.SIZE_BYTES if "mem" in key else limits.DURATION_SECONDS
            current[key] = checks.number(key, value, -most if key == "priority" else 0, most)
    try:
        queue = msgspec.convert(current, Queue)
    except msgspec.ValidationError as error:
        raise InvalidError(f"a setting of the queue has the wrong type: {error}.") from None
    for what in ("time", "cpus", "mem"):
        if 0 < getattr(queue, f"max_{what}") < getattr(queue, f"default_{what}"):
            raise InvalidError(f"default_{what} would be over max_{what}. Change both.")
    return queue


def _check_routes(state: State, queue: Queue) -> None:
    """A destination may be created later, but no route may lead back."""
    if queue.routes and (count := _live(state, queue.name)):
        raise InvalidError(
            f"queue {queue.name} has {counted(count, 'job')}, so it can't just route. Move them."
        )
    ahead, seen = list(queue.routes), set()
    while ahead:
        name = ahead.pop()
        if name == queue.name:
            raise InvalidError(f"the routes of queue {name} would lead back to it. Remove one.")
        if name in state.queues and name not in seen:
            seen.add(name)
            ahead += state.queues[name].routes


def _delete(state: State, queue: Queue) -> None:
    if count := _live(state, queue.name):
        raise InvalidError(
            f"queue {queue.name} has {counted(count, 'job')}. Cancel them, or move them with"
            " `mesh update --queue`."
        )
    if len(state.queues) == 1:
        raise InvalidError(f"{queue.name} is the only queue. Create another first.")
    for other in state.queues.values():
        if queue.name in other.routes:
            raise InvalidError(f"queue {other.name} routes to {queue.name}. Change that first.")
    state.put(queue, delete=True)
