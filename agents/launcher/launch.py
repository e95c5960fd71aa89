"""Listening to a child until its exec, on the pipe that the exec closes."""

import os
import time
from collections.abc import Callable

from agents.launcher import child, outcomes
from agents.launcher.failures import shown
from agents.launcher.loop import HANG_UP, Callback, Loop
from mesh.protocol.launcher import End, Start

_BLOCKED_AFTER = 2.0


class Launch:
    """Mostly the pipe is read only once, when the child has ended or has had time to start."""

    def __init__(self, loop: Loop, fd: int, start: Start, note: Callable[[str], None]) -> None:
        self._loop = loop
        self._fd: int | None = fd
        self._note = note
        self._paths = {
            child.ENTERING: start["cwd"],
            child.OPENING["input"]: start["input"],
            child.OPENING["output"]: start["output"],
            child.OPENING["error"]: start["error"],
        }
        self._said = b""
        self._on_exec: list[Callback] = []
        loop.call_by(time.monotonic() + _BLOCKED_AFTER, self._look)

    def on_exec(self, callback: Callback) -> None:
        self._on_exec.append(callback)
        if self._fd is not None:
            self._loop.watch(self._fd, HANG_UP, self._hung_up)

    def outcome(self, status: int) -> End:
        """How the first process ended, given its status from `wait`."""
        self.close()
        end = outcomes.of_status(status)
        word, rest = self._last_line()
        if word == "refused":
            return outcomes.plain(word, rest)
        if word == "launch_failed":
            return outcomes.plain(word, rest, end["exit_code"])
        return end

    def close(self) -> None:
        if self._fd is not None:
            self._read(self._fd)
            self._loop.cancel(self._look)
            self._loop.unwatch(self._fd)
            os.close(self._fd)
            self._fd = None

    def _look(self) -> None:
        if self._fd is None:
            return
        if not self._read(self._fd):
            self._hung_up()
            return
        word, rest = self._last_line()
        if word == "doing":
            path = self._paths.get(f"{word} {rest}\n".encode())
            fifo = "a FIFO with nobody at its other end, or " if rest.endswith("file") else ""
            where = f" {shown(path)} ({fifo}a hung file system?)" if path else ""
            self._note(f"hasn't started: it is blocked {rest}{where}")
        else:
            self._loop.call_by(time.monotonic() + _BLOCKED_AFTER, self._look)
        self._loop.watch(self._fd, HANG_UP, self._hung_up)

    def _hung_up(self) -> None:
        if self._fd is None or self._read(self._fd):
            return
        self.close()
        if self._last_line()[0] == "doing":
            for callback in self._on_exec:
                callback()

    def _read(self, fd: int) -> bool:
        """Whether the child still holds the pipe."""
        try:
            while data := os.read(fd, 4096):
                self._said += data
        except BlockingIOError:
            return True
        return False

    def _last_line(self) -> tuple[str, str]:
        line = self._said.rstrip(b"\n").rpartition(b"\n")[2].decode(errors="replace")
        word, _, rest = line.partition(" ")
        return word, rest
