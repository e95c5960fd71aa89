"""A scheduler on a test bench: a small stand-in for the controller, on a clock that tests move."""

from collections import Counter

from msgspec import msgpack
from msgspec.structs import replace

from agents.scheduler.core import Scheduler
from mesh.model.fit import satisfies
from mesh.model.nodes import Node
from mesh.model.queues import Queue
from mesh.model.resources import Group, Kind, Request
from mesh.protocol.messages import (
    Answer,
    Explain,
    Feed,
    Gone,
    NodeIs,
    Peer,
    Policies,
    Propose,
    Running,
    Subscribe,
    Waiting,
)

CONTROLLER = Peer("controller", "controller")
HOUR = 3600
MIDNIGHT = 20_000 * 86400  # the Unix time at which the cluster's clock reads 0
SKEW = 5000.0  # of the scheduler's clock from the cluster's


def nodes(count, cpus=4, first=1, **fields):
    return [Node(f"n{at}", cpus, 100, **fields) for at in range(first, first + count)]


class Bench:
    def __init__(self, cluster, queues=(Queue("batch"),), **policies):  # noqa: B008
        self.scheduler = Scheduler(7)
        self.now = 0.0
        self.nodes = {node.name: node for node in cluster}
        self.waiting, self.running, self.reasons = {}, {}, {}
        self.started, self.proposals = [], []
        self.drops = lambda placement: False
        self.last_id = self.feeds = self.answered = 0
        self.policies = Policies(list(queues), [], [])
        assert self.scheduler.turn(SKEW) == [("controller", Subscribe(7))]
        self.pending = [NodeIs(node, "up") for node in cluster]
        self.set(**policies)

    def set(self, **policies):
        self.policies = replace(self.policies, **policies)
        self.change(self.policies)

    def change(self, *changes):
        self.pending += changes
        self.settle()

    def settle(self):
        for _ in range(1000):
            changes, self.pending = self.pending, []
            feed = Feed(7, 1, self.feeds, self.now, self.answered, True, changes, MIDNIGHT)
            self.feeds += 1
            self.scheduler.receive(CONTROLLER, feed, self.now + SKEW)
            letters = self.scheduler.turn(self.now + SKEW)
            new = [m for _, m in letters if isinstance(m, Propose) and m.number > self.answered]
            if not new:
                return
            self.take(*new)
        raise AssertionError("the scheduler spins")

    def take(self, proposal):
        self.proposals.append(proposal)
        self.answered = proposal.number
        self.reasons |= {kind: (code, words) for kind, code, words in proposal.reasons}
        for placement in proposal.placements:
            if self.drops(placement):
                continue
            job = self.waiting.pop(placement.job)
            assert satisfies(job.kind.request, placement.slots, self.nodes)
            run = Running(job.job, job.label, job.kind, placement.slots, self.now)
            if job.count > 1:
                self.last_id += 1
                run = replace(run, job=self.last_id, label=f"{job.job}_{job.count}")
                self.waiting[job.job] = replace(job, count=job.count - 1, queued_at=self.now)
                self.pending.append(self.waiting[job.job])
            self.running[run.job] = run
            self.started.append(job.job)
            self.pending.append(run)
        if proposal.placements:
            self.check_no_node_is_overcommitted()

    def check_no_node_is_overcommitted(self):
        used = Counter()
        for slot in (slot for run in self.running.values() for slot in run.slots):
            used.update({(slot.node, "cpus"): slot.cpus, (slot.node, "mem"): slot.mem})
            used.update((slot.node, at) for at in slot.gpus)
        for (name, what), amount in used.items():
            assert amount <= (getattr(self.nodes[name], what) if isinstance(what, str) else 1)

    def job(self, time=0, user="ann", tasks=1, nice=0, boost=0, request=None, **fields):
        of_kind = {key: fields.pop(key) for key in ("reservation", "avoid") if key in fields}
        queue, account = fields.pop("queue", "batch"), fields.pop("account", "root")
        kind = Kind(queue, user, account, request or Request((Group(**fields),)), time, **of_kind)
        return Waiting(0, "", kind, self.now, tasks, nice, boost)

    def add(self, **fields):
        """Submit a job that the scheduler hears of with the next change."""
        self.last_id += 1
        job = replace(self.job(**fields), job=self.last_id, label=str(self.last_id))
        self.waiting[job.job] = job
        self.pending.append(job)
        return job.job

    def submit(self, **fields):
        job = self.add(**fields)
        self.wait(1 / 1024)
        return job

    def end(self, *jobs):
        for job in jobs:
            del (self.running if job in self.running else self.waiting)[job]
        self.change(*map(Gone, jobs))

    def wait(self, seconds):
        self.now += seconds
        self.settle()

    def order(self):
        """The order in which the waiting jobs start, as the running ones end one by one."""
        before = len(self.started)
        while self.running:
            self.wait(1)
            self.end(next(iter(self.running)))
        return self.started[before:]

    def where(self, job):
        return [slot.node for slot in self.running[job].slots]

    def reason(self, job):
        self.wait(0.25)
        return self.reasons[self.waiting[job].kind]

    def why(self, job, utc_offset=0):
        asked = Explain(
            "login", 3, 1, self.waiting[job] if isinstance(job, int) else job, utc_offset
        )
        self.scheduler.receive(CONTROLLER, asked, self.now + SKEW)
        (front, answer), *_ = self.scheduler.turn(self.now + SKEW)
        assert (front, replace(answer, body=b"")) == ("login", Answer(3, 1))
        return msgpack.decode(answer.body)
