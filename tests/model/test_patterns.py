import posixpath

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mesh.model.patterns import DEFAULT_OUTPUT, expand

FIELDS = {b"i": "12_7", b"j": "19", b"x": "fit"}
PATHS = {
    DEFAULT_OUTPUT: b"/a%j/mesh-12_7.out",
    b"/logs/%x-%4j.out": b"/logs/fit-0019.out",
    b"%10j-%99j": b"/a%j/0000000019-0000000019",
    b"100%%j-%N-%": b"/a%j/100%j-%N-%",
    b"\xff%4x": b"/a%j/\xfffit",
    b"": b"",
}


@pytest.mark.parametrize("pattern", PATHS)
def test_only_the_pattern_is_filled_in(pattern):
    assert expand(pattern, b"/a%j", FIELDS) == PATHS[pattern]


@settings(deadline=None)
@given(st.text() | st.text("./\0a"))
@example("..")
@example("")
def test_a_name_never_leads_out_of_the_folder(name):
    path = expand(b"%x/out", b"/home/ada", {b"x": name})
    assert posixpath.normpath(path).startswith(b"/home/ada/")
    assert b"\0" not in path
