"""Joins nodes' cores to the broker, each by a link of its own, and to their one launcher."""

import logging
import marshal
import os
import secrets
import time
from contextlib import closing
from typing import Any

import anyio
from prometheus_client import Gauge

from agents.common.framed import Framed
from agents.node import hardware, metrics
from agents.node.core import Command, NodeCore
from agents.node.launcher_link import LauncherLink
from mesh.daemon.metrics import DROPPED, TIMEOUTS
from mesh.daemon.process import Context
from mesh.model import hostlist
from mesh.protocol.launcher import Hello
from mesh.transport.crowd import Crowd
from mesh.transport.link import Link

log = logging.getLogger(__name__)

ATTEMPTS = Gauge("mesh_node_attempts", "Attempts that this agent's nodes know of.")

_PING = 1.0
_FIRST_BEATS_A_SECOND = 40  # from all of this process's nodes, until the controller sets the pace
_SILENT_PINGS = 3
_STREAM_BACKLOG = 8 << 20
_FAULT = "its launcher doesn't answer"


async def serve(context: Context, *, hosts: str) -> None:
    folder, name = context.folder, context.name
    links = {node: Link(folder, node) for node in hostlist.expand(hosts)}
    launcher = LauncherLink(f"{folder.spool}/{name}", f"{folder.logs}/{name}.launcher.log")
    while True:
        try:
            sock = await launcher.connect()
        except OSError as error:
            log.error("can't start the launcher", extra={"error": str(error)})
            await anyio.sleep(1)
            continue
        # Each connection to a launcher is a new session for every node.
        async with anyio.create_task_group() as tasks:
            connection = Framed(sock, tasks)
            host = _Host(context, links, connection)
            try:
                while frames := await connection.read():
                    for frame in frames:
                        message = marshal.loads(frame)
                        if message[0] == "hello":
                            host.greet(message[1])
                            tasks.start_soon(host.watch_launcher)
                            tasks.start_soon(host.serve_nodes)
                        else:
                            host.hear(message)
            except TimeoutError:
                TIMEOUTS["launcher"].inc()
            finally:
                connection.close()
                tasks.cancel_scope.cancel()
        log.warning("lost the launcher; looking for it again")
        await anyio.sleep(0.05)


class _Host:
    def __init__(self, context: Context, links: dict[str, Link], launcher: Framed) -> None:
        self._context = context
        self._joining = set(links)
        self._links = links
        self._crowd = Crowd(links)
        self._launcher = launcher
        self._cores: dict[str, NodeCore] = {}
        self._unanswered = 0

    def greet(self, hello: Hello) -> None:
        inventory = hardware.inventory(self._context.settings, hello["containment"])
        log.info("found the launcher", extra={"pid": hello["pid"], "jobs": len(hello["attempts"])})
        metrics.watch_launcher(hello["pid"])
        commands = os.fsencode(self._context.folder.bin)
        for node in self._links:
            self._cores[node] = NodeCore(node, secrets.randbits(62) + 1, inventory, commands)
        for key, route, end in hello["attempts"]:
            if core := self._cores.get(key[0]):
                core.adopt(key, route, end)
            else:
                # Its node has left the cluster, so nobody will ever ask about it.
                self._command([("forget", key) if end else ("stop", key, 0.0)])

    def hear(self, message: tuple[Any, ...]) -> None:
        if self._unanswered > _SILENT_PINGS:
            self._set_fault("")
        self._unanswered = 0
        if message[0] == "pong":
            return
        kind, key, *rest = message
        if (core := self._cores.get(key[0])) is None:
            return
        if kind == "started":
            core.started(key)
        elif kind == "ended":
            core.ended(key, *rest)
        elif kind == "stream":
            core.streamed(key, *rest)
        elif kind == "note":
            core.noted(key, *rest)
        self._crowd.wake(key[0])

    async def watch_launcher(self) -> None:
        """Counts pings, not seconds, so that this agent's own freeze isn't blamed on it."""
        while True:
            ATTEMPTS.set(sum(len(core.attempts) for core in self._cores.values()))
            if self._unanswered == _SILENT_PINGS:
                TIMEOUTS["launcher"].inc()
                log.error("the launcher doesn't answer")
                self._set_fault(_FAULT)
            if self._unanswered <= _SILENT_PINGS:
                self._unanswered += 1
                self._command([("ping",)])
            await anyio.sleep(_PING)

    async def serve_nodes(self) -> None:
        first_interval = len(self._links) / _FIRST_BEATS_A_SECOND
        for core in self._cores.values():
            core.interval = max(core.interval, first_interval)
        with closing(self._crowd) as crowd:
            while True:
                commands: list[Command] = []
                for node in await crowd.wait():
                    link, core = self._links[node], self._cores[node]
                    arrived = link.receive()
                    now = time.monotonic()
                    for sender, message in arrived:
                        core.receive(sender, message, now)
                    commands += core.commands
                    core.commands = []
                    link.send(core.turn(now))
                    link.pace = max(1.0, core.interval, first_interval)
                    crowd.served(node, now, core.pause(now))
                    if core.joined and node in self._joining:
                        self._joining.remove(node)
                        if not self._joining:
                            self._context.ready()
                if commands:
                    self._command(commands)

    def _set_fault(self, fault: str) -> None:
        for core in self._cores.values():
            core.fault = fault

    def _command(self, commands: list[Command]) -> None:
        if self._launcher.backlog > _STREAM_BACKLOG:
            # Both are resent anyway.
            kept = [command for command in commands if command[0] not in ("stream", "stop")]
            DROPPED["backlog"].inc(len(commands) - len(kept))
            commands = kept
        self._launcher.write(*(marshal.dumps(command, 4) for command in commands))
