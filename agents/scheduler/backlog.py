"""The waiting jobs, grouped so that a pass looks at users and shapes, and not at jobs."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from mesh.model.queues import Reservation
from mesh.model.resources import Kind
from mesh.protocol.messages import Waiting

# After this long a job is aged, and goes before the others whatever their fair share.
AGED_AFTER = 12 * 3600.0
# Only a party's oldest few jobs age, and each must first have been among them for a while. So a
# flood gets a few starts an hour by age, and can't turn the queue into first come, first served.
AGEING_JOBS = 8
AGEING_TURN = 3600.0


class Entry(Struct, order=True, gc=False):
    queued_at: float
    id: int
    job: Waiting
    aged_at: float = inf
    yields_until: float = inf  # set when it first lets short jobs go before it

    @property
    def array(self) -> bool:
        return self.job.array or self.job.count > 1

    def promote(self, now: float) -> None:
        self.aged_at = max(self.queued_at + AGED_AFTER, now + AGEING_TURN)


@dataclass(eq=False, slots=True)
class Shape:
    """Jobs that fit or don't alike, whoever owns them."""

    kind: Kind  # with no user or account, unless a reservation admits them
    cpus: int
    lines: dict["Line", None] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Party:
    """One user's jobs in one queue and account, which have the same fair share and limits."""

    queue: str
    user: str
    account: str
    tasks: int = 0
    entries: list[Entry] = field(default_factory=list)
    lines: list[tuple[int, int, float, float, int, "Line"]] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Line:
    """Jobs that differ only in age, oldest first."""

    kind: Kind
    nice: int
    boost: int
    party: Party
    shape: Shape
    area: float  # CPUs times the time limit, where the policy orders by it
    tasks: int = 0
    entries: list[Entry] = field(default_factory=list)

    def rank(self) -> tuple[int, int, float, float, int, "Line"]:
        first = self.entries[0]
        return -self.boost, self.nice, self.area, first.queued_at, first.id, self


class Backlog:
    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}
        self.lines: dict[tuple[Kind, int, int], Line] = {}
        self.parties: dict[tuple[str, str, str], Party] = {}
        self.shapes: dict[Kind, Shape] = {}
        self.boosted: dict[Line, None] = {}
        self._by_area = True
        self._reservations: list[Reservation] = []

    def line_of(self, job: Waiting) -> Line:
        return self.lines[job.kind, job.nice, job.boost]

    def put(self, job: Waiting, now: float) -> None:
        self.remove(job.job, now)
        if job.count < 1:
            return
        line = self.lines.get((job.kind, job.nice, job.boost)) or self._open(job)
        party = line.party
        job.kind = line.kind  # One copy serves them all.
        entry = self.entries[job.job] = Entry(job.queued_at, job.job, job)
        if line.entries and line.entries[0] < entry:
            insort(line.entries, entry)
        else:
            if line.entries:
                del party.lines[bisect_left(party.lines, line.rank())]
            line.entries.insert(0, entry)
            insort(party.lines, line.rank())
        at = bisect_left(party.entries, entry)
        party.entries.insert(at, entry)
        if at < AGEING_JOBS:
            entry.aged_at = job.queued_at + AGED_AFTER
            if len(party.entries) > AGEING_JOBS:
                party.entries[AGEING_JOBS].aged_at = inf
        line.tasks += job.count
        party.tasks += job.count

    def remove(self, job: int, now: float) -> None:
        entry = self.entries.pop(job, None)
        if entry is None:
            return
        line = self.line_of(entry.job)
        party = line.party
        line.tasks -= entry.job.count
        party.tasks -= entry.job.count
        at = bisect_left(party.entries, entry)
        del party.entries[at]
        if at < AGEING_JOBS <= len(party.entries):
            party.entries[AGEING_JOBS - 1].promote(now)
        if line.entries[0] is not entry:
            del line.entries[bisect_left(line.entries, entry)]
            return
        del party.lines[bisect_left(party.lines, line.rank())]
        del line.entries[0]
        if line.entries:
            insort(party.lines, line.rank())
            return
        del self.lines[line.kind, line.nice, line.boost], line.shape.lines[line]
        self.boosted.pop(line, None)
        if not line.shape.lines:
            del self.shapes[line.shape.kind]
        if not party.entries:
            del self.parties[party.queue, party.user, party.account]

    def regroup(self, by_area: bool, reservations: Iterable[Reservation]) -> None:
        """Follow a change of policy or of reservations."""
        self._by_area, self._reservations = by_area, list(reservations)
        self.shapes = {}
        for line in self.lines.values():
            line.shape = self._shape(line.kind)
            line.shape.lines[line] = None
            line.area = self._area(line.shape)
        for party in self.parties.values():
            party.lines = sorted(rank[-1].rank() for rank in party.lines)

    def _open(self, job: Waiting) -> Line:
        kind = job.kind
        owner = kind.queue, kind.user, kind.account
        party = self.parties.get(owner) or self.parties.setdefault(owner, Party(*owner))
        shape = self._shape(kind)
        line = Line(kind, job.nice, job.boost, party, shape, self._area(shape))
        self.lines[kind, job.nice, job.boost] = line
        shape.lines[line] = None
        if job.boost > 0:
            self.boosted[line] = None
        return line

    def _shape(self, kind: Kind) -> Shape:
        if not any(each.admits(kind.user, kind.account) for each in self._reservations):
            kind = replace(kind, user="", account="")
        return self.shapes.get(kind) or self.shapes.setdefault(kind, Shape(kind, kind.request.cpus))

    def _area(self, shape: Shape) -> float:
        # Jobs without a limit tie, so that a stream of small ones never passes an older wide one.
        return (shape.cpus * shape.kind.time_limit or inf) if self._by_area else 0.0
