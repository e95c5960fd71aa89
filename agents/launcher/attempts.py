"""Every attempt that the launcher knows, from its start until it is told to forget it."""

import os
import time
from functools import partial

from agents.launcher import outcomes, recovery
from agents.launcher.attempt import Attempt
from agents.launcher.containment import Containment, Members
from agents.launcher.failures import LaunchError, refused
from agents.launcher.journal import Journal
from agents.launcher.launch import Launch
from agents.launcher.link import Link
from agents.launcher.log import log
from agents.launcher.loop import Loop
from agents.launcher.recovery import Census, Entry
from agents.launcher.scripts import Scripts
from agents.launcher.spawn import Spawn
from agents.launcher.streams import Streams
from mesh.protocol.launcher import End, Key, Route, Start
from mesh.protocol.window import NEVER


class _Live:
    """An attempt that isn't reported yet, with all that it holds."""

    def __init__(self, attempt: Attempt, entry: Entry, attempts: "Attempts") -> None:
        self.attempt = attempt
        self.entry = entry
        self.launch: Launch | None = None
        self.streams: Streams | None = None
        self.script = b""
        self.time_is_up = partial(attempts.stop, attempt.key, "time_limit")


class Attempts:
    def __init__(
        self,
        loop: Loop,
        link: Link,
        journal: Journal,
        scripts: Scripts,
        containment: Containment,
        boot: str,
        patience: float,
    ) -> None:
        """`patience` is how long SIGKILL is tried before an attempt ends in spite of it."""
        self._loop, self._link, self._journal, self._scripts = loop, link, journal, scripts
        self._containment = containment
        self._patience = patience
        self._boot = boot
        self._census = Census()
        self._live: dict[Key, _Live] = {}
        self._ended: dict[Key, tuple[Route | None, End]] = {}
        self._by_pid: dict[int, _Live] = {}
        self._closing: dict[Key, _Live] = {}  # stopped or exited, with processes perhaps left
        self._abandoned: list[Members] = []  # of no attempt, but not yet empty
        self.shutting_down = False

    @property
    def idle(self) -> bool:
        return not self._live

    def listing(self) -> list[tuple[Key, Route | None, End | None]]:
        return [
            *((key, live.entry["route"], None) for key, live in self._live.items()),
            *((key, route, end) for key, (route, end) in self._ended.items()),
        ]

    def recover(self, key: Key, entry: Entry) -> None:
        end = recovery.end_of(entry, self._boot)
        if entry["gone"] or entry["boot"] != self._boot:
            self._ended[key] = (entry["route"], end)
            return
        attempt = Attempt(key, recovery.members_of(entry, self._census), None, entry["began"])
        attempt.exited(end, None, -NEVER)
        self._live[key] = _Live(attempt, entry, self)
        self._close(self._live[key])
        log("warning", "attempt_recovered", key=key, code=end["code"])

    def start(self, starts: dict[Key, Start]) -> None:
        spawns = []
        for key, start in starts.items():
            if key in self._live or key in self._ended:
                continue
            try:
                if self.shutting_down:
                    raise refused("the node is shutting down")
                spawns.append(Spawn(key, start, self._containment, self._scripts))
            except LaunchError as error:
                self._report(key, start["route"], outcomes.plain(error.code, error.reason))
        for spawn in spawns:
            spawn.fork()
        for spawn in spawns:
            try:
                entry = self._record(spawn)
            except LaunchError as error:
                spawn.discard()
                self._abandoned.append(spawn.enclosure)
                self._report(
                    spawn.key, spawn.start["route"], outcomes.plain(error.code, error.reason)
                )
            else:
                spawn.open_gate()
                self._follow(spawn, entry)

    def _record(self, spawn: Spawn) -> Entry:
        if spawn.failure:
            raise spawn.failure
        try:
            entry = recovery.entry_for(spawn.start, spawn.pid, spawn.enclosure.cgroup, self._boot)
            self._journal.require(spawn.key, entry)
        except OSError as error:
            raise refused(f"can't write to the launcher's journal: {error.strerror}") from None
        return entry

    def _follow(self, spawn: Spawn, entry: Entry) -> None:
        key, start = spawn.key, spawn.start
        attempt = Attempt(key, spawn.enclosure, spawn.pid, entry["began"])
        attempt.kill_wait, attempt.time_limit = spawn.kill_wait, spawn.time_limit
        live = self._live[key] = self._by_pid[spawn.pid] = _Live(attempt, entry, self)
        live.script = spawn.script
        live.launch = Launch(self._loop, spawn.status, start, partial(self._note, key))
        self._link.send(("started", key))
        if start["route"]:
            live.streams = Streams(self._loop, self._link, key, spawn.pipes)
            live.launch.on_exec(live.streams.input.open)
        if attempt.time_limit:
            self._loop.call_by(attempt.began + attempt.time_limit, live.time_is_up)

    def stop(self, key: Key, code: str, grace: float | None = None) -> None:
        if not (live := self._live.get(key)):
            return
        self.reap()  # one that has already exited keeps its own outcome
        if not live.entry["gone"]:
            grace = live.attempt.kill_wait if grace is None else grace
            live.attempt.stop(code, grace, time.monotonic())
            self._close(live)
        if live.streams:
            live.streams.hurry()

    def shut_down(self) -> None:
        self.shutting_down = True
        for key in list(self._live):
            self.stop(key, "shutdown")

    def forget(self, key: Key) -> None:
        if self._ended.pop(key, None):
            self._journal.put(key, None)

    def stream(self, key: Key, fd: int, kind: str, offset: int, data: bytes) -> None:
        if (live := self._live.get(key)) and live.streams:
            live.streams.hear(fd, kind, offset, data)

    def reap(self) -> None:
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            self._containment.reaped(pid, usage.ru_utime + usage.ru_stime)
            if (live := self._by_pid.pop(pid, None)) and live.launch:
                live.attempt.exited(live.launch.outcome(status), usage, time.monotonic())
                self._close(live)
            elif self._closing:
                self._loop.call_by(0.0, self._tend)

    def sweep(self) -> None:
        """Try again to be rid of processes that outlived their attempts."""
        if self._abandoned:
            self.reap()
            self._survey()
            for members in self._abandoned:
                members.kill()
            self._abandoned = [each for each in self._abandoned if not each.release()]

    def _note(self, key: Key, text: str) -> None:
        self._link.send(("note", key, text))

    def _close(self, live: _Live) -> None:
        self._closing[live.attempt.key] = live
        self._loop.call_by(0.0, self._tend)

    def _survey(self) -> None:
        self._census.expire()
        self._containment.survey()

    def _tend(self) -> None:
        self._survey()
        now = time.monotonic()
        for live in list(self._closing.values()):
            result = live.attempt.tend(now, self._patience)
            if isinstance(result, dict):
                self._gone(live, result)
                continue
            self._loop.call_by(result, self._tend)
            if live.attempt.outcome and not live.entry["end"]:
                # Should we die before the leftovers do, the outcome still stands.
                live.entry["end"] = live.attempt.end()
                live.entry["identities"] += live.attempt.members.identities()
                self._journal.put(live.attempt.key, live.entry)

    def _gone(self, live: _Live, end: End) -> None:
        attempt = live.attempt
        del self._closing[attempt.key]
        if end["survivors"]:
            log("error", "processes_survived", key=attempt.key, survivors=end["survivors"])
            self._abandoned.append(attempt.members)
        if attempt.pid:
            del self._by_pid[attempt.pid]
        live.entry["end"], live.entry["gone"] = end, True
        self._journal.put(attempt.key, live.entry)
        if live.launch:
            live.launch.close()
        if live.script:
            self._scripts.remove(live.script)
        report = partial(self._report, attempt.key, live.entry["route"], end)
        if live.streams:
            live.streams.finish(report)
        else:
            report()

    def _report(self, key: Key, route: Route | None, end: End) -> None:
        if live := self._live.pop(key, None):
            self._loop.cancel(live.time_is_up)
        if end["code"] == "refused":
            log("warning", "launch_refused", key=key, reason=end["reason"])
        self._ended[key] = (route, end)
        self._link.send(("ended", key, end))
