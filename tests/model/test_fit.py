import pytest
from msgspec.structs import replace

from mesh.model.fit import describe, refusal, satisfies
from mesh.model.match import match
from mesh.model.nodes import Node
from mesh.model.resources import Group, Loose, Request, Slot
from mesh.model.rooms import Room

G = 1 << 30
NODES = [
    Node("n1", 8, 16 * G, (), ("fast",)),
    Node("n2", 4, 64 * G, (), ("big",)),
    Node("n3", 4, 16 * G, ("a100", "t4")),
    Node("n4", 4, 16 * G, ("a100", "a100")),
]
BY_NAME = {node.name: node for node in NODES}
FAST = (("fast",),)


def one(**fields):
    return Request((Group(**fields),))


def loose(count=1, **fields):
    return Request((Group(count, cpus=0),), Loose(**fields))


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        (
            one(gpus=3),
            "no node has 3 GPUs; the most is 2 (n[3-4]). Ask for --gpus 2, or add --nodes 2.",
        ),
        (one(cpus=100), "no node has 100 CPUs; the most is 8 (n1). Ask for --cpus 8."),
        (one(mem=65 * G), "no node has 65G of memory; the most is 64G (n2). Ask for --mem 64G."),
        (one(cpus=8, gpus=1), "no node has 8 CPUs and 1 GPU together."),
        (one(features=(("fats",),)), 'no node has feature "fats". Did you mean "fast"?'),
        (one(gpus=1, features=FAST), 'no node with feature "fast" has a GPU.'),
        (one(gpus=1, gpu_type="A100"), 'of type "A100". Did you mean "a100"?'),
        (one(count=10**6), "needs 1,000,000 nodes, and there are only 4 (n[1-4])."),
        (one(count=3, gpus=1), "3 nodes with 1 CPU and 1 GPU, and there are only 2 (n[3-4])."),
        (one(names=("n9\x1b",)), 'there is no node "n9\\x1b"'),
        (one(names=("n2",), cpus=8), "n2 lacks 8 CPUs."),
        (one(names=("n1", "n2")), "it names 2 nodes and asks for 1."),
        (Request((Group(names=("n1",)),), exclude=("n1",)), "both asked for and excluded"),
        (Request((Group(cpus=8),), exclude=("n1",)), "without n1. Shorten --exclude."),
        (Request((Group(names=("n1",)),) * 2), "n1 is named in two groups"),
        (Request((Group(cpus=8), Group(features=FAST))), "its groups need 2 distinct nodes"),
        (loose(tasks=10**6), "the most is 20. Ask for --tasks 20."),
        (loose(tasks=13, max_nodes=2), "the most is 12. Ask for --tasks 12, or for more --nodes."),
        (loose(3, tasks=2), "2 tasks can't fill 3 nodes."),
    ],
)
def test_a_refusal_names_the_cause_and_the_mend(asked, words):
    assert words in refusal(asked, NODES)


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        (one(count=2, cpus=8, features=FAST), '2 nodes with 8 CPUs and feature "fast"'),
        (one(mem=G, gpus=2, gpu_type="t4"), "1 node with 1 CPU, 1G of memory and 2 t4 GPUs"),
        (one(count=2, names=("n3",)), "2 nodes (including n3) with 1 CPU"),
        (Request(exclusive=True, exclude=("n2", "n1")), "1 whole node with 1 CPU, not on n[1-2]"),
        (Request((Group(), Group(cpus=2))), "1 node with 1 CPU, plus 1 node with 2 CPUs"),
        (loose(2, tasks=8, cpus=2, max_nodes=4), "8 tasks of 2 CPUs on 2 to 4 nodes"),
    ],
)
def test_describe(asked, words):
    assert describe(asked) == words


def test_slots_that_differ_from_the_request_in_any_way_do_not_satisfy_it():
    asked = Request((Group(names=("n1",)), Group(cpus=2, gpus=1, gpu_type="a100")))
    first, second = Slot("n1", 1), Slot("n3", 2, gpus=(0,))
    assert satisfies(asked, (first, second), BY_NAME)
    wrong = [{"node": name} for name in ("n1", "n2", "n9")]
    wrong += [{"gpus": gpus} for gpus in ((), (1,), (0, 0), (0, 1), (2,), (-2,))]
    wrong += [{"cpus": 1}, {"cpus": 3}, {"mem": 1}, {"tasks": 2}]
    for change in wrong:
        assert not satisfies(asked, (first, replace(second, **change)), BY_NAME), change
    for slots in [(), (first,), (second, first), (Slot("n2", 1), second)]:
        assert not satisfies(asked, slots, BY_NAME)
    assert not satisfies(asked, (first, second, Slot("n2", 1)), BY_NAME)
    assert not satisfies(replace(asked, exclude=("n3",)), (first, second), BY_NAME)


def test_an_exclusive_job_is_satisfied_only_by_all_of_a_node():
    asked = Request(exclusive=True)
    assert satisfies(asked, (Slot("n3", 4, 16 * G, (0, 1)),), BY_NAME)
    assert not satisfies(asked, (Slot("n3", 4, 16 * G),), BY_NAME)
    assert not satisfies(asked, (Slot("n3", 1),), BY_NAME)


def test_loose_slots_must_add_up():
    asked = loose(2, tasks=3, max_nodes=2)
    assert satisfies(asked, (Slot("n1", 2, tasks=2), Slot("n2", 1)), BY_NAME)
    for slots in [
        (Slot("n1", 3, tasks=3),),
        (Slot("n1", 1), Slot("n2", 1)),
        (Slot("n1", 3, tasks=3), Slot("n2", 0, tasks=0)),
        (Slot("n1", 1), Slot("n2", 1), Slot("n3", 1)),
    ]:
        assert not satisfies(asked, slots, BY_NAME)


def test_a_path_through_a_thousand_groups_needs_no_recursion():
    nodes = [Node(f"n{at}", 1, 0, (), (f"f{at}", f"f{at + 1}")) for at in range(999)]
    nodes.append(Node("last", 1, 0, (), ("f0",)))
    asked = Request(tuple(Group(features=((f"f{at}",),)) for at in range(1000)))
    slots = match(asked, map(Room.idle, nodes))
    assert [slot.node for slot in slots] == [node.name for node in nodes[-1:] + nodes[:-1]]
