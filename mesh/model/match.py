"""The search for nodes. It is complete: if any choice of rooms meets a request, it finds one."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from mesh.model.nodes import Node
from mesh.model.resources import Allocation, Group, Loose, Request, Slot


class Room(Struct, frozen=True, gc=False):
    """What is free on a node."""

    node: Node
    cpus: int
    mem: int
    gpus: tuple[int, ...]  # indexes, in the order to hand them out
    jobs: int = 0

    @classmethod
    def idle(cls, node: Node) -> "Room":
        return cls(node, node.cpus, node.mem, tuple(range(len(node.gpus))))

    def less(self, slot: Slot) -> "Room":
        gpus = tuple(at for at in self.gpus if at not in slot.gpus) if slot.gpus else self.gpus
        return Room(self.node, self.cpus - slot.cpus, self.mem - slot.mem, gpus, self.jobs + 1)

    def plus(self, slot: Slot) -> "Room":
        gpus = self.gpus
        if slot.gpus:  # The node may have come back with fewer.
            gpus = tuple(at for at in slot.gpus if at < len(self.node.gpus)) + gpus
        return Room(self.node, self.cpus + slot.cpus, self.mem + slot.mem, gpus, self.jobs - 1)

    def gpus_of(self, gpu_type: str) -> tuple[int, ...]:
        if not gpu_type:
            return self.gpus
        return tuple(at for at in self.gpus if self.node.gpus[at] == gpu_type)


def has_features(node: Node, group: Group) -> bool:
    return not group.features or any(
        all(feature in node.features for feature in choice) for choice in group.features
    )


def suits(room: Room, group: Group) -> bool:
    return (
        room.cpus >= group.cpus
        and (not group.mem or room.mem >= group.mem)
        and (not group.gpus or len(room.gpus_of(group.gpu_type)) >= group.gpus)
        and (not group.features or has_features(room.node, group))
    )


def capacity(room: Room, base: Group, loose: Loose) -> int:
    """How many loose tasks the room takes, after the cost of using the node at all."""
    if not suits(room, base):
        return 0
    most = loose.tasks
    if loose.cpus:
        most = min(most, (room.cpus - base.cpus) // loose.cpus)
    if loose.mem:
        most = min(most, (room.mem - base.mem) // loose.mem)
    if loose.gpus:
        most = min(most, (len(room.gpus_of(base.gpu_type)) - base.gpus) // loose.gpus)
    return max(most, 0)


def shares(request: Request) -> dict[Group, int]:
    """The least that a node must give, and how many nodes must give it. Like groups are merged."""
    merged: dict[Group, int] = {}
    for group in request.groups:
        share = _share(group, request.loose)
        merged[share] = merged.get(share, 0) + group.count
    return merged


def _share(group: Group, loose: Loose | None) -> Group:
    cpus, mem, gpus = group.cpus, group.mem, group.gpus
    if loose:
        cpus, mem, gpus = cpus + loose.cpus, mem + loose.mem, gpus + loose.gpus
    return Group(1, (), cpus, mem, gpus, group.gpu_type, group.features)


def match(request: Request, rooms: Iterable[Room]) -> Allocation | None:
    """Slots for the request. It prefers earlier rooms, and reads no more of them than it needs."""
    if request.exclude:
        excluded = set(request.exclude)
        rooms = (room for room in rooms if room.node.name not in excluded)
    if request.exclusive:
        rooms = (room for room in rooms if not room.jobs)
    groups = request.groups
    if len(groups) == 1 and groups[0].count == 1 and not groups[0].names and not request.loose:
        for room in rooms:
            if suits(room, groups[0]):
                return (_slot(request, room, groups[0], groups[0].tasks),)
        return None

    named: list[list[Room]] = [[] for _ in groups]
    if any(group.names for group in groups):
        by_name = {room.node.name: room for room in rooms}
        for group, chosen in zip(groups, named, strict=True):
            for name in dict.fromkeys(group.names):
                if name not in by_name or not suits(by_name[name], group):
                    return None
                chosen.append(by_name.pop(name))
        rooms = by_name.values()
    if request.loose:
        return _match_loose(request, request.loose, named[0], rooms)
    return _match_groups(request, named, rooms)


def _slot(request: Request, room: Room, group: Group, tasks: int) -> Slot:
    node = room.node
    if request.exclusive:
        return Slot(node.name, node.cpus, node.mem, tuple(range(len(node.gpus))), tasks)
    cpus, mem, gpus = group.cpus, group.mem, group.gpus
    if loose := request.loose:
        cpus += tasks * loose.cpus
        mem += tasks * loose.mem
        gpus += tasks * loose.gpus
    indexes = tuple(sorted(room.gpus_of(group.gpu_type)[:gpus])) if gpus else ()
    return Slot(node.name, cpus, mem, indexes, tasks)


def _match_loose(
    request: Request, loose: Loose, named: list[Room], rooms: Iterable[Room]
) -> Allocation | None:
    base = request.groups[0]
    fewest = max(base.count, len(named), 1)
    most = min(loose.max_nodes or loose.tasks, loose.tasks)
    required = [(room, capacity(room, base, loose)) for room in named]
    if fewest > most or not all(takes for _, takes in required):
        return None
    others = []
    for room in rooms:
        takes = capacity(room, base, loose)
        if takes == loose.tasks and fewest == 1 and not named:
            return (_slot(request, room, base, takes),)
        if takes:
            others.append((room, takes))

    def enough(offers: list[tuple[Room, int]]) -> list[tuple[Room, int]] | None:
        total = 0
        for count, (_, takes) in enumerate(offers[:most], 1):
            total += takes
            if count >= fewest and total >= loose.tasks:
                return offers[:count]
        return None

    # If the preferred rooms are too small for `most` nodes to do, only the largest can.
    chosen = enough(required + others) or enough(required + sorted(others, key=lambda o: -o[1]))
    if not chosen:
        return None
    left = loose.tasks - len(chosen)
    slots = []
    for room, takes in chosen:
        extra = min(takes - 1, left)
        left -= extra
        slots.append(_slot(request, room, base, 1 + extra))
    return tuple(slots)


def _match_groups(
    request: Request, named: list[list[Room]], rooms: Iterable[Room]
) -> Allocation | None:
    wanted: dict[Group, int] = {}
    for group, chosen in zip(request.groups, named, strict=True):
        if len(chosen) > group.count:
            return None
        share = _share(group, None)
        wanted[share] = wanted.get(share, 0) + group.count - len(chosen)
    matching = _Matching(wanted)
    offered = iter(rooms)
    while matching.open:
        if (room := next(offered, None)) is None:
            return None
        matching.offer(room)
    given = dict(zip(wanted, matching.rooms(), strict=True))
    slots = []
    for group, chosen in zip(request.groups, named, strict=True):
        rest = given[_share(group, None)]
        chosen.extend(next(rest) for _ in range(group.count - len(chosen)))
        slots += [_slot(request, room, group, group.tasks) for room in chosen]
    return tuple(slots)


class _Matching:
    """Bipartite matching of rooms to groups by augmenting paths. Sets of groups are bits.

    A room once taken may move between groups but is never given back, so the result uses the
    earliest rooms that any matching could.
    """

    def __init__(self, wanted: dict[Group, int]) -> None:
        self.groups = list(wanted)
        self.missing = list(wanted.values())
        self.open = sum(1 << at for at, missing in enumerate(self.missing) if missing)
        self.closed = 0  # full groups from which no path leads to an open one
        # For each group, its rooms by the set of groups that they suit.
        self.taken: list[dict[int, list[tuple[int, Room]]]] = [{} for _ in wanted]
        self.suited: dict[tuple[object, ...], int] = {}
        self.count = 0

    def offer(self, room: Room) -> None:
        like = (room.cpus, room.mem, room.gpus, room.node.gpus, room.node.features)
        if (suited := self.suited.get(like)) is None:
            suited = sum(1 << at for at, group in enumerate(self.groups) if suits(room, group))
            self.suited[like] = suited
        at = self._vacate(suited)
        if at is not None:
            self.count += 1
            self.taken[at].setdefault(suited, []).append((self.count, room))

    def _vacate(self, suited: int) -> int | None:
        """Make a place in one of these groups, moving rooms along to an open group if need be."""
        seen = self.closed
        came_from: dict[int, tuple[int, int]] = {}
        frontier = [(-1, suited)]
        for source, reach in frontier:
            if reach & self.open:
                at = next(bits(reach & self.open))
                came_from[at] = source, reach
                break
            for full in bits(reach & ~seen):
                came_from[full] = source, reach
                frontier += [(full, onward) for onward in self.taken[full]]
            seen |= reach
        else:
            self.closed = seen
            return None
        self.missing[at] -= 1
        if not self.missing[at]:
            self.open ^= 1 << at
        while came_from[at][0] >= 0:
            source, reach = came_from[at]
            self.taken[at].setdefault(reach, []).append(self.taken[source][reach].pop())
            if not self.taken[source][reach]:
                del self.taken[source][reach]
            at = source
        return at

    def rooms(self) -> Iterator[Iterator[Room]]:
        for taken in self.taken:
            yield iter([room for _, room in sorted(p for like in taken.values() for p in like)])


def bits(mask: int) -> Iterator[int]:
    """The places of the set bits, lowest first."""
    while mask:
        low = mask & -mask
        yield low.bit_length() - 1
        mask ^= low
