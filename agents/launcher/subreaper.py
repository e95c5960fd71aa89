"""Containment without cgroups, by descent.

The launcher is a subreaper, and so is each attempt's first process. While that lives, all of the
attempt descends from it, whatever calls setsid or forks twice. Once it has died, the rest are
strays: children of the launcher, or their descendants. No stray can be missed, because the launcher
reaps nothing while it looks. Only whose it is may have to be guessed.

The price is that a first process inherits its job's orphans, as the first in a container does.
"""

import os
import signal
from contextlib import suppress
from functools import cache

from agents.launcher import kernel, processes
from agents.launcher.containment import Enclosure
from agents.launcher.processes import Identity, Process

_STOP_ROUNDS = 5


class Family:
    cgroup = ""

    def __init__(self, keeper: "Subreaper") -> None:
        self.cpu_time = 0.0
        self.first = 0
        self.members: list[Process] = []
        self.sessions: set[int] = set()
        self.terminated = False
        self._keeper = keeper

    def fork(self) -> int:
        if pid := os.fork():
            self.first = pid
            self.sessions.add(pid)
            self._keeper.led[pid] = self
        return pid

    def enter(self) -> None:
        kernel.become_subreaper()

    def nest(self) -> Enclosure:
        return Clan(self._keeper, self)

    def pids(self) -> list[int]:
        return [member.pid for member in self.members]

    def identities(self) -> list[Identity]:
        return [member.identity for member in self.members]

    def terminate(self) -> None:
        self.terminated = True
        # Stopped processes can't fork, so the list settles. Those that forked before they were
        # stopped did so since the survey, and so have children that it doesn't know.
        for _ in range(_STOP_ROUNDS):
            processes.send(self.pids(), signal.SIGSTOP)
            if not (born := self._keeper.born_to(self.members)):
                break
            self.members += born
        processes.send(self.pids(), signal.SIGTERM)
        # Children first, so that no parent sees one stopped.
        processes.send(reversed(self.pids()), signal.SIGCONT)

    def kill(self) -> None:
        # A whole group dies at once, which catches a chain of forks that outruns the survey.
        for member in self.members:
            with suppress(ProcessLookupError, PermissionError):
                if (group := os.getpgid(member.pid)) != os.getpgrp():
                    os.killpg(group, signal.SIGKILL)
        processes.send(self.pids(), signal.SIGKILL)

    def release(self) -> bool:
        if self.members or self._keeper.led.get(self.first) is self:
            return False
        self._keeper.forget(self)
        return True


class Clan:
    """A step: a family for each task."""

    cgroup = ""

    def __init__(self, keeper: "Subreaper", within: "Family | Clan") -> None:
        self.cpu_time = 0.0
        self._keeper, self._within = keeper, within
        self._families: list[Family] = []

    def fork(self) -> int:
        self._families.append(Family(self._keeper))
        return self._families[-1].fork()

    def enter(self) -> None:
        kernel.become_subreaper()

    def nest(self) -> Enclosure:
        return Clan(self._keeper, self)

    def pids(self) -> list[int]:
        return [pid for family in self._families for pid in family.pids()]

    def identities(self) -> list[Identity]:
        return [identity for family in self._families for identity in family.identities()]

    def terminate(self) -> None:
        for family in self._families:
            family.terminate()

    def kill(self) -> None:
        for family in self._families:
            family.kill()

    def release(self) -> bool:
        for family in [family for family in self._families if family.release()]:
            self._families.remove(family)
            self.cpu_time += family.cpu_time
            self._within.cpu_time += family.cpu_time
        return not self._families


class Subreaper:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self.led: dict[int, Family] = {}  # by first process, while that isn't reaped
        self._bereft: list[Family] = []  # the others, in the order of their loss
        self._lately_bereft: list[Family] = []  # since the last survey
        self._firsts: dict[int, Process] = {}  # as first read: they stay ours until reaped
        self._owners: dict[int, Family] = {}  # of the strays, by pid
        # As `processes.listing` gives them. A stranger never becomes a descendant of ours, so each
        # is read only once.
        self._strangers: dict[int, int] = {}
        self._listed: dict[int, int] = {}
        self._newcomers: dict[int, Process] = {}  # seen since the last survey

    def enclose(self, *, limited: bool) -> Enclosure:
        return Family(self)

    def reaped(self, pid: int, cpu_time: float) -> None:
        self._firsts.pop(pid, None)
        if family := self.led.pop(pid, None):
            self._bereft.append(family)
            self._lately_bereft.append(family)
        if family := family or self._owners.pop(pid, None):
            family.cpu_time += cpu_time

    def forget(self, family: Family) -> None:
        if family.first:
            self._bereft.remove(family)

    def survey(self) -> None:
        children = processes.by_parent(self._unknown())
        known = {m.identity: family for family in self._bereft for m in family.members}
        sessions = {session: family for family in self._bereft for session in family.sessions}
        for family in (*self.led.values(), *self._bereft):
            family.members = []
        self._owners = {}
        likeliest = cache(self._likeliest)
        for top in children.pop(self._pid, []):
            line = processes.with_descendants(top, children)
            owner = self.led.get(top.pid)
            if owner is None:
                owner = known.get(top.identity) or sessions.get(top.session)
                owner = owner or self.led.get(top.session) or likeliest()
                if owner is None:
                    # Its attempt has ended, or its first process is dying at this very moment.
                    if not self.led:
                        processes.send((member.pid for member in line), signal.SIGKILL)
                    continue
                self._owners.update((member.pid, owner) for member in line)
            owner.members += line
        for family in (*self.led.values(), *self._bereft):
            family.sessions = {family.first, *(member.session for member in family.members)}
        self._lately_bereft = []

    def _likeliest(self) -> Family | None:
        """Whose a stray is, if it was never seen and is in a session of its own.

        Most likely it was orphaned just now, and by an attempt that nobody was watching.
        """
        # A first process that has died, unreaped, has already passed its children to us.
        firsts = filter(None, map(processes.look_up, self.led))
        lately = self._lately_bereft + [self.led[first.pid] for first in firsts if first.dead]
        unwatched = [family for family in lately if not family.terminated]
        candidates = unwatched or lately or self._bereft
        return candidates[-1] if candidates else None

    def _unknown(self) -> list[Process]:
        """Every process but those known to be strangers, whose number it adds to."""
        self._listed = listed = processes.listing()
        self._newcomers = {}
        strangers = dict(self._strangers.items() & listed.items())
        found = []
        for pid in listed:
            if pid in strangers or pid == self._pid:
                continue
            if not (process := self._firsts.get(pid) or processes.look_up(pid)):
                continue
            if pid in self.led:
                self._firsts[pid] = process
            if process.parent == 0 or process.parent in strangers:
                strangers[pid] = listed[pid]
            else:
                found.append(process)
        self._strangers = strangers
        return found

    def born_to(self, members: list[Process]) -> list[Process]:
        """Children of these processes that the last survey came too early for."""
        for pid in processes.listing().keys() - self._listed.keys() - self._newcomers.keys():
            if process := processes.look_up(pid):
                self._newcomers[pid] = process
        pids = {member.pid for member in members}
        return [p for p in self._newcomers.values() if p.parent in pids and p.pid not in pids]
