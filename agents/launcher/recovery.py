"""Finding what a launcher that was killed has left, from its journal."""

import signal
import time
from typing import NotRequired, TypedDict

from agents.launcher import outcomes, processes
from agents.launcher.cgroups import Cgroup
from agents.launcher.containment import Members
from agents.launcher.processes import Identity, Process
from mesh.protocol.launcher import End, Hooks, Route, Start


class Entry(TypedDict):
    """An attempt in the journal."""

    route: Route | None
    boot: str
    began: float  # on that boot's monotonic clock
    end: End | None  # known once the first process has ended
    gone: bool  # no process is left
    cgroup: str
    # Without a cgroup: the first processes, others that were seen, and variables that all inherit.
    identities: list[Identity]
    firsts: NotRequired[int]  # how many of those are first processes; 1 if absent
    marks: list[bytes]
    # What is still to be done once it is gone.
    hooks: NotRequired[Hooks]
    tmpdir: NotRequired[bytes]


def entry_for(start: Start, pids: list[int], cgroup: str, boot: str) -> Entry:
    firsts = [] if cgroup else [first for pid in pids if (first := processes.look_up(pid))]
    return Entry(
        route=start["route"],
        boot=boot,
        began=time.monotonic(),
        end=None,
        gone=False,
        cgroup=cgroup,
        identities=[first.identity for first in firsts],
        firsts=len(firsts),
        marks=_marks_of(start) if firsts else [],
    )


def _marks_of(start: Start) -> list[bytes]:
    """Short variables of jobmesh's own, such as the job's id."""
    last = {entry.partition(b"=")[0]: entry for entry in start["variables"]}
    return [v for v in last.values() if v.startswith(b"MESH_") and b"=" in v and len(v) < 80]


def same_folder(boot: str, other: str) -> bool:
    """A boot, here, is the kernel's id for it and the inode of the launcher's folder."""
    return boot.split()[-1:] == other.split()[-1:]


def end_of(entry: Entry, boot: str) -> End:
    if entry["end"]:
        return entry["end"]
    if entry["boot"] != boot:
        return outcomes.plain("node_lost", "its node restarted while it ran")
    return outcomes.plain(
        "launcher_died", "its node's launcher died while it ran. Run it again with `mesh rerun`."
    )


class Census:
    """All processes, read at most once for however many attempts are being cleared away."""

    def __init__(self) -> None:
        self._all: list[Process] | None = None

    def expire(self) -> None:
        self._all = None

    def everyone(self) -> list[Process]:
        if self._all is None:
            self._all = [p for pid in processes.listing() if (p := processes.look_up(pid))]
        return self._all


class Orphans:
    """An attempt's processes that have neither a cgroup nor a launcher above them."""

    cgroup = ""
    cpu_time = 0.0

    def __init__(self, entry: Entry, census: Census) -> None:
        self._census = census
        self._firsts = dict(entry["identities"][: entry.get("firsts", 1)])
        self._known = set(entry["identities"])
        self._marks = set(entry["marks"])
        self._held = False

    def _members(self) -> list[Process]:
        everyone = self._census.everyone()
        children = processes.by_parent(everyone)
        found: dict[int, Process] = {}
        for top in everyone:
            if top.identity in self._known or self._of_its_session(top):
                found.update((p.pid, p) for p in processes.with_descendants(top, children))
        self._known.update(process.identity for process in found.values())
        return [process for process in found.values() if not process.dead]

    def _of_its_session(self, process: Process) -> bool:
        """A session's number can be recycled like a pid, so the number alone proves nothing."""
        started = self._firsts.get(process.session)
        if started is None or process.started < started or not self._marks:
            return False
        try:
            return self._marks <= set(processes.read(f"/proc/{process.pid}/environ").split(b"\0"))
        except OSError:
            return False

    def pids(self) -> list[int]:
        return [member.pid for member in self._members()]

    def identities(self) -> list[Identity]:
        return list(self._known)

    def terminate(self) -> None:
        self.kill()

    def kill(self) -> None:
        # The first process dies last, since orphans come to it and would otherwise be lost. Until
        # then it is stopped, and so starts no more.
        members = self._members()
        others = [member.pid for member in members if member.identity not in self._firsts.items()]
        first = [member.pid for member in members if member.identity in self._firsts.items()]
        processes.send(first, signal.SIGKILL if self._held and not others else signal.SIGSTOP)
        processes.send(others, signal.SIGKILL)
        self._held = True

    def release(self) -> bool:
        return not self._members()


def members_of(entry: Entry, census: Census) -> Members:
    return Cgroup(entry["cgroup"]) if entry["cgroup"] else Orphans(entry, census)
