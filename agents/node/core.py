"""One node's core: orders in, commands to the launcher and reports to the controller out.

The launcher holds the truth about attempts, so a core starts from its list and stores nothing. An
attempt is known until the controller says that its end is stored, and so never starts twice.
"""

from dataclasses import dataclass
from typing import Any, Literal

from mesh.model.jobs import Outcome
from mesh.protocol import CONTROLLER
from mesh.protocol.launcher import End, Route, Start
from mesh.protocol.messages import (
    AttemptReport,
    Inventory,
    Joined,
    Launch,
    Letter,
    Message,
    Orders,
    Peer,
    Report,
    Stream,
)

Command = tuple[Any, ...]  # see mesh.protocol.launcher
Which = tuple[int, int]  # job, attempt

_BLOB_BYTES = 16 << 20
_NEVER_STARTED = Outcome("cancelled", "stopped before it started")


@dataclass(slots=True)
class _Known:
    state: Literal["starting", "running", "ended"]
    route: Route | None
    outcome: Outcome | None = None
    survivors: str = ""


class NodeCore:
    def __init__(self, name: str, session: int, inventory: Inventory) -> None:
        self.name = name
        self.attempts: dict[Which, _Known] = {}
        self.commands: list[Command] = []
        self.fault = ""
        self.joined = False  # the controller has taken a full report
        self._session = session
        self._inventory = inventory
        self._cluster = ""
        self._newest = (0, 0)  # the epoch and serial of the newest orders
        self._interval = 0.25
        self._beat_at = float("-inf")
        self._sync = False
        self._news: list[AttemptReport] = []
        self._letters: list[Letter] = []
        self._blobs: dict[bytes, bytes] = {}  # the least recently used first
        self._blob_bytes = 0

    def adopt(self, which: Which, route: Route | None, end: End | None) -> None:
        """Take over an attempt that the launcher already had."""
        self.attempts[which] = _Known("running", route)
        if end:
            self.ended(which, end)

    def started(self, which: Which) -> None:
        if (known := self.attempts.get(which)) and known.state == "starting":
            known.state = "running"
            self._news.append(self._report(which))

    def noted(self, which: Which, note: str) -> None:
        self._news.append(AttemptReport(*which, "running", note=note))

    def ended(self, which: Which, end: End) -> None:
        if known := self.attempts.get(which):
            known.state, known.survivors = "ended", end["survivors"]
            known.outcome = Outcome(
                end["code"],
                end["reason"],
                end["exit_code"],
                end["signal"],
                end["elapsed"],
                end["cpu_time"],
                end["peak_mem"],
            )
            self._news.append(self._report(which))

    def streamed(
        self,
        which: Which,
        fd: int,
        kind: Literal["data", "end", "ack", "resend"],
        offset: int,
        data: bytes,
    ) -> None:
        if (known := self.attempts.get(which)) and known.route:
            host, channel, uid = known.route
            self._letters.append((host, Stream(channel, uid, *which, fd, kind, offset, data)))

    def receive(self, sender: Peer, message: Message, now: float) -> None:
        match message, sender.role:
            case Orders(), "controller":
                self._obey(message, now)
            case Stream(), "login" | "node":
                known = self.attempts.get((message.job, message.attempt))
                if known and known.route == (sender.name, message.channel, message.uid):
                    key = self.name, message.job, message.attempt
                    part = message.fd, message.kind, message.offset, message.data
                    self.commands.append(("stream", key, *part))
            case Joined(), "broker":
                self._beat_at = float("-inf")

    def turn(self, now: float) -> list[Letter]:
        heartbeat = self.pause(now) <= 0
        if heartbeat or self._sync or self._news:
            attempts, self._news = self._news, []
            # Ends are repeated with each heartbeat, until the controller has stored them.
            if heartbeat or self._sync:
                told = {(each.job, each.attempt, each.state) for each in attempts}
                attempts += [
                    self._report(which)
                    for which, known in self.attempts.items()
                    if (self._sync or known.outcome) and (*which, known.state) not in told
                ]
            inventory = self._inventory if self._sync else None
            report = Report(
                self._session, now, *self._newest, attempts, inventory, heartbeat, self.fault
            )
            self._letters.append((CONTROLLER, report))
            self._sync = False
            if heartbeat:
                self._beat_at = now
        letters, self._letters = self._letters, []
        return letters

    def pause(self, now: float) -> float:
        return self._beat_at + self._interval - now

    def _report(self, which: Which) -> AttemptReport:
        known = self.attempts[which]
        return AttemptReport(*which, known.state, known.outcome, survivors=known.survivors)

    def _obey(self, orders: Orders, now: float) -> None:
        if orders.session != self._session:
            return
        if orders.cluster != self._cluster and orders.sync:
            # A new store counts its epochs from 1, and will find our attempts stale.
            self._cluster, self._newest = orders.cluster, (0, 0)
        if orders.cluster != self._cluster or (orders.epoch, orders.serial) <= self._newest:
            return
        self._newest = orders.epoch, orders.serial
        self._interval = max(orders.interval, 0.05)
        self._sync |= orders.sync
        self.joined = not orders.sync
        for which in orders.forgets:
            if (known := self.attempts.get(which)) and known.state == "ended":
                del self.attempts[which]
                self.commands.append(("forget", (self.name, *which)))
        for launch in orders.launches:
            if (which := (launch.job, launch.attempt)) in self.attempts:
                self._news.append(self._report(which))
            elif now < orders.lease:
                self._launch(launch)
        for stop in orders.stops:
            if (known := self.attempts.get(which := (stop.job, stop.attempt))) is None:
                self._news.append(AttemptReport(*which, "ended", _NEVER_STARTED))
            elif known.state == "ended":
                self._news.append(self._report(which))
            else:
                self.commands.append(("stop", (self.name, *which), stop.grace))

    def _launch(self, launch: Launch) -> None:
        environment = self._blob(launch.environment, launch)
        script = self._blob(launch.script, launch) if launch.script else None
        if environment is None or (launch.script and script is None):
            self._news.append(AttemptReport(launch.job, launch.attempt, "missing"))
            return
        attached = launch.attachment
        route = (attached.host, attached.channel, launch.uid) if attached else None
        start = Start(
            user=launch.user,
            uid=launch.uid,
            gid=launch.gid,
            argv=launch.argv,
            script=script,
            cwd=launch.cwd,
            environment=environment,
            variables=launch.variables,
            input=launch.input,
            output=launch.output,
            error=launch.error,
            truncate=launch.truncate,
            umask=launch.umask,
            rlimits=launch.rlimits,
            time_limit=launch.time_limit,
            kill_wait=launch.kill_wait,
            cpus=launch.cpus,
            mem=launch.mem,
            route=route,
        )
        self.attempts[launch.job, launch.attempt] = _Known("starting", route)
        self.commands.append(("start", (self.name, launch.job, launch.attempt), start))

    def _blob(self, name: bytes, launch: Launch) -> bytes | None:
        data = self._blobs.pop(name, None)
        if data is None:
            if (data := launch.blobs.get(name)) is None:
                return None
            self._blob_bytes += len(data)
        while self._blobs and (self._blob_bytes > _BLOB_BYTES or len(self._blobs) >= 256):
            self._blob_bytes -= len(self._blobs.pop(next(iter(self._blobs))))
        self._blobs[name] = data
        return data
