"""The matcher against a search of every assignment."""

from itertools import permutations, product

from hypothesis import given, settings
from hypothesis import strategies as st

from mesh.model.fit import describe, refusal, satisfies
from mesh.model.match import match
from mesh.model.nodes import Node
from mesh.model.resources import Group, Request
from mesh.model.rooms import Room
from tests.scheduler.brute import fits, requests, rooms


@settings(max_examples=400, deadline=None)
@given(requests(), rooms(), st.randoms())
def test_a_match_is_found_exactly_when_one_exists(request, free, random):
    random.shuffle(free)
    slots = match(request, free)
    assert (slots is not None) == fits(request, free)
    if slots:
        by_name = {room.node.name: room for room in free}
        assert satisfies(request, slots, {name: room.node for name, room in by_name.items()})
        for slot in slots:
            room = by_name[slot.node]
            assert slot.cpus <= room.cpus and slot.mem <= room.mem
            assert set(slot.gpus) <= set(room.gpus)


@settings(max_examples=200, deadline=None)
@given(requests(), rooms())
def test_a_request_is_refused_in_one_line_exactly_when_idle_nodes_fail_it(request, free):
    nodes = [room.node for room in free]
    words = refusal(request, nodes)
    assert bool(words) != fits(request, [Room.idle(node) for node in nodes])
    assert (words + describe(request)).isprintable()
    assert not words or words.endswith((".", "?"))


def test_every_graph_of_three_groups_and_four_nodes():
    """Augmenting paths of every length, which random requests seldom need."""
    subsets = [tuple(f for at, f in enumerate("abc") if mask >> at & 1) for mask in range(8)]
    for wanted in ("abc", "aabc"):
        request = Request(tuple(Group(features=((feature,),)) for feature in wanted))
        for features in product(subsets, repeat=4):
            nodes = {f"n{at}": Node(f"n{at}", 1, 0, (), has) for at, has in enumerate(features)}
            slots = match(request, map(Room.idle, nodes.values()))
            exists = any(
                all(feature in has for feature, has in zip(wanted, chosen, strict=True))
                for chosen in permutations(features, len(wanted))
            )
            assert (slots is not None) == exists
            assert slots is None or satisfies(request, slots, nodes)
