import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mesh import settings
from mesh.errors import InvalidError
from mesh.local import setup

CLEAN = 'kill_wait = 2\nmem = "16G"\noperators = ["ana"]\n'


def load(tmp_path, data):
    (path := tmp_path / "settings.toml").write_bytes(data)
    return settings.load(str(path))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("\n", "  # why\n"),
        CLEAN.replace("kill_wait", "Kill-Wait").replace("16G", "16gb"),
        CLEAN.replace("2", '"2"'),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    expected = settings.Settings(kill_wait=2.0, mem=16 << 30, operators=("ana",))
    assert load(tmp_path, text.encode()) == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"nodes = 2\nkil_wait = 1\n", 'line 2: .*Did you mean "kill_wait"'),
        (b"\n\nkill_wait = -1\n", "line 3: kill_wait needs a number of seconds"),
        (b"kill_wait = nan\n", "line 1"),
        (b"nodes = true\n", "line 1: nodes needs a whole number"),
        (b"nodes = 2\nmem = 16G\n", "line 2"),
        (b"nodes = 2\nNODES = 3\n", "line 2: nodes is set twice"),
        ("nodes = 2\n".encode("utf-16"), "not UTF-8"),
        (b"#" * (2 << 20), "over the limit"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, data, message):
    with pytest.raises(InvalidError, match=message):
        load(tmp_path, data)


@given(st.sampled_from(sorted(settings.READERS)), st.text())
def test_whatever_set_accepts_reads_back_the_same(key, value):
    try:
        values = setup.assignments([f"{key}={value}"])
    except InvalidError:
        return
    read = settings.parse(setup.edited(CLEAN, values), "f")
    assert getattr(read, key) == settings.read_value(key, value.strip().strip("\"'"))[1]


def test_set_keeps_comments_and_other_lines():
    text = setup.edited("# ours\nKILL_WAIT = 2  # agreed\nnodes = 3", {"kill_wait": 5, "gpus": 1})
    assert text == "# ours\nkill_wait = 5  # agreed\nnodes = 3\ngpus = 1\n"


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[1] / "docs/settings.md").read_text()
    assert set(settings.READERS) == set(re.findall(r"(?m)^\| `(\w+)` \|", manual))
