"""Hold and release. An operator's hold on another's job is released only by an operator."""

from agents.controller.core import arrays, targets
from agents.controller.core.state import State
from agents.controller.core.targets import Target
from mesh.errors import DeniedError, InvalidError
from mesh.model import ranges
from mesh.model.jobs import Job
from mesh.model.states import ENDED, WAITING
from mesh.protocol.messages import Caller


def hold(state: State, caller: Caller, target: Target) -> bool:
    job = target.job
    if job.state in ENDED or (not job.tasks and job.state not in WAITING):
        raise InvalidError(
            f"job {job.label} is {job.state}, and only a waiting job can be held."
            f" See `mesh {'rerun' if job.state in ENDED else 'cancel'}`."
        )
    changed = False
    for each in _records(state, target):
        if each.tasks:
            taken, rest = ranges.split(each.tasks.pending, target.tasks)
            if not taken:
                continue
            with arrays.editing(state, each) as tasks:
                tasks.pending, tasks.held = rest, ranges.union(tasks.held, taken)
            each.reason = f"held by {caller.user}"
            state.record(each, caller.user, "held", arrays.describe(taken))
        elif each.state == "pending":
            state.move(each, "held", "held", f"held by {caller.user}")
            state.record(each, caller.user, "held")
        else:
            continue
        each.held_by_operator |= state.spec(each).uid != caller.uid
        changed = True
    return changed


def release(state: State, caller: Caller, target: Target) -> bool:
    if target.job.state in ENDED:
        raise InvalidError(f"job {target.job.label} has ended. See `mesh rerun`.")
    records = _records(state, target)
    if any(each.held_by_operator for each in records) and not state.is_operator(caller):
        raise DeniedError(f"an operator held job {target.label}. Ask one to release it.")
    changed = False
    for each in records:
        if each.tasks:
            taken, rest = ranges.split(each.tasks.held, target.tasks)
            if not taken:
                continue
            with arrays.editing(state, each) as tasks:
                tasks.held, tasks.pending = rest, ranges.union(tasks.pending, taken)
            each.held_by_operator &= bool(rest)
            state.record(each, caller.user, "released", arrays.describe(taken))
        elif each.state == "held":
            state.move(each, "pending")
            each.held_by_operator, each.requeues = False, 0
            state.record(each, caller.user, "released")
        else:
            continue
        # Time spent held earns no place in the queue.
        each.queued_at = state.now
        changed = True
    return changed


def _records(state: State, target: Target) -> list[Job]:
    return [target.job, *targets.live_tasks(state, target)]
