"""The order in which one pass offers jobs a start."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heappush
from math import inf

from agents.scheduler.backlog import AGEING_JOBS, Entry, Line, Party
from agents.scheduler.state import State

# An aged job that has waited this long is backfilled before shorter ones, which else starve it.
OVERDUE_AFTER = 48 * 3600.0

Key = tuple[float, ...]  # starts with the queue's priority and the boost, and ends with the id


class Order:
    """Yields lines, each for its front job. A line comes again only after `advance`."""

    def __init__(self, state: State, now: float) -> None:
        self.state, self.now = state, now
        self.fair = state.policies.policy == "default"
        self.next_ageing = inf
        self._priorities = {name: -queue.priority for name, queue in state.queues.items()}
        self._excess: dict[Party, float] = {}
        self._fronts: dict[Line, Entry | None] = {}
        self._rests: dict[Line, Iterator[Entry]] = {}

    def front(self, line: Line) -> Entry | None:
        """The line's next job; None once this pass has started them all."""
        return self._fronts.get(line, line.entries[0])

    def advance(self, line: Line) -> None:
        if line not in self._rests:
            self._rests[line] = _turns(line, self.now)
            next(self._rests[line])
        self._fronts[line] = next(self._rests[line], None)

    def aged(self, entry: Entry) -> bool:
        return self.fair and entry.aged_at <= self.now

    def rank(self, line: Line) -> tuple[int, int, int]:
        """What users and operators set. A lower rank goes first."""
        return self._priorities.get(line.party.queue, 0), -line.boost, line.nice

    def key(self, line: Line, entry: Entry) -> Key:
        party = line.party
        priority = self._priorities.get(party.queue, 0)
        if not self.fair:
            return priority, -line.boost, 1, line.nice, entry.queued_at, entry.id
        if entry.aged_at <= self.now:
            return priority, -line.boost, 0, entry.queued_at, entry.id
        if (excess := self._excess.get(party)) is None:
            excess = self.state.ledger.excess(party.user, party.account, self.now)
            self._excess[party] = excess
        return priority, -line.boost, 1, line.nice, excess, line.area, entry.queued_at, entry.id

    def by_priority(self, held: Callable[[Party], object]) -> Iterator[Line]:
        """Merges the parties' sorted lines, so a pass that stops early reads few of them."""
        parties = self.state.backlog.parties.values()
        reached = {party.lines[0][-1]: None for party in parties}
        if self.fair:
            reached.update(dict.fromkeys(self._aged_lines(parties)))
        places = dict.fromkeys(parties, 1)

        def follow(line: Line) -> Line | None:
            party = line.party
            while places[party] < len(party.lines):
                following = party.lines[places[party]][-1]
                places[party] += 1
                if following not in reached:
                    reached[following] = None
                    return following
            return None

        return self._merge(reached, self.key, held, follow)

    def for_backfill(self, lines: list[Line], held: Callable[[Party], object]) -> Iterator[Line]:
        def shortest(line: Line, entry: Entry) -> Key:
            key = self.key(line, entry)
            if self.aged(entry) and entry.queued_at + OVERDUE_AFTER < self.now:
                return *key[:2], -1, *key[2:]
            return *key[:2], line.nice, line.kind.time_limit or inf, *key[2:]

        return self._merge(lines, shortest if self.fair else self.key, held, lambda _: None)

    def _aged_lines(self, parties: Iterable[Party]) -> Iterator[Line]:
        for party in parties:
            for entry in party.entries[:AGEING_JOBS]:
                if not self.aged(entry):
                    self.next_ageing = min(self.next_ageing, entry.aged_at)
                    break
                yield self.state.backlog.line_of(entry.job)

    def _merge(
        self,
        lines: Iterable[Line],
        key: Callable[[Line, Entry], Key],
        held: Callable[[Party], object],
        follow: Callable[[Line], Line | None],
    ) -> Iterator[Line]:
        heap = [(key(line, entry), line) for line in lines if (entry := self.front(line))]
        # A user's only job never waits behind an array's tasks, even those of a lighter user.
        lone = {line: at for at, line in heap if line.party.tasks == 1} if self.fair else {}
        heapify(heap)
        passed: set[Line] = set()
        while heap:
            at, line = heappop(heap)
            if held(line.party):
                continue
            entry = self.front(line)
            if lone and entry and entry.job.count > 1 and not self.aged(entry):
                peers = [other for other in lone if self.rank(other) <= self.rank(line)]
                for other in sorted(peers, key=lone.pop):
                    passed.add(other)
                    if self.front(other) and not held(other.party):
                        yield other
                if peers:
                    heappush(heap, (at, line))
                    continue
            if entry and line not in passed:
                lone.pop(line, None)
                yield line
                if (after := self.front(line)) and after is not entry:
                    heappush(heap, (key(line, after), line))
            if following := follow(line):
                heappush(heap, (key(following, following.entries[0]), following))


def _turns(line: Line, now: float) -> Iterator[Entry]:
    """A line's tasks in order. An array goes to the back each time that one of its tasks starts."""
    arrays: deque[tuple[Entry, int]] = deque()
    for entry in line.entries:
        yield entry
        if entry.job.count > 1:
            arrays.append((entry, entry.job.count - 1))
    while arrays:
        entry, left = arrays.popleft()
        yield Entry(now, entry.id, entry.job)
        if left > 1:
            arrays.append((entry, left - 1))
