"""A job is stuck once it, or one of its steps, is past the deadline of a passing state."""

from agents.controller.core import orders
from agents.controller.core.state import State
from mesh.model import hostlist
from mesh.model.jobs import Job, Step
from mesh.protocol.messages import NO_STEP


def _overdue(state: State, job: Job, step: Step | None) -> bool:
    subject, settings = step or job.attempts[-1], state.settings
    hook = 0.0 if step else settings.hook_timeout
    if subject.stopped_at is not None:
        allowed = settings.kill_wait + (hook if settings.epilogue else 0.0)
        return state.now - subject.stopped_at > allowed + settings.stuck_after
    # The other nodes' prologues run first, and then the first node's.
    allowed = hook * min(2, len(subject.slots)) if settings.prologue else 0.0
    return state.now - subject.placed_at > allowed + settings.stuck_after


def _words(state: State, job: Job, step: Step | None) -> str:
    nodes = hostlist.compress(orders.awaited(state, job, step))[:200]
    what = "stop" if (step or job.attempts[-1]).stop else "launch"
    return f"{nodes} hasn't confirmed the {what}{f' of step {step.number}' if step else ''}"


def cause(state: State, job: Job) -> str:
    """Empty unless it is stuck."""
    for step in (None, *state.steps.get(job.id, {}).values()):
        key = job.id, step.number if step else NO_STEP
        if key in state.passing and _overdue(state, job, step):
            return _words(state, job, step)
    return ""


def jobs(state: State) -> list[Job]:
    """By id."""
    passing = (state.jobs[number] for number in sorted({number for number, _ in state.passing}))
    return [job for job in passing if cause(state, job)]


def tick(state: State) -> None:
    for (number, step_number), passing in state.passing.items():
        job, step = state.jobs[number], state.steps.get(number, {}).get(step_number)
        if not passing.stuck and _overdue(state, job, step):
            passing.stuck = True
            state.record(job, "controller", "stuck", _words(state, job, step))
            state.counted["timeout", "stop" if (step or job.attempts[-1]).stop else "launch"] += 1
