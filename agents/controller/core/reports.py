"""What nodes report, and what follows from their silence."""

from math import isfinite

from msgspec.structs import replace

from agents.controller.core import attempts, orders
from agents.controller.core.state import Contact, State
from mesh.model.jobs import Job, Outcome
from mesh.model.nodes import Drain, Health, Node
from mesh.model.text import counted
from mesh.protocol.messages import AttemptReport, Inventory, Report, Stop

SUSPECT_AFTER = 4  # heartbeats


def receive(state: State, name: str, report: Report) -> None:
    contact = state.contacts.get(name)
    if contact is None or not contact.session or report.session != contact.session:
        # It is new, restarted, back after being lost, or this is a late word from an old session.
        fresh = report.epoch == state.epoch and report.serial > (contact.floor if contact else 0)
        if report.inventory and fresh and not report.fault:
            _reconcile(state, name, report, report.inventory)
        elif report.heartbeat:
            orders.new(state, name, report.session, report.clock).sync = True
        return
    contact.fault = report.fault
    if not report.fault and report.clock > contact.clock:
        contact.heard, contact.clock = state.listening, report.clock
    for each in report.attempts:
        _take(state, name, each)
    if report.heartbeat:
        _kill_stale(state, name)
    if not report.fault and contact.heard == state.listening:
        _set_health(state, name, "cleaning" if contact.stale else "up")


def _reconcile(state: State, name: str, report: Report, inventory: Inventory) -> None:
    old = state.nodes.get(name)
    node = replace(
        old or Node(name, 0, 0),
        cpus=inventory.cpus,
        mem=inventory.mem,
        gpus=inventory.gpus,
        boot=inventory.boot,
    )
    if node != old:
        state.put(node)
    contact = state.contacts[name]
    contact.session, contact.floor, contact.clock = report.session, state.serial, report.clock
    contact.heard, contact.fault, contact.containment = state.listening, "", inventory.containment
    contact.blobs.clear()
    contact.orders = None
    contact.stale = {
        (each.job, each.attempt)
        for each in report.attempts
        if each.state != "ended" and not _current(state, name, each)
    }
    for each in report.attempts:
        _take(state, name, each)

    rebooted = old is not None and old.boot != node.boot
    listed = {each.job for each in report.attempts if _current(state, name, each)}
    for job in [state.jobs[number] for number in contact.slots]:
        attempt = job.attempts[-1]
        leads = attempt.slots[0].node == name
        if job.id not in listed and (rebooted or (leads and attempt.started_at is not None)):
            cause = "rebooted" if rebooted else "came back with no record of it"
            _lose_attempt(state, job, name, f"node {name} {cause}")
        elif leads and job.id in state.passing:
            orders.send(state, job)
    _kill_stale(state, name)
    _set_health(state, name, "cleaning" if contact.stale else "up")


def _current(state: State, name: str, report: AttemptReport) -> Job | None:
    """The job, if this is its current attempt and the node's to report on."""
    job = state.jobs.get(report.job)
    attempt = job.current if job else None
    if attempt and attempt.number == report.attempt and attempt.slots[0].node == name:
        return job
    return None


def _take(state: State, name: str, report: AttemptReport) -> None:
    contact, job = state.contacts[name], _current(state, name, report)
    if report.state == "ended":
        orders.current(state, name).forgets.append((report.job, report.attempt))
        if report.survivors and (job or (report.job, report.attempt) in contact.stale):
            _drain(state, name, f"SIGKILL didn't end job {report.job}: {report.survivors}")
        contact.stale.discard((report.job, report.attempt))
        if job and report.outcome:
            _count_refusal(state, name, report.outcome)
            attempts.ended(state, job, _sane(report.outcome), name)
    elif job and report.state == "running":
        contact.refusals *= job.attempts[-1].started_at is not None
        attempts.started(state, job)
        if report.note and job.state == "running" and job.reason != report.note:
            job.reason = report.note[:5000]
            state.record(job, name, "note", job.reason)
    elif job and report.state == "missing" and job.state == "starting":
        spec = state.spec(job)
        contact.blobs -= {spec.environment, spec.script}
        orders.send(state, job)


def _sane(outcome: Outcome) -> Outcome:
    """Stored figures must add up and print as JSON, whatever a node says."""
    elapsed, cpu = (
        n if isfinite(n) and n > 0 else 0.0 for n in (outcome.elapsed, outcome.cpu_time)
    )
    code = None if outcome.exit_code is None else outcome.exit_code & 0xFF
    reason = outcome.reason[:5000]
    return replace(outcome, elapsed=elapsed, cpu_time=cpu, exit_code=code, reason=reason)


def _count_refusal(state: State, name: str, outcome: Outcome) -> None:
    if outcome.code != "refused":
        return
    contact = state.contacts[name]
    contact.refusals += 1
    if contact.refusals >= state.settings.max_refusals:
        launches = counted(contact.refusals, "time")
        _drain(state, name, f"refused a launch {launches} in a row: {outcome.reason[:500]}")


def _drain(state: State, name: str, reason: str) -> None:
    if not state.nodes[name].drain:
        state.put(replace(state.nodes[name], drain=Drain(reason[:1000], "controller", state.now)))


def _kill_stale(state: State, name: str) -> None:
    """This also answers the heartbeat. No grace: a newer attempt may be writing the same files."""
    stale = sorted(state.contacts[name].stale)
    orders.current(state, name).stops += [Stop(job, attempt, 0.0) for job, attempt in stale]


def _set_health(state: State, name: str, health: Health) -> None:
    contact = state.contacts[name]
    if contact.health != health:
        contact.health, contact.since = health, state.now
        state.touched_nodes[name] = None
        state.news.append((name, health))


def silence(state: State, contact: Contact) -> float:
    return state.listening - contact.heard


def tick(state: State) -> None:
    suspect_after = SUSPECT_AFTER * orders.interval(state)
    for name, contact in state.contacts.items():
        quiet = silence(state, contact)
        if quiet < suspect_after or contact.health == "lost":
            continue
        if quiet >= state.settings.node_lost_after:
            state.counted["timeout", "node"] += 1
            lose(state, name, f"node {name} was silent for {quiet:.0f} s")
        elif contact.health != "suspect":
            state.counted["timeout", "heartbeat"] += 1
            _set_health(state, name, "suspect")
            for number in contact.slots:
                state.record(state.jobs[number], "controller", "note", f"node {name} fell silent")


def lose(state: State, name: str, reason: str) -> None:
    contact = state.contacts[name]
    contact.session, contact.floor, contact.orders = 0, state.serial, None
    _set_health(state, name, "lost")
    for job in [state.jobs[number] for number in contact.slots]:
        _lose_attempt(state, job, name, reason)


def _lose_attempt(state: State, job: Job, name: str, reason: str) -> None:
    attempt, why = job.attempts[-1], Outcome("node_lost", reason)
    if attempt.slots[0].node == name:
        attempts.ended(state, job, why, "controller")
    elif attempt.stop is None:
        # Its command runs on another node, which must kill it first.
        attempts.stop(state, job, why, "controller")
