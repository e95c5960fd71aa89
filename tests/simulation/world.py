"""Simulated time, the broker and the network. All chance comes from one seeded source."""

from collections import Counter
from heapq import heappop, heappush
from itertools import count
from random import Random

from mesh.protocol import BROKER, CONTROLLER
from mesh.protocol.messages import Joined, Peer, Pong
from mesh.transport import wire

_BROKER = Peer(BROKER, "broker")
_LONGEST_DELAY = 8.0


class Violation(AssertionError):
    """A promise was broken."""


def require(condition, promise, *evidence):
    if not condition:
        raise Violation(": ".join([promise, *map(str, evidence)]))


class World:
    def __init__(self, seed, trace=None):
        self.random = Random(seed)
        self.now = 0.0
        self.wall_offset = 1_800_000_000.0
        self.trace = trace
        self.seen = Counter()  # what happened, so that tests can tell that the faults bite
        self.processes = {}
        self.broker_up = True
        self.congested = False  # then every message is late
        self.cut_off = set()  # of (name, "in" or "out"), or of (sender, recipient)
        self.loss = self.repetition = self.lateness = 0.0
        self._events = []
        self._order = count()

    def chance(self, probability):
        return self.random.random() < probability

    def note(self, what, *details):
        self.seen[what] += 1
        if self.trace:
            self.trace(" ".join([f"{self.now:8.3f}", what, *map(str, details)]))

    def later(self, delay, action, *arguments):
        heappush(self._events, (self.now + delay, next(self._order), action, arguments))

    def run_for(self, seconds):
        end, events = self.now + seconds, self._events
        while events and events[0][0] <= end:
            self.now, _, action, arguments = heappop(events)
            action(*arguments)
        self.now = end

    def send(self, sender, letters):
        if not letters or not self.broker_up or (sender.name, "out") in self.cut_off:
            return
        batches = {}
        for recipient, message in letters:
            batches.setdefault(recipient, []).append(message)
        for recipient, messages in batches.items():
            if recipient == BROKER:
                self._carry(_BROKER, sender.name, [Pong()])
            else:
                self._carry(sender, recipient, messages)

    def join(self, process):
        """The broker tells a peer that it has connected, and everyone if the controller has."""
        if self.broker_up:
            for name in self.processes if process.name == CONTROLLER else [process.name]:
                self._carry(_BROKER, name, [Joined(process.peer)])

    def _carry(self, sender, recipient, messages):
        draw = self.random.random
        for body in wire.bodies(messages):
            if draw() < self.loss:
                self.note("lost", sender.name, recipient)
                continue
            self.later(self._delay(self.lateness), self._deliver, sender, recipient, body)
            if draw() < self.repetition:
                self.note("repeated", sender.name, recipient)
                self.later(self._delay(0.7), self._deliver, sender, recipient, body)

    def _delay(self, lateness):
        draw = self.random.random
        if draw() < lateness or self.congested:
            self.seen["delayed"] += 1
            return draw() ** 2 * _LONGEST_DELAY
        return 0.001 + draw() * 0.004

    def _deliver(self, sender, recipient, body):
        process = self.processes[recipient]
        if process.alive and self.cut_off.isdisjoint([(recipient, "in"), (sender.name, recipient)]):
            messages, malformed = wire.messages(body)
            require(not malformed, "every message can be decoded", sender.name, body)
            if self.trace:
                self.trace(f"{self.now:8.3f} {sender.name} > {recipient} {messages}")
            process.inbox += [(sender, message) for message in messages]
            process.stir()
