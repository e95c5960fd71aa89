"""The launcher's side of a fork: the script, the pipes, and the journal before the gate."""

import os
import resource
from collections.abc import Callable
from typing import NamedTuple

from agents.launcher import child, failures
from agents.launcher.containment import Containment, Enclosure
from agents.launcher.scripts import Scripts
from agents.launcher.streams import streamed
from mesh.protocol.launcher import Start

# Kept free for reading /proc and cgroups and for the next agent, so that jobs can still be ended.
_RESERVED_DESCRIPTORS = 16


class Spawned(NamedTuple):
    pid: int
    enclosure: Enclosure
    status: int  # the pipe on which the child tells how it fares
    pipes: dict[int, int]  # our ends, by standard descriptor
    script: bytes


def spawn(
    job: int,
    start: Start,
    containment: Containment,
    scripts: Scripts,
    record: Callable[[int, Enclosure], None],
) -> Spawned:
    """Raises LaunchError, with nothing of the job run, unless `record` has returned."""
    uid, gid = start["uid"], start["gid"]
    if os.geteuid() not in (0, uid):
        raise failures.refused(
            f"this node runs jobs only for uid {os.geteuid()}, not for {start['user']!r}."
            " Start its agent as root to serve every user."
        )
    opened: list[int] = []
    kept: list[int] = []
    script = b""

    def pipe() -> tuple[int, int]:
        ends = os.pipe()
        opened.extend(ends)
        if max(ends) >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _RESERVED_DESCRIPTORS:
            raise failures.refused("the launcher is out of descriptors. Raise its `ulimit -Hn`.")
        return ends

    doing = "make the job's pipes"
    try:
        gate, opener = pipe()
        status, teller = pipe()
        ours, theirs = {}, {}
        for standard in streamed(start):
            reading, writing = pipe()
            ends = (writing, reading) if standard == 0 else (reading, writing)
            ours[standard], theirs[standard] = ends
            if uid != os.geteuid():
                os.fchown(reading, uid, gid)  # or the job couldn't open /dev/stdout
        for fd in (status, *ours.values()):
            os.set_blocking(fd, False)
        if start["script"] is not None:
            doing = "write the script to the spool"
            script = scripts.write(job, start["script"], uid, gid)
        plumbing = child.Plumbing(gate, teller, theirs, script)
        doing = "start a process"
        pid, enclosure = containment.fork()
        if pid == 0:
            child.run(start, plumbing, containment, enclosure)
        doing = "write to the launcher's journal"
        record(pid, enclosure)
        os.write(opener, b"1")
        kept = [status, *ours.values()]
        return Spawned(pid, enclosure, status, ours, script)
    except OSError as error:
        raise failures.refused(f"can't {doing}: {error.strerror}") from None
    finally:
        for fd in opened:
            if fd not in kept:
                os.close(fd)
        if script and not kept:
            scripts.remove(script)
