"""The launcher's side of a fork, in three steps: prepare, fork, and open the gate.

Launches that arrive together take each step together. The pages that the launcher touches between
two forks are copied each time, so it touches few.
"""

import os
import resource

from agents.launcher import failures
from agents.launcher.child import Child
from agents.launcher.containment import Containment, Enclosure
from agents.launcher.failures import LaunchError
from agents.launcher.scripts import Scripts
from agents.launcher.streams import streamed
from mesh.protocol.launcher import Key, Start

# Kept free for reading /proc and cgroups and for the next agent, so that jobs can still be ended.
_RESERVED_DESCRIPTORS = 16


class Spawn:
    """A step that fails raises LaunchError or sets `failure`, and nothing of the job has run."""

    # Without close_range a child closes descriptors one by one, and the limit may be a million.
    _highest = 0

    def __init__(self, key: Key, start: Start, containment: Containment, scripts: Scripts) -> None:
        self.key, self.start = key, start
        self.pid = 0
        self.failure: LaunchError | None = None
        self.script = b""
        self.pipes: dict[int, int] = {}  # our ends, by standard descriptor
        self._scripts = scripts
        self._opened: list[int] = []
        uid, gid = start["uid"], start["gid"]
        if os.geteuid() not in (0, uid):
            raise failures.refused(
                f"this node runs jobs only for uid {os.geteuid()}, not for {start['user']!r}."
                " Start its agent as root to serve every user."
            )
        doing = "prepare the launch"
        try:
            self.time_limit, self.kill_wait = int(start["time_limit"]), float(start["kill_wait"])
            gate, self._opener = self._pipe()
            self.status, teller = self._pipe()  # on which the child tells how it fares
            theirs = {}
            for standard in streamed(start):
                reading, writing = self._pipe()
                ends = (writing, reading) if standard == 0 else (reading, writing)
                self.pipes[standard], theirs[standard] = ends
                if uid != os.geteuid():
                    os.fchown(reading, uid, gid)  # or the job couldn't open /dev/stdout
            for fd in (self.status, *self.pipes.values()):
                os.set_blocking(fd, False)
            if start["script"] is not None:
                doing = "write the script to the spool"
                self.script = scripts.write(key[1], start["script"], uid, gid)
            doing = "prepare the launch"
            self._child = Child(start, self.script, gate, teller, theirs)
            doing = "make the job's cgroup"
            self.enclosure: Enclosure = containment.enclose()
        except Exception as error:
            self.discard()
            if isinstance(error, LaunchError):
                raise
            cause = error.strerror if isinstance(error, OSError) else repr(error)
            raise failures.refused(f"can't {doing}: {cause}") from None

    def _pipe(self) -> tuple[int, int]:
        ends = os.pipe()
        self._opened += ends
        Spawn._highest = max(Spawn._highest, *ends)
        if max(ends) >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _RESERVED_DESCRIPTORS:
            raise failures.refused("the launcher is out of descriptors. Raise its `ulimit -Hn`.")
        return ends

    def fork(self) -> None:
        try:
            self.pid = self.enclosure.fork()
        except OSError as error:
            self.failure = failures.refused(f"can't start a process: {error.strerror}")
            return
        if not self.pid:
            self._child.run(self.enclosure, Spawn._highest + _RESERVED_DESCRIPTORS)

    def open_gate(self) -> None:
        """`status`, `pipes` and `script` are now the caller's to close and remove."""
        os.write(self._opener, b"1")
        for fd in set(self._opened) - {self.status, *self.pipes.values()}:
            os.close(fd)

    def discard(self) -> None:
        """A child that was forked finds the gate shut for good, and exits."""
        for fd in self._opened:
            os.close(fd)
        if self.script:
            self._scripts.remove(self.script)
