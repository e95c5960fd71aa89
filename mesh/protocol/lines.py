"""Merging streams so that their lines don't mix. A launcher merges tasks, and a command nodes.

A line too long to hold goes out in pieces, while the other sources wait. A source's last line, if
it has no newline, goes after all whole lines. No I/O here.
"""

from mesh.protocol.window import NEVER

# For the rest of a very long line. Its writer may be waiting for one of those that are held up.
_PATIENCE = 2.0


class Merge:
    def __init__(self, hold: int, *, whole: bool, separate: bool = False) -> None:
        """Holds `hold` bytes of each source. Unless `whole`, bytes go out as they come.

        With `separate`, a newline parts an unfinished line from another source's. Without it, no
        byte is ever added.
        """
        self.due = NEVER  # when to `take` again, even if nothing is added
        self._hold, self._whole, self._separate = hold, whole, separate
        self._held: dict[object, bytearray] = {}  # none is empty
        self._ready: dict[object, None] = {}  # those that may have something to give, in turn
        self._ended: set[object] = set()
        self._finished = False
        self._mid_line: object = None

    @property
    def empty(self) -> bool:
        return not self._held

    def room(self, source: object) -> int:
        return max(0, self._hold - len(self._held.get(source, b"")))

    def add(self, source: object, data: bytes | bytearray) -> None:
        if data:
            self._held.setdefault(source, bytearray()).extend(data)
            self._ready[source] = None

    def end(self, source: object) -> None:
        if source in self._held or source == self._mid_line:
            self._ended.add(source)
            self._ready[source] = None

    def finish(self) -> None:
        """Every source has ended."""
        if not self._finished:
            self._finished = True
            self._ready.update(dict.fromkeys(self._held))

    def take(self, most: int, now: float) -> tuple[object, bytes] | None:
        """A source, and up to `most` bytes from it, with perhaps a newline before them."""
        if (begun := self._mid_line) is not None and self._whole:
            if held := self._held.get(begun):
                self.due = NEVER
                return self._give(begun, held.rfind(b"\n", 0, most) + 1 or most)
            if begun not in self._ended and not self._finished:
                self.due = min(self.due, now + _PATIENCE)
                if now < self.due:
                    self.due = self.due if self._ready else NEVER
                    return None
        self.due = NEVER
        while self._ready:
            source = next(iter(self._ready))
            del self._ready[source]
            if count := self._givable(source, most):
                return self._give(source, count)
        if self._finished and self._held:
            return self._give(next(iter(self._held)), most)
        return None

    def _givable(self, source: object, most: int) -> int:
        if not (held := self._held.get(source)):
            return 0
        if not self._whole:
            return most
        if count := held.rfind(b"\n", 0, most) + 1:
            return count
        last = self._separate and source in self._ended
        return most if last or len(held) >= self._hold or b"\n" in held else 0

    def _give(self, source: object, count: int) -> tuple[object, bytes]:
        held = self._held[source]
        with memoryview(held) as view:
            data = bytes(view[:count])
        del held[:count]
        self._ready.pop(source, None)
        if held:
            self._ready[source] = None  # behind the others
        else:
            del self._held[source]
        parted = self._separate and self._mid_line not in (None, source)
        self._mid_line = None if data.endswith(b"\n") else source
        return source, b"\n" + data if parted else data
