"""Whole passes on random clusters, judged by brute force."""

import random

from hypothesis import given, settings
from hypothesis import strategies as st

from mesh.model.hostlist import expand
from mesh.model.resources import Kind, Request, Slot
from mesh.model.rooms import Room
from mesh.protocol.messages import Running
from tests.scheduler.bench import MIDNIGHT, Bench, nodes
from tests.scheduler.brute import fits, requests, rooms


def occupied(free, time_limits=(0,) * 5):
    bench = Bench([room.node for room in free])
    for number, (room, time_limit) in enumerate(zip(free, time_limits, strict=False), 100):
        if room.jobs:
            node = room.node
            gpus = tuple(at for at in range(len(node.gpus)) if at not in room.gpus)
            slot = Slot(node.name, node.cpus - room.cpus, node.mem - room.mem, gpus)
            kind = Kind("batch", "zed", "root", Request(), time_limit)
            bench.running[number] = Running(number, str(number), kind, (slot,), 0.0)
    bench.change(*bench.running.values())
    return bench


def free_at(bench, moment):
    free = {name: Room.idle(node) for name, node in bench.nodes.items()}
    for run in bench.running.values():
        if not run.kind.time_limit or run.since + run.kind.time_limit > moment:
            free |= {slot.node: free[slot.node].less(slot) for slot in run.slots}
    return list(free.values())


@settings(max_examples=150, deadline=None)
@given(requests(), rooms())
def test_a_job_starts_at_once_exactly_when_some_assignment_fits(request, free):
    bench = occupied(free)
    job = bench.submit(request=request)
    assert (job in bench.running) == fits(request, free)
    if job in bench.waiting:
        rows = [line.split()[0] for line in bench.why(job)["lines"] if line.startswith("  ")]
        assert sorted(name for row in rows for name in expand(row)) == list(bench.nodes)
        assert bench.scheduler.stranded() == 0


@settings(max_examples=60, deadline=None)
@given(
    rooms(),
    st.lists(st.sampled_from([100, 200, 300]), min_size=5, max_size=5),
    st.lists(st.tuples(requests(), st.sampled_from([0, 50, 150, 999])), min_size=4, max_size=10),
)
def test_the_first_in_line_is_promised_its_earliest_time_and_no_later_job_spoils_it(
    free, time_limits, jobs
):
    bench = occupied(free, time_limits)
    idle = [Room.idle(room.node) for room in free]
    blocked = [request for request, _ in jobs if fits(request, idle) and not fits(request, free)]
    if not blocked:
        return
    first = bench.submit(request=blocked[0], boost=1)
    earliest = next(at for at in (100, 200, 300) if fits(blocked[0], free_at(bench, at)))
    for request, time in [*jobs, (Request(), 0), (Request(), 150), (Request(), 0)]:
        bench.submit(request=request, time=time)
    assert bench.why(first)["start_by"] == MIDNIGHT + earliest
    assert fits(blocked[0], free_at(bench, earliest))
    assert bench.scheduler.stranded() == 0
    bench.order()
    assert not any(fits(job.kind.request, idle) for job in bench.waiting.values())


def test_the_index_of_free_memory_stays_true_through_many_starts_and_ends():
    draw, bench = random.Random(1), Bench(nodes(40, 64))
    for _ in range(300):
        free = sorted(room.mem for room in free_at(bench, 0))
        mem = draw.randint(1, 100)
        job = bench.submit(mem=mem, count=2)
        assert (job in bench.running) == (free[-2] >= mem)
        bench.end(*bench.waiting, *[job for job in bench.running if draw.random() < 0.01])
