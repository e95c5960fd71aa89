"""The scheduler's copy of the cluster, built from the controller's changes."""

from bisect import bisect_left, insort
from collections import Counter
from math import inf

from agents.scheduler.backlog import Backlog
from agents.scheduler.ledger import Ledger
from agents.scheduler.nodes import Nodes
from mesh.model.queues import Queue, Reservation
from mesh.protocol.messages import (
    Change,
    Gone,
    MemberIs,
    NodeGone,
    NodeIs,
    Policies,
    Running,
    Waiting,
)


class State:
    def __init__(self) -> None:
        self.nodes = Nodes()
        self.backlog = Backlog()
        self.ledger = Ledger()
        self.policies = Policies([], [], [])
        self.queues: dict[str, Queue] = {}
        self.reservations: dict[str, Reservation] = {}
        self.running: dict[int, Running] = {}
        # When each running job reaches its time limit, when it started, and its id; sorted.
        self.ends: list[tuple[float, float, int]] = []
        self.in_queue: Counter[str] = Counter()
        self.of_user: Counter[tuple[str, str]] = Counter()
        self.of_account: Counter[tuple[str, str]] = Counter()

    def apply(self, change: Change, now: float) -> None:
        if isinstance(change, Waiting):
            self._end(change.job, now)
            self.backlog.put(change, now)
        elif isinstance(change, Running):
            self._end(change.job, now)
            self.backlog.remove(change.job, now)
            self.occupy(change)
            self._count_usage(change, 1, now)
        elif isinstance(change, Gone):
            self._end(change.job, now)
            self.backlog.remove(change.job, now)
        elif isinstance(change, MemberIs):
            self.ledger.set_member(change.member, change.removed, now)
        elif isinstance(change, NodeIs):
            self.nodes.update(change.node, change.health)
        elif isinstance(change, NodeGone):
            self.nodes.remove(change.name)
        else:
            self.policies = change
            self.queues = {queue.name: queue for queue in change.queues}
            self.reservations = {each.name: each for each in change.reservations}
            self.ledger.set_accounts(change.accounts, now)
            self.backlog.regroup(change.policy == "default", change.reservations)

    def occupy(self, run: Running) -> None:
        self.running[run.job] = run
        insort(self.ends, (end_of(run), run.since, run.job))
        self.nodes.take(run.slots)
        self._count(run, 1)

    def vacate(self, job: int) -> None:
        run = self.running.pop(job)
        del self.ends[bisect_left(self.ends, (end_of(run), run.since, job))]
        self.nodes.give(run.slots)
        self._count(run, -1)

    def _end(self, job: int, now: float) -> None:
        if run := self.running.get(job):
            self.vacate(job)
            self._count_usage(run, -1, now)

    def _count(self, run: Running, step: int) -> None:
        kind = run.kind
        self.in_queue[kind.queue] += step
        self.of_user[kind.queue, kind.user] += step
        self.of_account[kind.queue, kind.account] += step

    def _count_usage(self, run: Running, sign: int, now: float) -> None:
        cpus = sum([slot.cpus for slot in run.slots])
        self.ledger.run(run.kind.user, run.kind.account, sign * cpus, run.since, now)


def end_of(run: Running) -> float:
    return run.since + run.kind.time_limit if run.kind.time_limit else inf
