"""Patterns for a job's files, such as `logs/%x-%j.out`."""

import posixpath
import re

DEFAULT_OUTPUT = b"mesh-%i.out"
_WIDEST = 10  # as in Slurm


def expand(pattern: bytes, cwd: bytes, fields: dict[bytes, str]) -> bytes:
    """The absolute path. A letter that `fields` lacks stays as written; `%4j` pads with zeros.

    %i is the id (12 or 12_7), %j the integer id, %A and %a the array's id and the task's index,
    %x the name, %u the user, %N the first node, and %% a percent sign. For a step, %s is its
    number, %J is JOB.STEP, %n the node's place among its nodes, and %N that node.
    """

    def fill(match: re.Match[bytes]) -> bytes:
        width, letter = match.groups()
        if letter == b"%":
            return b"%"
        if letter not in fields:
            return match[0]
        # A job's name must not pick the folder.
        value = re.sub(r"[/\0]|\A\.(?=\.?\Z)", "_", fields[letter]).encode()
        return value.zfill(min(int(width or 0), _WIDEST)) if value.isdigit() else value

    if not pattern:
        return b""
    folder = b"" if pattern.startswith(b"/") else posixpath.join(cwd, b"")
    return folder + re.sub(rb"%([0-9]{0,2})([A-Za-z%])", fill, pattern)


def for_tasks(pattern: bytes, cwd: bytes, fields: dict[bytes, str]) -> bytes:
    """As `expand`, but itself a pattern, in which only %t is left for each task's rank."""
    # No path holds a NUL, so that marks the places.
    marked = re.sub(
        rb"%%|%([0-9]{0,2})t", lambda m: m[0] if m[1] is None else b"\0%st" % m[1], pattern
    )
    return expand(marked, cwd, fields).replace(b"%", b"%%").replace(b"\0", b"%")
