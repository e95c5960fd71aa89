import gzip
import os
import sys

import pytest

from mesh import InvalidError
from mesh.client import scripts
from mesh.model.limits import SCRIPT_BYTES

CLEAN = "#!/bin/sh\n# größe\necho one \\\n  two\n".encode()
MARK = b"\xef\xbb\xbf"
PAYLOAD = b"PK\x03\x04\r\n\xff" + gzip.compress(b"data", mtime=0) + b"\r\n\0\r\n\r"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        MARK + CLEAN,
        b"\n  " + CLEAN,
        CLEAN.replace(b"\n", b"\r\n"),
        MARK + CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN.replace(b"\\\n", b"\\\r\n"),
    ],
)
def test_marks_and_line_ends_make_no_difference(saved):
    assert scripts.cleaned(saved, "s") == CLEAN


def test_a_legacy_encoding_with_crlf_is_mended_too():
    legacy = CLEAN.decode().encode("latin-1")
    assert scripts.cleaned(legacy.replace(b"\n", b"\r\n"), "s") == legacy


def test_a_payload_and_a_deliberate_return_are_left_alone():
    for script in (CLEAN + PAYLOAD, b"printf 'a\rb'\n"):
        assert scripts.cleaned(script, "s") == script


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (MARK + b" \r\n", "is empty"),
        *((CLEAN.decode().encode(code), "UTF-16") for code in ("utf-16", "utf-16-le", "utf-16-be")),
        (gzip.compress(CLEAN, mtime=0), "binary"),
        (b"#" * 5_000_000, "5,000,000 bytes; the limit is 4,194,304"),
    ],
    ids=lambda value: str(value[:12]),
)
def test_what_is_no_script_is_refused(tmp_path, content, words):
    (tmp_path / "job.sh").write_bytes(content)
    with pytest.raises(InvalidError, match=words):
        scripts.read(bytes(tmp_path / "job.sh"))


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/", "folder"),
        ("/dev/zero", "binary"),
        (sys.executable, "binary"),
        ("/no/such", "no script"),
    ],
)
def test_other_paths_are_refused(path, words):
    with pytest.raises(InvalidError, match=words):
        scripts.read(os.fsencode(path))


def test_a_script_at_the_limit_is_taken(tmp_path):
    (tmp_path / "job.sh").write_bytes(b"#" * SCRIPT_BYTES)
    assert len(scripts.read(bytes(tmp_path / "job.sh"))) == SCRIPT_BYTES


def test_directives_are_found_unless_switched_off():
    assert scripts.first_directive(b"#!/bin/sh\n##SBATCH -c 2\n#PBS -q a\n") == (3, "#PBS")
    assert scripts.first_directive(CLEAN) is None
