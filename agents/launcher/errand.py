"""A program that the launcher runs for itself: contained like a job, and never waited for."""

import os
import resource
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from agents.launcher import outcomes, processes
from agents.launcher.attempt import Attempt
from agents.launcher.containment import Containment, Enclosure, Members
from agents.launcher.failures import shown
from agents.launcher.loop import READ, Callback, Loop
from agents.launcher.processes import Identity
from agents.launcher.program import INHERITED_NOFILE
from mesh.protocol.launcher import End, Key

_PATH = b"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_KEPT_BYTES = 2048


class Errands(NamedTuple):
    """What they all need."""

    loop: Loop
    containment: Containment
    survey: Callback
    patience: float
    abandon: Callable[[Members], None]  # takes the processes that SIGKILL didn't end
    by_pid: "dict[int, Errand]"


class Errand:
    """`done` is called once, and never before the constructor returns.

    It gets the end, whose code is "time_limit" after the deadline, and the last of the output.
    """

    def __init__(
        self,
        errands: Errands,
        key: Key,
        argv: Callable[[], list[bytes]],
        variables: dict[bytes, bytes],
        timeout: float,
        done: Callable[[End, bytes], None],
    ) -> None:
        """`argv` is called in the child, where it may block."""
        self._errands, self._done = errands, done
        self._output = b""
        self._attempt: Attempt | None = None
        self._fd = writing = -1
        self.identities: list[Identity] = []
        now, enclosure = time.monotonic(), None
        try:
            self._fd, writing = os.pipe()
            enclosure = errands.containment.enclose(limited=False)
            if not (pid := enclosure.fork()):
                _run(enclosure, writing, argv, variables)
        except OSError as error:
            if enclosure:
                enclosure.release()
            end = outcomes.plain("refused", f"couldn't be started: {error.strerror}")
            errands.loop.call_by(0.0, lambda: self._finish(end))
        else:
            self._attempt, errands.by_pid[pid] = Attempt(key, enclosure, [pid], now), self
            self.identities = [first.identity] if (first := processes.look_up(pid)) else []
            os.set_blocking(self._fd, False)
            errands.loop.watch(self._fd, READ, self._read)
            errands.loop.call_by(now + timeout, self._expire)
        if writing >= 0:
            os.close(writing)

    def cancel(self, code: str = "cancelled") -> None:
        if self._attempt:
            self._attempt.stop(code, "", 0.0, time.monotonic())
            self._errands.loop.call_by(0.0, self._tend)

    def exited(self, pid: int, status: int) -> None:
        if self._attempt:
            self._attempt.exited(pid, outcomes.of_status(status), None, time.monotonic())
            self._errands.loop.call_by(0.0, self._tend)

    def _expire(self) -> None:
        self.cancel("time_limit")

    def _read(self) -> None:
        with suppress(OSError):
            if data := os.read(self._fd, 1 << 16):
                self._output = (self._output + data)[-_KEPT_BYTES:]
            else:
                self._errands.loop.unwatch(self._fd)

    def _tend(self) -> None:
        if not (attempt := self._attempt):
            return
        self._errands.survey()
        result = attempt.tend(time.monotonic(), self._errands.patience, steps=False)
        if not isinstance(result, dict):
            self._errands.loop.call_by(result, self._tend)
            return
        if result["survivors"]:
            self._errands.abandon(attempt.members)
        self._read()
        self._finish(result)

    def _finish(self, end: End) -> None:
        self._attempt = None
        self._errands.loop.cancel(self._expire)
        if self._fd >= 0:
            self._errands.loop.unwatch(self._fd)
            os.close(self._fd)
            self._fd = -1
        self._done(end, self._output)


def _run(
    enclosure: Enclosure,
    output: int,
    command: Callable[[], list[bytes]],
    variables: dict[bytes, bytes],
) -> NoReturn:
    try:
        os.setsid()
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        enclosure.enter()
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(INHERITED_NOFILE, hard), hard))
        argv = command()
        try:
            os.execve(argv[0], argv, {b"PATH": _PATH} | variables)
        except OSError as error:
            os.write(2, f"can't run {shown(argv[0])[1:-1]}: {error.strerror}\n".encode())
    except Exception as error:
        os.write(2, f"{error!r}\n".encode())
    finally:
        os._exit(127)  # never 1, which would blame the job
