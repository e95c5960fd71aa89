"""A command's end of its job's streams: this process's standard input, output and error.

Those may block for ever, and are shared with other processes, so they can't be made non-blocking.
Threads therefore do the reading and writing, and nothing else: all state is the caller's thread's.
"""

from __future__ import annotations

import errno
import os
import select
import threading
import time
from collections import deque
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

from mesh.protocol import VERSION
from mesh.protocol.window import CHUNK, NEVER, Receiver, Sender

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from mesh.protocol.local import StreamFrame
    from mesh.protocol.window import Frame

    Place = tuple[str, int, int, int]  # node, job, attempt, descriptor
    Result = bytes | OSError

_LINE_PATIENCE = 2.0  # for the rest of a very long line, while other tasks' lines wait
_BACKGROUND_PAUSE = 0.2


def _read() -> bytes:
    while True:
        try:
            return os.read(0, CHUNK)
        except BlockingIOError:
            _await(0, select.POLLIN)
        except OSError as error:
            # With SIGTTIN ignored, that is how a terminal answers a process in the background.
            if error.errno != errno.EIO or os.tcgetpgrp(0) == os.getpgrp():
                raise
            time.sleep(_BACKGROUND_PAUSE)


def _write(fd: int, data: bytes) -> bytes:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            _await(fd, select.POLLOUT)
    return b""


def _await(fd: int, event: int) -> None:
    """For a descriptor that someone else has made non-blocking."""
    poller = select.poll()
    poller.register(fd, event)
    poller.poll()


class _Worker:
    """Does one blocking thing at a time, and writes a byte to `wake` after each."""

    def __init__(self, wake: int) -> None:
        self.busy = False
        self._work: SimpleQueue[Callable[[], bytes]] = SimpleQueue()
        self._results: deque[Result] = deque()
        self._thread = threading.Thread(target=self._run, args=(wake,), daemon=True)

    def begin(self, work: Callable[[], bytes]) -> None:
        self.busy = True
        self._work.put(work)
        if self._thread.ident is None:
            self._thread.start()

    def result(self) -> Result | None:
        if not self._results:
            return None
        self.busy = False
        return self._results.popleft()

    def _run(self, wake: int) -> None:
        while True:
            try:
                self._results.append(self._work.get()())
            except OSError as error:
                self._results.append(error)
            with suppress(BlockingIOError):
                os.write(wake, b"\0")


class _Sink:
    """A file that output goes to. Output and errors share one if they go to the same file."""

    def __init__(self, wake: int) -> None:
        self.worker = _Worker(wake)
        self.error: OSError | None = None  # after which its output is dropped
        self.messages: deque[bytes] = deque()
        self.waiting: dict[Place, None] = {}  # the streams that may have something to write
        self.writing: tuple[Place, int] | None = None
        self.mid_line: Place | None = None
        self.wrote_at = 0.0


class Streams:
    """Call `turn` after `hear`, when `fileno()` is readable, and at `due`."""

    def __init__(self, *, with_input: bool, whole_lines: bool) -> None:
        self.due = NEVER
        self.heard = False  # from any attempt
        self._woken, self.wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._whole_lines = whole_lines
        self._finishing = False
        self._frames: list[StreamFrame] = []
        self._receivers: dict[Place, Receiver] = {}
        self._complete: dict[Place, int] = {}  # the last offset, should its ack be lost
        self._sinks = dict.fromkeys((1, 2), _Sink(self.wake))
        if not os.path.sameopenfile(1, 2):
            self._sinks[2] = _Sink(self.wake)
        self._reader = _Worker(self.wake) if with_input else None
        self._input = Sender()
        self._input_to: Place | None = None
        self._input_wanted = False

    def fileno(self) -> int:
        return self._woken

    @property
    def output_error(self) -> OSError | None:
        return self._sinks[1].error

    @property
    def written(self) -> bool:
        """Whether all that has come has gone out."""
        return not any(s.worker.busy or s.waiting or s.messages for s in self._sinks.values())

    @property
    def wrote_at(self) -> float:
        return max(sink.wrote_at for sink in self._sinks.values())

    @property
    def cut_short(self) -> bool:
        """Whether some stream's end hasn't come."""
        return not all(receiver.ended for receiver in self._receivers.values())

    def say(self, line: str) -> None:
        """On standard error, without waiting for it."""
        self._sinks[2].messages.append(f"{line}\n".encode(errors="backslashreplace"))
        self.due = -NEVER

    def finish(self) -> None:
        """The job has ended, so wait for no line's end."""
        self._finishing, self._input_wanted, self.due = True, False, -NEVER
        for place in self._receivers:
            self._sinks[place[3]].waiting[place] = None

    def hear(self, frame: Mapping[str, Any]) -> None:
        place = (frame["node"], frame["job"], frame["attempt"], frame["fd"])
        kind, offset = frame["kind"], frame["offset"]
        if place == self._input_to:
            self._input.hear(kind, offset, time.monotonic())
            self._input_wanted &= kind != "end"  # the job has closed its input
        elif place in self._complete:
            self._send(place, ("ack", self._complete[place], b""))
        elif place[3] in self._sinks and kind in ("data", "end"):
            if place not in self._receivers:
                self._meet(*place[:3])
            receiver = self._receivers[place]
            self._answer(place, receiver.hear(kind, offset, frame.get("data", b"")))
            if receiver.pending:
                self._sinks[place[3]].waiting[place] = None

    def turn(self) -> list[StreamFrame]:
        """Move things along, and give the frames to send."""
        with suppress(BlockingIOError):
            os.read(self._woken, 4096)
        now = time.monotonic()
        self.due = NEVER
        self._forward_input(now)
        for sink in dict.fromkeys(self._sinks.values()):
            self._collect(sink, now)
            self._feed(sink, now)
        frames, self._frames = self._frames, []
        return frames

    def _meet(self, node: str, job: int, attempt: int) -> None:
        self.heard = True
        for fd in self._sinks:
            self._receivers[node, job, attempt, fd] = Receiver()
        if self._reader is None or (self._input_to and self._input_to[2] > attempt):
            return
        earlier, self._input = self._input, Sender()
        self._input.write(earlier.unacknowledged)
        self._input.closed = earlier.closed
        self._input_to, self._input_wanted = (node, job, attempt, 0), True
        if earlier.acked > earlier.done:
            self.say(f"mesh run: warning: attempt {attempt} gets only the input that is left.")

    def _forward_input(self, now: float) -> None:
        if self._reader is None or self._input_to is None:
            return
        data = self._reader.result()
        if isinstance(data, OSError) and data.errno not in (errno.EBADF, errno.ENOTTY):
            self.say(f"mesh run: warning: can't read the input: {data.strerror}.")
        if data and isinstance(data, bytes):
            self._input.write(data)
        elif data is not None:
            self._input.close()
        if self._input_wanted:
            if self._input.room >= CHUNK and not self._reader.busy:
                self._reader.begin(_read)
            while frame := self._input.take(now):
                self._send(self._input_to, frame)
            self.due = min(self.due, self._input.due)

    def _collect(self, sink: _Sink, now: float) -> None:
        if (result := sink.worker.result()) is None:
            return
        sink.wrote_at = now
        if isinstance(result, OSError):
            sink.error = result
        if sink.writing:
            place, count = sink.writing
            self._answer(place, self._receivers[place].wrote(count))
            sink.writing = None

    def _feed(self, sink: _Sink, now: float) -> None:
        if sink.worker.busy:
            return
        if sink.error:
            sink.messages.clear()
            for place in sink.waiting.keys() & self._receivers.keys():
                receiver = self._receivers[place]
                self._answer(place, receiver.wrote(len(receiver.pending)))
            sink.waiting.clear()
        elif piece := self._next_piece(sink, now):
            place, data = piece
            sink.writing = (place, len(data))
            parted = sink.mid_line not in (None, place)
            sink.mid_line = place if self._whole_lines and not data.endswith(b"\n") else None
            sink.worker.begin(partial(_write, place[3], b"\n" * parted + data))
        elif sink.messages:
            message = b"\n" * bool(sink.mid_line) + sink.messages.popleft()
            sink.mid_line = None
            sink.worker.begin(partial(_write, 2, message))

    def _next_piece(self, sink: _Sink, now: float) -> tuple[Place, bytes] | None:
        if (begun := sink.mid_line) and (receiver := self._receivers.get(begun)):
            if receiver.pending:
                sink.waiting[begun] = None
                return begun, bytes(receiver.pending[: receiver.pending.find(b"\n") + 1 or None])
            if not self._finishing and now < sink.wrote_at + _LINE_PATIENCE:
                self.due = min(self.due, sink.wrote_at + _LINE_PATIENCE)
                return None
        while sink.waiting:
            place = next(iter(sink.waiting))
            del sink.waiting[place]
            if not (receiver := self._receivers.get(place)):
                continue
            count = min(len(receiver.pending), CHUNK)
            if self._whole_lines:
                last = receiver.ended or self._finishing or count == CHUNK
                count = receiver.pending.rfind(b"\n", 0, count) + 1 or (count if last else 0)
            if count:
                sink.waiting[place] = None  # behind the others
                return place, bytes(receiver.pending[:count])
        return None

    def _answer(self, place: Place, frame: Frame | None) -> None:
        if frame:
            self._send(place, frame)
        if frame and self._receivers[place].done:
            del self._receivers[place]
            self._complete[place] = frame[1]

    def _send(self, place: Place, frame: Frame) -> None:
        (node, job, attempt, fd), (kind, offset, data) = place, frame
        self._frames.append(
            {
                "v": VERSION,
                "t": "stream",
                "node": node,
                "job": job,
                "attempt": attempt,
                "fd": fd,
                "kind": kind,
                "offset": offset,
                "data": data,
            }
        )
