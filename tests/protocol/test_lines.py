"""Merging sources' lines."""

from hypothesis import given
from hypothesis import strategies as st

from mesh.protocol.lines import Merge
from mesh.protocol.window import NEVER


def drained(merge, now=0.0, most=100):
    return b"".join(data for _, data in iter(lambda: merge.take(most, now), None))


@given(st.lists(st.lists(st.integers(0, 40), max_size=8), min_size=1, max_size=4), st.randoms())
def test_lines_come_out_whole_and_in_order_however_they_are_cut(lengths, random):
    lines = [[bytes([65 + at]) * (n + 1) + b"\n" for n in each] for at, each in enumerate(lengths)]
    unsent = dict(enumerate(map(b"".join, lines)))
    merge, output = Merge(16, whole=True), b""
    for turn in range(5000):
        source = (turn + random.randrange(2)) % len(lines) if turn < 50 else turn % len(lines)
        count = min(merge.room(source), random.randint(1, 20) if turn < 50 else 20)
        merge.add(source, unsent[source][:count])
        unsent[source] = unsent[source][count:]
        if piece := merge.take(most := 1 + turn % 23, 0.0):
            assert len(piece[1]) <= most
            output += piece[1]
        if merge.empty and not any(unsent.values()):
            break
    merged = output.splitlines(keepends=True)
    assert len(merged) == sum(map(len, lines))
    for at, each in enumerate(lines):
        assert [line for line in merged if line[0] == 65 + at] == each


def test_an_unfinished_last_line_goes_last_and_gains_no_byte():
    merge = Merge(16, whole=True)
    merge.add("a", b"one\ntail")
    merge.end("a")
    merge.add("b", b"two\n")
    assert drained(merge) == b"one\ntwo\n"
    merge.finish()
    assert (drained(merge), merge.empty) == (b"tail", True)


def test_or_it_is_set_apart_at_once():
    merge = Merge(16, whole=True, separate=True)
    merge.add("a", b"tail")
    merge.end("a")
    merge.add("b", b"two\n")
    assert drained(merge) == b"tail\ntwo\n"


def test_a_long_line_that_stalls_holds_the_others_up_only_for_a_while():
    merge = Merge(4, whole=True)
    merge.add("a", b"aaaa")
    assert (drained(merge), merge.due) == (b"aaaa", NEVER)
    merge.add("b", b"b\n")
    assert drained(merge, now=100.0) == b""
    assert 100 < merge.due < 110
    assert drained(merge, now=merge.due) == b"b\n"
