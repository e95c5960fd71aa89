"""An agent's connection to the broker. It never blocks: what can't be sent now is dropped."""

import logging
import time
from collections.abc import Iterable

import anyio
import zmq

from mesh.daemon import metrics
from mesh.errors import DeniedError
from mesh.folder import Folder
from mesh.protocol import BROKER
from mesh.protocol.messages import Joined, Letter, Message, Peer, Ping, Refused
from mesh.transport import keys, wire
from mesh.transport.sockets import MORE, NOW, Socket, new_dealer, readable, wait_readable, writable

log = logging.getLogger(__name__)

_RETRY = 0.05  # the first pause between tries to reach the broker
# These three are in paces.
_QUIET = 1.5  # silence after which the broker is pinged
_PING_AGAIN = 0.5
_PATIENCE = 4.0  # silence after which the connection is made anew
_ANNOUNCE = 60.0  # between repeats of where this process serves its metrics
_RECEIVE_BYTES = 16 << 20


class RefusedError(DeniedError):
    """The broker won't serve this agent, and has said why."""

    def __init__(self, refused: Refused) -> None:
        super().__init__(refused.message)
        self.removed = refused.code == "removed"


class Link:
    """One task calls `receive`, `send` and `wait` in turn. Others may call `wake`."""

    def __init__(self, folder: Folder, name: str) -> None:
        self.name = name
        # Seconds. It stretches with the heartbeat, or a crowd's pings would swamp a busy broker.
        self.pace = 1.0
        self._connected = False
        self._folder = folder
        self._key = keys.load(folder, name)
        self._socket: Socket | None = None
        self._senders: dict[bytes, Peer | None] = {}
        self._waiting: anyio.CancelScope | None = None
        self._woken = False
        self._heard = False  # since the last `wait`
        self._ping_at = 0.0
        self._retry = _RETRY
        self._patience = _PATIENCE
        self._renew_at = 0.0
        self._announce_at = 0.0

    def receive(self, limit: int = 500) -> list[tuple[Peer, Message]]:
        """What has arrived, up to `limit` batches."""
        arrived: list[tuple[Peer, Message]] = []
        size = 0
        while self._socket and limit and size < _RECEIVE_BYTES and readable(self._socket):
            limit -= 1
            self._heard = True
            # The broker sends two frames, always, and they arrive together.
            head, body = self._socket.recv(NOW), self._socket.recv(NOW)
            size += len(body)
            if head not in self._senders:
                self._senders[head] = wire.sender(head)
            if (sender := self._senders[head]) is None:
                metrics.DROPPED["version"].inc()
                continue
            messages, malformed = wire.messages(body)
            if malformed:
                metrics.DROPPED["malformed"].inc(malformed)
                log.warning("dropped a malformed message", extra={"sender": sender.name})
            if sender.role == "broker" and any(isinstance(each, Joined) for each in messages):
                self._announce_at = 0.0
            if sender.role == "broker" and messages and isinstance(messages[0], Refused):
                raise RefusedError(messages[0])
            arrived += [(sender, message) for message in messages]
        return arrived

    def send(self, letters: Iterable[Letter]) -> None:
        by_recipient: dict[str, list[Message]] = {}
        for recipient, message in letters:
            by_recipient.setdefault(recipient, []).append(message)
        for recipient, messages in by_recipient.items():
            for body in wire.bodies(messages):
                if body is None:
                    metrics.DROPPED["oversize"].inc()
                    log.error("dropped an oversize message", extra={"recipient": recipient})
                elif not self._put(wire.head_to(recipient), body) and recipient != BROKER:
                    metrics.DROPPED["unreachable"].inc()
                    self._connected = False

    def _put(self, head: bytes, body: bytes) -> bool:
        if self._socket is None:
            return False
        try:
            self._socket.send(head, MORE)
            self._socket.send(body, NOW)
        except zmq.Again:
            return False
        return True

    def wake(self) -> None:
        self._woken = True
        if self._waiting:
            self._waiting.cancel()

    async def wait(self, seconds: float) -> None:
        """Until a message comes, `wake` is called or the time is up; possibly sooner."""
        now = time.monotonic()
        seconds = min(seconds, self.tend(now) - now)
        if self._woken or seconds <= 0:
            await anyio.sleep(0)
        else:
            with anyio.move_on_after(seconds) as self._waiting:
                await (wait_readable(self._socket) if self._socket else anyio.sleep_forever())
        self._waiting, self._woken = None, False

    @property
    def socket(self) -> Socket | None:
        """It is replaced when the connection is made anew."""
        return self._socket

    def tend(self, now: float) -> float:
        """Keep the connection alive. Gives the time to call it again by, if nothing arrives."""
        # Connecting stirs the socket's descriptor, so there is no need to poll for it.
        was, self._connected = self._connected, bool(self._socket and writable(self._socket))
        if self._heard or (self._socket and readable(self._socket)):
            self._heard, self._retry, self._patience = False, _RETRY, _PATIENCE
            self._ping_at, self._renew_at = now + _QUIET * self.pace, now + _PATIENCE * self.pace
            if now >= self._announce_at:
                self._announce_at = now + _ANNOUNCE
                self.send([(BROKER, Ping(metrics.endpoint()))])
        elif now >= self._ping_at or (self._connected and not was):
            if now >= self._renew_at and (was or not self._connected):
                self._connect(now)
            self.send([(BROKER, Ping())])
            self._ping_at = now + (_PING_AGAIN * self.pace if self._socket else self._retry)
            self._retry = min(self._retry * 1.3, 0.5)
        return self._ping_at

    def _connect(self, now: float) -> None:
        """ZeroMQ reconnects by itself, but not if refused, half-open, or the broker has moved."""
        if self._socket:
            metrics.TIMEOUTS["broker"].inc()
            log.warning("the broker doesn't answer; reconnecting", extra={"link": self.name})
            # Longer each time, or a broker that is busy with handshakes would never finish one.
            self._patience = min(self._patience * 1.5, 15.0)
        self.close()
        try:
            with open(self._folder.broker_address, encoding="utf-8") as file:
                address = file.read().strip()
            self._socket = new_dealer(self._key, address)
            self._socket.connect(address)
        except (OSError, zmq.ZMQError) as error:
            log.debug("can't connect to the broker yet", extra={"error": str(error)})
            self.close()
            return
        self._retry, self._renew_at = _RETRY, now + self._patience * self.pace

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket, self._connected = None, False
