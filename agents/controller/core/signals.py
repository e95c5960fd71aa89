"""Signals for running jobs and steps. They aren't stored, so a restart may lose one on its way."""

from agents.controller.core import changing, checks, orders, targets
from agents.controller.core.state import State
from agents.controller.core.targets import Target
from mesh.errors import InvalidError
from mesh.model.jobs import Notice
from mesh.protocol.messages import NO_STEP, Caller, Signalling
from mesh.protocol.requests import NoticeAsk, Signal
from mesh.protocol.views import Changed

_PENDING = 1000  # for one node


def read(ask: NoticeAsk) -> Notice:
    number = checks.number("a signal's number", ask["signal"], 1, 64)
    return Notice(number, ask.get("scope", "all"), checks.duration("time", ask.get("before", 0)))


def signal(state: State, caller: Caller, ask: Signal) -> Changed:
    notice = read(ask)

    def action(state: State, caller: Caller, target: Target) -> bool:
        records = [target.job, *targets.live_tasks(state, target)]
        jobs = [job for job in records if job.current and job.state != "starting"]
        number = NO_STEP if target.step is None else target.step
        step = state.steps.get(target.job.id, {}).get(number)
        if not jobs or (target.step is not None and step is None):
            raise InvalidError(f"{target.label} isn't running, so it can't be signalled.")
        for job in jobs:
            attempt = job.attempts[-1]
            nodes = (step or attempt).open
            if notice.scope == "batch" and not step:
                nodes = [node for node in nodes if node == attempt.slots[0].node]
            for node in nodes:
                state.serial += 1
                serial = state.epoch << 40 | state.serial
                _send(state, node, Signalling(serial, job.id, attempt.number, number, notice))
            state.record(job, caller.user, "signalled", f"signal {notice.signal} to {target.label}")
        return True

    return changing.apply(state, caller, {"ids": ask.get("ids", [])}, action, steps=True)


def _send(state: State, node: str, signalling: Signalling) -> None:
    contact = state.contacts[node]
    if len(contact.signals) < _PENDING:
        contact.signals[signalling.number] = signalling
        if contact.session:
            orders.current(state, node).signals.append(signalling)
