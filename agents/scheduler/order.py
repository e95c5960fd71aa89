"""The order in which one pass offers jobs a start."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heappush
from math import inf

from agents.scheduler.backlog import AGEING_JOBS, Entry, Line, Party
from agents.scheduler.state import State

# After this long a job goes before all that have waited less, whatever their fair share.
AGED_AFTER = 12 * 3600.0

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
        return self.fair and entry.ages_from + AGED_AFTER <= self.now

    def key(self, line: Line, entry: Entry) -> Key:
        party = line.party
        priority = self._priorities.get(party.queue, 0)
        if not self.fair:
            return priority, -line.boost, 1, line.nice, entry.queued_at, entry.id
        if entry.ages_from + AGED_AFTER <= self.now:
            return priority, -line.boost, 0, entry.ages_from, entry.queued_at, entry.id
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
            return *key[:2], line.nice, line.kind.time_limit or inf, *key[2:]

        return self._merge(lines, shortest if self.fair else self.key, held, lambda _: None)

    def _aged_lines(self, parties: Iterable[Party]) -> Iterator[Line]:
        for party in parties:
            for entry in party.entries[:AGEING_JOBS]:
                if not self.aged(entry):
                    self.next_ageing = min(self.next_ageing, entry.ages_from + AGED_AFTER)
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
        lone = sorted(item for item in heap if item[1].party.tasks == 1) if self.fair else []
        heapify(heap)
        offered: set[Line] = set()
        while heap:
            first, line = heappop(heap)
            entry = self.front(line)
            if entry is None or held(line.party):
                continue
            if lone and entry.job.count > 1 and not self.aged(entry):
                # A user's only job never waits for a second task of an array, even a light user's.
                passing = [o for k, o in lone if k[:2] == first[:2] and o.nice <= line.nice]
                lone = [item for item in lone if item[1] not in passing] if passing else lone
                for other in passing:
                    if other not in offered and not held(other.party):
                        offered.add(other)
                        yield other
                if passing and held(line.party):
                    continue
            if line.party.tasks > 1 or line not in offered:
                offered.add(line)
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
