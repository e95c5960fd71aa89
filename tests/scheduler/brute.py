"""Small random clusters and requests, and a search of every assignment to judge them by."""

from itertools import permutations, product

from hypothesis import strategies as st

from mesh.model.nodes import Node
from mesh.model.resources import Group, Loose, Request
from mesh.model.rooms import Room

NAMES = ["n1", "n2", "n3", "n4", "n5"]
FEATURES = [(), (), (), (("a",),), (("b",),), (("a", "b"),), (("a",), ("b",))]


def mostly(usual, *others):
    return st.sampled_from([usual] * 2 * len(others) + list(others))


@st.composite
def rooms(draw):
    found = []
    for name in NAMES[: draw(st.sampled_from([5, 5, 4, 4, 3, 2, 1]))]:
        gpus = draw(st.sampled_from([("x", "y"), (), ("x",), ("y", "x", "x")]))
        features = draw(st.sampled_from([("a", "b"), ("a",), ("b",), ()]))
        node = Node(name, draw(mostly(4, 1, 2, 6)), draw(mostly(4, 2, 8)), gpus, features)
        if draw(st.booleans()):
            free = tuple(at for at in range(len(gpus)) if draw(st.booleans()))
            cpus, mem = draw(st.integers(0, node.cpus - 1)), draw(st.integers(0, node.mem))
            found.append(Room(node, cpus, mem, free, jobs=1))
        else:
            found.append(Room.idle(node))
    return found


@st.composite
def groups(draw, cpus):
    count = draw(mostly(1, 2, 2, 3))
    names = draw(mostly((), ("n1",), ("n2",), ("n3", "n1")))[:count]
    return Group(
        count,
        names,
        draw(cpus),
        draw(mostly(0, 1, 3)),
        draw(mostly(0, 1, 2)),
        draw(mostly("", "x", "y")),
        draw(st.sampled_from(FEATURES)),
    )


@st.composite
def requests(draw):
    exclusive, exclude = draw(mostly(False, True)), draw(mostly((), ("n2",)))
    if draw(mostly(True, False)):
        some = draw(st.lists(groups(mostly(1, 2, 4)), min_size=1, max_size=3))
        return Request(tuple(some), None, exclusive, exclude)
    loose = Loose(
        draw(st.integers(1, 7)),
        draw(mostly(1, 2)),
        draw(mostly(0, 1)),
        draw(mostly(0, 0, 1)),
        draw(st.integers(0, 3)),
    )
    return Request((draw(groups(mostly(0, 1))),), loose, exclusive, exclude)


def gives(room, group, cpus, mem, gpus):
    typed = [at for at in room.gpus if group.gpu_type in ("", room.node.gpus[at])]
    featured = not group.features or any(set(f) <= set(room.node.features) for f in group.features)
    return featured and room.cpus >= cpus and room.mem >= mem and len(typed) >= gpus


def fits(request, free):
    free = [
        room
        for room in free
        if room.node.name not in request.exclude and not (request.exclusive and room.jobs)
    ]
    if loose := request.loose:
        base = request.groups[0]
        choices = [
            [0]
            + [
                n
                for n in range(1, loose.tasks + 1)
                if gives(
                    room,
                    base,
                    base.cpus + n * loose.cpus,
                    base.mem + n * loose.mem,
                    base.gpus + n * loose.gpus,
                )
            ]
            for room in free
        ]
        for counts in product(*choices):
            if sum(counts) == loose.tasks:
                used = {room.node.name for room, n in zip(free, counts, strict=True) if n}
                if base.count <= len(used) <= (loose.max_nodes or 99) and used >= set(base.names):
                    return True
        return False
    places = [
        (group, name)
        for group in request.groups
        for name in group.names + (None,) * (group.count - len(group.names))
    ]
    return any(
        all(
            name in (None, room.node.name) and gives(room, g, g.cpus, g.mem, g.gpus)
            for (g, name), room in zip(places, chosen, strict=True)
        )
        for chosen in permutations(free, len(places))
    )
