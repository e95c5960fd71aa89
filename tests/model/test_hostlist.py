from contextlib import suppress

import pytest
from ClusterShell.NodeSet import NodeSet
from hypothesis import given, settings
from hypothesis import strategies as st

from mesh.errors import InvalidError
from mesh.model import limits
from mesh.model.hostlist import compress, expand, natural

stems = st.sampled_from(["n", "gpu-", "rack", "a.b"])
spans = st.builds(
    lambda first, more, width: f"{first:0{width}}" + (f"-{first + more:0{width}}" if more else ""),
    st.integers(0, 105),
    st.integers(0, 6),
    st.sampled_from([1, 3, 4]),
)
brackets = st.lists(spans, min_size=1, max_size=3).map(lambda parts: f"[{','.join(parts)}]")
items = stems | st.lists(st.tuples(stems, brackets).map("".join), min_size=1, max_size=2).map(
    "".join
)
names = st.builds("{}{}".format, stems, st.text("0129", max_size=3))


@settings(deadline=None)
@given(st.lists(items, min_size=1, max_size=3).map(",".join))
def test_expansion_agrees_with_clustershell(text):
    assert sorted(expand(text)) == sorted(NodeSet(text))


@settings(deadline=None)
@given(st.lists(names, min_size=1, unique=True))
def test_compression_keeps_names_and_order(hosts):
    assert expand(compress(hosts)) == hosts
    assert sorted(NodeSet(compress(hosts))) == sorted(hosts)


@settings(deadline=None)
@given(st.text() | st.text("n0159[],- {}"))
def test_any_text_is_read_or_refused(text):
    with suppress(InvalidError):
        hosts = expand(text)
        assert 0 < len(hosts) == len(set(hosts)) <= limits.HOSTS


def test_padding_and_order():
    assert expand("n[09-11,3] r[1-2]n[1-2],n3") == [
        *["n09", "n10", "n11", "n3"],
        *["r1n1", "r1n2", "r2n1", "r2n2"],
    ]
    assert compress(["n1", "n2", "n3", "n7", "gpu"]) == "n[1-3,7],gpu"
    assert sorted(["n10", "n2", "gpu", "9" * 5000], key=natural)[1:] == ["gpu", "n2", "n10"]


@pytest.mark.parametrize(
    "text",
    [
        "n[1-999999999999]",
        "a[1-1000]b[1-1000]",
        "n" * 256,
        "n[1-99999]" + "[1]" * 240,
        "n" + "[000000000000000001]" * 20,
        "n" + "[1-999999999999999999]" * 20_000,
    ],
    ids=lambda text: text[:20],
)
def test_a_huge_list_is_refused_before_it_is_made(text):
    with pytest.raises(InvalidError, match="past the limit"):
        expand(text)


@pytest.mark.parametrize("text", ["", "n[", "n[]", "n[3-1]", "n[1,,2]", "n[[1]]", "n/1", "n[1-]"])
def test_a_malformed_list_is_refused(text):
    with pytest.raises(InvalidError, match="not a host list"):
        expand(text)
