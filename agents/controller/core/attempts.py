"""An attempt's life: placed, started, perhaps stopped, ended. Only its end frees its nodes."""

from msgspec.structs import replace

from agents.controller.core import orders
from agents.controller.core.state import Passing, State
from mesh.model import fairshare, hostlist
from mesh.model.jobs import Attempt, Job, Outcome
from mesh.model.resources import Allocation
from mesh.model.states import END_REASONS, JobState
from mesh.model.text import counted

RESEND_AFTER = 1.0
AVOID_FOR = 2.0  # a node that refused a job; with no other, the job then tries it again


def place(state: State, job: Job, slots: Allocation) -> None:
    job.attempts.append(Attempt(len(job.attempts) + 1, slots, state.now))
    state.move(job, "starting")
    occupy(state, job)
    state.avoid.pop(job.id, None)
    state.record(job, "scheduler", "placed", f"on {hostlist.compress(s.node for s in slots)}")
    orders.send(state, job)


def occupy(state: State, job: Job) -> None:
    for slot in job.attempts[-1].slots:
        state.contacts[slot.node].slots[job.id] = slot
    if job.state != "running":
        state.passing[job.id] = Passing(state.listening)


def started(state: State, job: Job) -> None:
    attempt = job.attempts[-1]
    if attempt.started_at is not None:
        return
    attempt.started_at = state.now
    state.record(job, attempt.slots[0].node, "started")
    state.counted["started", ""] += 1
    if job.state == "starting":
        del state.passing[job.id]
        state.move(job, "running")
    else:
        state.moved.append(job)  # another job may wait for this start


def stop(state: State, job: Job, why: Outcome, source: str) -> None:
    """A second stop changes only the reason, and so what follows the end."""
    attempt = job.attempts[-1]
    attempt.stop = why
    if job.state != "stopping":
        attempt.stopped_at = state.now
        state.passing[job.id] = Passing(state.listening)
        state.move(job, "stopping")
    job.code, job.reason = why.code, why.reason
    state.record(job, source, "stopping", why.reason)
    orders.send(state, job)


def ended(state: State, job: Job, found: Outcome, source: str) -> None:
    attempt = job.attempts[-1]
    outcome = _outcome(attempt.stop, found)
    if attempt.started_at is None and found.code != "refused" and found.exit_code is not None:
        started(state, job)  # the end overtook the report of the start
    if found.code == "node_lost" and attempt.started_at is not None and not found.elapsed:
        outcome = replace(outcome, elapsed=state.now - attempt.started_at)
    state.record(job, source, "refused" if found.code == "refused" else "ended", outcome.reason)
    attempt.outcome, attempt.ended_at = outcome, state.now
    state.passing.pop(job.id, None)
    for slot in attempt.slots:
        del state.contacts[slot.node].slots[job.id]
    _charge(state, job, attempt, outcome)

    final: JobState | None = END_REASONS[outcome.code]
    if final is None or (outcome.code == "node_lost" and state.spec(job).requeue):
        _requeue(state, job, outcome)
        return
    job.exit_code, job.signal = outcome.exit_code, outcome.signal
    state.move(job, final, outcome.code, outcome.reason)
    state.counted["ended", outcome.code] += 1


def _outcome(stop: Outcome | None, found: Outcome) -> Outcome:
    """A stop explains the end, unless the job had already ended by itself."""
    if found.code not in END_REASONS:
        found = replace(found, code="exit_code")
    if stop is None:
        return found
    by_itself = found.code not in ("cancelled", "shutdown", "refused", "node_lost")
    if by_itself and stop.code != "rerun" and (stop.code != "node_lost" or found.code == "success"):
        return found
    return replace(found, code=stop.code, reason=stop.reason)


def _requeue(state: State, job: Job, outcome: Outcome) -> None:
    state.counted["requeued", outcome.code] += 1
    if outcome.code == "rerun":
        job.requeues, job.queued_at = 0, state.now
    elif job.requeues >= state.settings.max_requeues:
        reason = (
            f"held after {counted(job.requeues, 'automatic requeue')}; the last attempt failed"
            f" too: {outcome.reason.rstrip('.')}. `mesh release {job.label}` tries again"
        )
        state.move(job, "held", "requeue_limit", reason)
        state.record(job, "controller", "held", reason)
        return
    else:
        job.requeues += 1
    if outcome.code == "refused":
        refusers = {
            a.slots[0].node for a in job.attempts if a.outcome and a.outcome.code == "refused"
        }
        state.avoid[job.id] = tuple(sorted(refusers)), state.now + AVOID_FOR
    state.move(job, "pending", reason=outcome.reason)
    state.record(job, "controller", "requeued", outcome.reason)


def _charge(state: State, job: Job, attempt: Attempt, outcome: Outcome) -> None:
    kind = state.spec(job).kind
    if outcome.elapsed > 0 and (member := state.members.get(kind.user, {}).get(kind.account)):
        end = min(state.now, attempt.placed_at + outcome.elapsed)
        cpus = sum(slot.cpus for slot in attempt.slots)
        state.put(fairshare.charged(member, cpus, attempt.placed_at, end))


def overdue(state: State, job: Job) -> bool:
    """Past the deadline of its state, and so stuck."""
    if job.state not in ("starting", "stopping"):
        return False
    attempt, settings = job.attempts[-1], state.settings
    if attempt.stopped_at is None:
        return state.now - attempt.placed_at > settings.stuck_after
    return state.now - attempt.stopped_at > settings.kill_wait + settings.stuck_after


def tick(state: State) -> None:
    for number, passing in state.passing.items():
        job = state.jobs[number]
        node = job.attempts[-1].slots[0].node
        # Not to a silent node, where copies would only pile up. Its loss settles the job.
        if (
            passing.sent + RESEND_AFTER <= state.listening
            and state.contacts[node].heard > passing.sent
        ):
            orders.send(state, job)
        if not passing.stuck and overdue(state, job):
            passing.stuck = True
            operation = "launch" if job.state == "starting" else "stop"
            state.record(job, "controller", "stuck", f"{node} hasn't confirmed the {operation}")
            state.counted["timeout", operation] += 1
