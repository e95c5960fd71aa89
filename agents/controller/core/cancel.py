"""Cancel. A job that holds nodes ends only once they say that nothing of it is left."""

from agents.controller.core import arrays, attempts, orders, steps, targets
from agents.controller.core.state import State
from agents.controller.core.targets import Target
from mesh.errors import NotFoundError
from mesh.model.jobs import Job, Outcome
from mesh.model.states import ACTIVE, WAITING
from mesh.protocol.messages import NO_STEP, Caller


def cancel(state: State, caller: Caller, target: Target) -> bool:
    why = Outcome("cancelled", f"cancelled by {caller.user}")
    return withdraw(state, target, why, caller.user)


def withdraw(state: State, target: Target, why: Outcome, source: str) -> bool:
    if target.step is not None:
        if step := state.steps.get(target.job.id, {}).get(target.step):
            return steps.stop(state, target.job, step, why, source)
        if not state.find_step(target.job.id, target.job.attempt, target.step):
            raise NotFoundError(
                f"there is no step {target.label}. `mesh show` lists a job's steps."
            )
        return False
    if target.job.tasks is None:
        return _one(state, target.job, why, source)
    changed = [_one(state, task, why, source) for task in targets.live_tasks(state, target)]
    return arrays.cancel(state, target.job, target.tasks, why, source) or any(changed)


def shut_down(state: State, caller: Caller) -> None:
    """Start nothing more until the controller restarts, and cancel what holds nodes."""
    state.stopping = True
    why = Outcome("shutdown", f"cancelled by {caller.user}, who stopped the cluster")
    for job in [job for job in state.jobs.values() if job.current]:
        if not _one(state, job, why, caller.user):
            orders.send(state, job)  # for its shorter grace
    # Their commands can't outlast the cluster.
    for job in [state.jobs[number] for number, step in state.attached if step == NO_STEP]:
        withdraw(state, targets.all_of(job), why, caller.user)


def _one(state: State, job: Job, why: Outcome, source: str) -> bool:
    if job.state in WAITING:
        state.move(job, "cancelled", why.code, why.reason)
        state.record(job, source, "cancelled", why.reason)
        state.counted["ended", why.code] += 1
        return True
    if job.state not in ACTIVE:
        return False
    # A stop that is under way stands, unless it would send the job back to the queue.
    if (stop := job.attempts[-1].stop) and stop.code not in ("rerun", "node_lost", "refused"):
        return False
    attempts.stop(state, job, why, source)
    return True
