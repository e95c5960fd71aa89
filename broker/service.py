"""The broker's socket. A send never blocks, so a slow peer loses only its own messages."""

import logging
import time
from contextlib import suppress

import anyio
import zmq
from prometheus_client import Counter, Gauge

from broker.gate import Gate
from broker.routes import Route, Routes
from broker.targets import Targets
from mesh.daemon.metrics import DROPPED
from mesh.daemon.process import Context
from mesh.folder import Folder, replace_file
from mesh.protocol import BROKER
from mesh.protocol.messages import Joined, Message, Peer, Pong
from mesh.transport import keys, wire
from mesh.transport.sockets import MORE, NOW, Socket, new_socket, wait_readable

log = logging.getLogger(__name__)

PEERS = Gauge("mesh_broker_peers", "Agents that the broker can reach.")
ROUTED = Counter("mesh_broker_messages", "Batches of messages that the broker passed on.")

_OWN_HEAD = wire.head_from(Peer(BROKER, "broker"))
_OWN_NAME = BROKER.encode()


async def serve(context: Context) -> None:
    gate = Gate(context.folder)
    broker = Broker(_listen(context.folder), Targets(context.folder))
    context.ready()
    PEERS.set_function(lambda: len(broker.routes))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(gate.serve)
        tasks.start_soon(broker.serve)
        tasks.start_soon(broker.targets.keep_saved)
        while True:
            await anyio.sleep(10)
            broker.routes.forget_silent(time.monotonic())


def _listen(folder: Folder) -> Socket:
    socket = new_socket(zmq.ROUTER)
    socket.curve_secretkey = keys.load(folder, BROKER).secret.encode()
    socket.curve_server = True
    socket.zap_domain = b"jobmesh"
    socket.router_mandatory = True
    socket.router_handover = True
    socket.backlog = 4096
    # The last port, if it is free, so that peers reconnect without looking the address up.
    with suppress(OSError, zmq.ZMQError), open(folder.broker_address, encoding="utf-8") as file:
        socket.bind(file.read().strip())
        return socket
    socket.bind("tcp://127.0.0.1:*")
    replace_file(folder.broker_address, socket.get_string(zmq.LAST_ENDPOINT) + "\n")
    return socket


class Broker:
    def __init__(self, socket: Socket, targets: Targets) -> None:
        self._socket = socket
        self.targets = targets
        self.routes = Routes()

    async def serve(self) -> None:
        while True:
            await wait_readable(self._socket)
            now = time.monotonic()
            with suppress(zmq.Again):
                for _ in range(500):
                    self._route(now)

    def _route(self, now: float) -> None:
        connection = self._socket.recv(NOW)
        frames = [self._socket.recv(NOW, copy=False)]
        while frames[-1].more:
            frames[2:] = []  # a third frame makes it malformed, and no more are kept
            frames.append(self._socket.recv(NOW, copy=False))
        sender = self.routes.by_connection.get(connection) or self._join(connection, frames[0], now)
        head = frames[0].bytes
        if sender is None or len(frames) != 2 or not head:
            DROPPED["malformed"].inc()
        elif head[:1] != wire.VERSION_BYTE:
            DROPPED["version"].inc()
        else:
            self.routes.hear(sender, now)
            if head[1:] == _OWN_NAME:
                self.targets.hear(sender.peer, frames[1])
                self._tell(sender, Pong())
            elif recipient := self.routes.find(head[1:]):
                self._put(recipient, sender.head, frames[1])
            else:
                DROPPED["unreachable"].inc()

    def _join(self, connection: bytes, frame: zmq.Frame, now: float) -> Route | None:
        # The gate set the User-Id from the connection's key, so the peer has no say in it.
        peer = wire.sender(wire.VERSION_BYTE + str(frame.get("User-Id")).encode())
        if peer is None:
            return None
        log.info("joined", extra={"peer": peer.name, "role": peer.role})
        for route in self.routes.join(connection, peer, now):
            self._tell(route, Joined(peer))
        return self.routes.by_connection.get(connection)

    def _tell(self, route: Route, message: Message) -> None:
        for body in filter(None, wire.bodies([message])):
            self._put(route, _OWN_HEAD, body)

    def _put(self, route: Route, head: bytes, body: bytes | zmq.Frame) -> None:
        try:
            self._socket.send(route.connection, MORE)
            self._socket.send(head, MORE)
            self._socket.send(body, NOW, copy=False)
        except zmq.Again:
            DROPPED["backlog"].inc()
        except zmq.ZMQError:
            DROPPED["unreachable"].inc()
            self.routes.forget(route)
        else:
            ROUTED.inc()
