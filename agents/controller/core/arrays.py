"""An array's tasks that haven't started, which are only ranges."""

from collections.abc import Iterator
from contextlib import contextmanager

from agents.controller.core.state import State
from mesh.errors import InvalidError
from mesh.model import limits, ranges
from mesh.model.jobs import Job, Outcome, Tasks
from mesh.model.ranges import Ranges
from mesh.model.states import ACTIVE


@contextmanager
def editing(state: State, array: Job) -> Iterator[Tasks]:
    assert array.tasks
    state.count(array, -1)
    yield array.tasks
    state.count(array, +1)
    state.sum_up(array)


def check_room(array: Job, chosen: Ranges) -> None:
    """Refuse to cut an array's ranges finer once they are many. Changing all of it always works."""
    tasks = array.tasks
    if tasks and chosen != tasks.indexes:
        runs = len(tasks.pending) + len(tasks.held) + len(tasks.cancelled)
        if runs >= len(tasks.indexes) + limits.ARRAY_RUNS:
            raise InvalidError(
                f"the tasks of array {array.id} are split into over {limits.ARRAY_RUNS:,} ranges."
                " Change the whole array, or wait for some to run."
            )


def ungated(tasks: Tasks) -> Ranges:
    """The pending tasks that wait for no task of another array."""
    ready = tasks.pending
    for gate in tasks.gates.values():
        ready = ranges.without(ready, gate)
    return ready


def room(tasks: Tasks) -> int | None:
    """How many more may run under the throttle, if there is one."""
    if not tasks.throttle:
        return None
    return max(0, tasks.throttle - sum(tasks.started.get(state, 0) for state in ACTIVE))


def startable(tasks: Tasks) -> int:
    """How many of the ranges' tasks may start now. Those that were requeued go first."""
    ready, free = ranges.size(ungated(tasks)), room(tasks)
    return ready if free is None else min(ready, max(0, free - tasks.started.get("pending", 0)))


def take_next(state: State, array: Job) -> Job:
    """Make the first ready task a job of its own."""
    assert array.tasks
    index = ungated(array.tasks)[0][0]
    task = Job(state.new_id(), array.spec, "pending", array.submitted_at, array.queued_at)
    task.array, task.index = array.id, index
    state.keep(task)
    # The totals don't change, as the task is still pending; the caller moves it on.
    tasks = array.tasks
    tasks.pending = ranges.without_index(tasks.pending, index)
    tasks.started["pending"] = tasks.started.get("pending", 0) + 1
    if tasks.started_at is None:
        tasks.started_at = state.now
        state.milestones.append((array, "begin"))
    # Its age restarts, so that an old array doesn't keep others waiting.
    array.queued_at = state.now
    return task


def cancel(state: State, array: Job, chosen: Ranges, why: Outcome, source: str) -> bool:
    assert array.tasks
    pending, still_pending = ranges.split(array.tasks.pending, chosen)
    held, still_held = ranges.split(array.tasks.held, chosen)
    if not (taken := ranges.union(pending, held)):
        return False
    state.record(array, source, "cancelled", f"{describe(taken)}: {why.reason}")
    state.counted["ended", why.code] += ranges.size(taken)
    with editing(state, array) as tasks:
        tasks.pending, tasks.held = still_pending, still_held
        tasks.cancelled = ranges.union(tasks.cancelled, taken)
        tasks.cancel, tasks.cancelled_at = why, state.now
    return True


def describe(indexes: Ranges) -> str:
    more = ",..." if len(indexes) > 20 else ""
    noun = "task" if ranges.size(indexes) == 1 else "tasks"
    return f"{noun} {ranges.format_ranges(indexes[:20])}{more}"
