"""The order in which one pass offers jobs a start."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from heapq import heapify, heappop, heappush
from itertools import chain
from math import inf

from agents.scheduler.backlog import AGEING_JOBS, Entry, Line, Party, Shape
from agents.scheduler.state import State

# An aged job that has waited this long is backfilled before shorter ones, which else starve it.
OVERDUE_AFTER = 48 * 3600.0

# The queue's priority, the boost and whether it is young come first, and the id comes last.
Key = tuple["float | Key", ...]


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

    def exhausted(self) -> set[Line]:
        return {line for line, front in self._fronts.items() if front is None}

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

    def for_backfill(
        self, shapes: Collection[Shape], held: Callable[[Party], object]
    ) -> Iterator[Line]:
        """A shape's lines are read only when its turn comes, and if it is still among `shapes`."""
        backlog = self.state.backlog
        parties = backlog.parties.values()
        # These may come before their shape's turn.
        singles = (party.lines[0][-1] for party in parties if party.tasks == 1)
        early = chain(backlog.boosted, singles, self._aged_lines(parties) if self.fair else ())
        reached = {line: None for line in early if line.shape in shapes}

        def turn(shape: Shape) -> Key:
            priority = self._priorities.get(shape.kind.queue, 0)
            return (priority, 0, 0, shape.kind.time_limit or inf) if self.fair else (priority, 0)

        turns = sorted(shapes, key=turn, reverse=True)

        def due(first: Key | None) -> list[Line] | None:
            if not turns or (first is not None and first < turn(turns[-1])):
                return None
            shape = turns.pop()
            return [line for line in shape.lines if line not in reached] if shape in shapes else []

        return self._merge(reached, self._shortest if self.fair else self.key, held, due=due)

    def _shortest(self, line: Line, entry: Entry) -> Key:
        key = self.key(line, entry)
        if not key[2] and entry.queued_at + OVERDUE_AFTER < self.now:
            return key[0], key[1], -1, 0, key
        return key[0], key[1], line.nice, line.kind.time_limit or inf, key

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
        follow: Callable[[Line], Line | None] = lambda _: None,
        due: Callable[[Key | None], list[Line] | None] = lambda _: None,
    ) -> Iterator[Line]:
        """`follow` gives a line to add after one is offered, and `due` those to add before."""
        heap = [(key(line, entry), line) for line in lines if (entry := self.front(line))]
        # A user's only job never waits behind an array's tasks, even those of a lighter user.
        lone = {
            line: at
            for at, line in (heap if self.fair else ())
            if line.party.tasks == 1 and not line.entries[0].array
        }
        heapify(heap)
        passed: set[Line] = set()
        while True:
            while (more := due(heap[0][0] if heap else None)) is not None:
                for line in more:
                    if entry := self.front(line):
                        heappush(heap, (key(line, entry), line))
            if not heap:
                return
            at, line = heappop(heap)
            if held(line.party):
                continue
            entry = self.front(line)
            if lone and entry and entry.array and not self.aged(entry):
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
