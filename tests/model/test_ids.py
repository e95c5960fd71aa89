from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mesh.errors import InvalidError
from mesh.model.ids import Id, parse_id

IDS = {
    "12": Id(12),
    "12_0": Id(12, ((0, 0, 1),)),
    "12_[1-5,9]": Id(12, ((1, 5, 1), (9, 9, 1))),
    "12.0": Id(12, None, 0),
    "12_7.3": Id(12, ((7, 7, 1),), 3),
}


@pytest.mark.parametrize("text", IDS)
def test_each_form_reads_and_prints(text):
    assert parse_id(text) == IDS[text]
    assert str(IDS[text]) == text


@pytest.mark.parametrize("text", ["", "x", "-1", "12_", "12_[]", "12_[5-1]", "1_1-5", "9" * 19])
def test_others_are_refused(text):
    with pytest.raises(InvalidError):
        parse_id(text)


@settings(deadline=None)
@given(st.text() | st.from_regex(r"[0-9]{1,3}_?\[?[0-9,:%-]{0,6}\]?\.?[0-9]?", fullmatch=True))
def test_any_text_is_refused_or_keeps_its_meaning(text):
    parsed = None
    with suppress(InvalidError):
        parsed = parse_id(text)
    assert parsed is None or parse_id(str(parsed)) == parsed
