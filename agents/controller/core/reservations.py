"""Setting nodes aside. The scheduler honours a reservation; here it is only kept."""

from math import inf

from agents.controller.core import arrays, cancel, checks, clock, targets
from agents.controller.core.state import State
from mesh.errors import InvalidError
from mesh.model import hostlist
from mesh.model.jobs import Job, Outcome
from mesh.model.queues import Reservation
from mesh.model.shares import ROOT
from mesh.model.states import WAITING
from mesh.protocol.messages import Caller
from mesh.protocol.requests import ReservationChange
from mesh.protocol.views import ReservationView


def listing(state: State) -> list[ReservationView]:
    return [
        ReservationView(
            name=each.name,
            nodes=list(each.nodes),
            start=clock.to_wall(state.meta, each.start),
            end=None if each.end is None else clock.to_wall(state.meta, each.end),
            active=each.start <= state.now,
            users=list(each.users),
            accounts=list(each.accounts),
            reason=each.reason,
            author=each.author,
        )
        for each in sorted(state.reservations.values(), key=lambda each: (each.start, each.name))
    ]


def change(state: State, caller: Caller, ask: ReservationChange) -> list[ReservationView]:
    checks.operator(state, caller, "change reservations")
    if ask["action"] == "delete":
        _end(state, checks.known("reservation", ask["name"], state.reservations), "was deleted")
    else:
        state.put(_new(state, caller, ask))
    return listing(state)


def _new(state: State, caller: Caller, ask: ReservationChange) -> Reservation:
    if (name := checks.word("a reservation", ask["name"])) in state.reservations:
        raise InvalidError(f"reservation {name} exists. Delete it, or choose another name.")
    nodes = {
        checks.known("node", each, state.nodes).name for each in ask.get("nodes") or state.nodes
    }
    if not nodes:
        raise InvalidError("there are no nodes to reserve yet.")
    start, end = state.now, None
    if "start" in ask:
        start = max(start, clock.from_wall(state.meta, checks.moment("the start", ask["start"])))
    if "end" in ask:
        end = clock.from_wall(state.meta, checks.moment("the end", ask["end"]))
    elif ask.get("duration"):
        end = start + checks.duration("the duration", ask["duration"])
    if end is not None and end <= start:
        raise InvalidError("the reservation would end before it starts. Give a later end.")
    accounts = checks.words("an account", ask.get("accounts", []))
    for account in set(accounts) - {ROOT}:
        checks.known("account", account, state.accounts)
    users = checks.words("a user", ask.get("users", []))
    for other in state.reservations.values():
        # Maintenance may fall in anyone's time, but two groups can't be promised one node.
        both_for_groups = (users or accounts) and (other.users or other.accounts)
        overlap = start < (other.end or inf) and other.start < (end or inf)
        if both_for_groups and overlap and (shared := nodes.intersection(other.nodes)):
            names = hostlist.compress(sorted(shared, key=hostlist.natural))
            raise InvalidError(
                f"reservation {other.name} has {names} at that time. Choose other nodes or times."
            )
    reason = checks.text("the reason", ask.get("reason", ""))
    ordered = tuple(sorted(nodes, key=hostlist.natural))
    return Reservation(name, ordered, start, end, users, accounts, reason, caller.user)


def tick(state: State) -> None:
    for each in [r for r in state.reservations.values() if r.end and r.end <= state.now]:
        _end(state, each, "has ended")


def gone(state: State, job: Job) -> bool:
    name = state.spec(job).kind.reservation
    return bool(name) and name not in state.reservations


def turn_back(state: State, job: Job) -> None:
    """A job that outran its reservation and was then requeued has nowhere left to run."""
    if job.state in WAITING and not job.tasks and gone(state, job):
        name = state.spec(job).kind.reservation
        why = Outcome("reservation_ended", f"its reservation {name} has ended")
        cancel.withdraw(state, targets.all_of(job), why, "controller")


def _end(state: State, reservation: Reservation, how: str) -> None:
    """Jobs that could run only inside it would otherwise wait for ever."""
    state.put(reservation, delete=True)
    why = Outcome("reservation_ended", f"its reservation {reservation.name} {how}")
    for job in list(state.jobs.values()):
        if state.spec(job).kind.reservation != reservation.name:
            continue
        if job.tasks:
            arrays.cancel(state, job, job.tasks.indexes, why, "controller")
        elif job.state in WAITING:
            cancel.withdraw(state, targets.all_of(job), why, "controller")
