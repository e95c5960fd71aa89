"""An attached attempt's pipes, and the launcher's end of their streams."""

import fcntl
import os
import time
from contextlib import suppress

from agents.launcher.link import Link
from agents.launcher.loop import READ, WRITE, Callback, Loop
from mesh.protocol.launcher import Key, Start
from mesh.protocol.window import CHUNK, CREDIT, NEVER, Frame, Receiver, Sender

_PATIENCE = 2.0  # for a stopped attempt's output to make progress


def streamed(start: Start) -> list[int]:
    """The standard descriptors that go to the attached command."""
    if start["route"] is None:
        return []
    paths = (start["input"], start["output"], start["error"] or start["output"])
    return [fd for fd, path in enumerate(paths) if not path]


class _Pipe:
    def __init__(self, loop: Loop, link: Link, key: Key, number: int, fd: int | None) -> None:
        self._loop, self._link, self._key, self._number, self._fd = loop, link, key, number, fd
        self._moved = 0

    def _count(self, fd: int, count: int) -> None:
        """Widen a busy pipe. Not every pipe, since each user has a quota of pages for them."""
        if self._moved < CREDIT <= self._moved + count:
            with suppress(OSError):
                fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, CHUNK)
        self._moved += count

    def _say(self, frame: Frame | None) -> None:
        if frame:
            self._link.offer(("stream", self._key, self._number, *frame))

    def _close(self) -> None:
        if self._fd is not None:
            self._loop.unwatch(self._fd)
            os.close(self._fd)
            self._fd = None


class Output(_Pipe):
    """Without a pipe, because the output goes to a file, the stream is empty."""

    def __init__(self, loop: Loop, link: Link, key: Key, number: int, fd: int | None) -> None:
        super().__init__(loop, link, key, number, fd)
        self.sender = Sender(announce=number == 1)
        self._last_words = False

    def hear(self, kind: str, offset: int) -> None:
        self.sender.hear(kind, offset, time.monotonic())
        self.pump()

    def drain(self) -> None:
        """End once the pipe is empty, even if someone outside the job still holds it open."""
        self._last_words = True
        self.pump()

    def pump(self) -> None:
        self._read()
        if self._fd is not None:
            self._loop.watch(self._fd, READ if self.sender.room else 0, self.pump)
        elif self._last_words:
            self.sender.close()
        now = time.monotonic()
        while not self._link.congested:
            if not (frame := self.sender.take(now)):
                self._loop.call_by(self.sender.due, self.pump)
                return
            self._say(frame)
        self._link.when_clear(self.pump)

    def _read(self) -> None:
        while self._fd is not None and (room := self.sender.room):
            try:
                data = os.read(self._fd, min(room, CHUNK))
            except BlockingIOError:
                if not self._last_words:
                    return
                data = b""
            if data:
                self._count(self._fd, len(data))
                self.sender.write(data)
            else:
                self._close()
                self.sender.close()

    def close(self) -> None:
        self._close()
        self._loop.cancel(self.pump)
        self._link.withdraw(self.pump)


class Input(_Pipe):
    def __init__(self, loop: Loop, link: Link, key: Key, fd: int | None) -> None:
        super().__init__(loop, link, key, 0, fd)
        self._receiver = Receiver()
        self._open = False

    def open(self) -> None:
        """Only after the exec, so that a launch which is refused has used up no input."""
        self._open = True
        self._write()

    def hear(self, kind: str, offset: int, data: bytes) -> None:
        self._say(self._receiver.hear(kind, offset, data))
        self._write()

    def _write(self) -> None:
        receiver = self._receiver
        if not self._open:
            return
        if receiver.pending and self._fd is not None:
            try:
                written = os.write(self._fd, receiver.pending)
                self._count(self._fd, written)
                self._say(receiver.wrote(written))
            except BlockingIOError:
                pass
            except OSError:
                self._close()
        if receiver.done:
            self._close()
        if self._fd is not None:
            self._loop.watch(self._fd, WRITE if receiver.pending else 0, self._write)
        elif receiver.pending:
            # Nobody reads it. Drop it, and tell the command that it needn't send more.
            self._say(receiver.wrote(len(receiver.pending)))
            self._say(("end", 0, b""))

    def close(self) -> None:
        self._close()


class Streams:
    def __init__(self, loop: Loop, link: Link, key: Key, pipes: dict[int, int]) -> None:
        """`pipes` has our end for each standard descriptor that is streamed."""
        self._loop = loop
        self.input = Input(loop, link, key, pipes.get(0))
        self._outputs = {fd: Output(loop, link, key, fd, pipes.get(fd)) for fd in (1, 2)}
        self._then: Callback | None = None
        self._give_up_at = NEVER
        self._hurried = False
        for output in self._outputs.values():
            output.pump()

    def hear(self, fd: int, kind: str, offset: int, data: bytes) -> None:
        if fd == 0 and kind in ("data", "end"):
            self.input.hear(kind, offset, data)
        elif output := self._outputs.get(fd):
            before = output.sender.acked
            output.hear(kind, offset)
            if output.sender.acked > before:
                self._wait_anew()

    def finish(self, then: Callback) -> None:
        """The processes have ended. Call `then` once their output is delivered or given up."""
        self._then = then
        self.input.close()
        for output in self._outputs.values():
            output.drain()
        self._wait_anew()

    def hurry(self) -> None:
        """The attempt was stopped, so its reader may be gone for good."""
        if not self._hurried:
            self._hurried = True
            self._wait_anew()

    def _wait_anew(self) -> None:
        if self._then and self._hurried:
            self._give_up_at = time.monotonic() + _PATIENCE
        self._check()

    def _check(self) -> None:
        if self._then is None:
            return
        delivered = all(output.sender.done for output in self._outputs.values())
        if not delivered and time.monotonic() < self._give_up_at:
            self._loop.call_by(self._give_up_at, self._check)
            return
        self._loop.cancel(self._check)
        for output in self._outputs.values():
            output.close()
        then, self._then = self._then, None
        then()
