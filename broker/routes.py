"""The broker's core: who is present, and on which connection."""

from dataclasses import dataclass

from mesh.protocol.messages import Peer
from mesh.transport import wire

FORGET_AFTER = 60.0


@dataclass(slots=True)
class Route:
    connection: bytes  # its secret routing id
    key: str
    peer: Peer
    version: int
    head: bytes  # stamped on all that it sends
    heard: float


class Routes:
    def __init__(self) -> None:
        self.by_connection: dict[bytes, Route] = {}
        self._by_name: dict[bytes, Route] = {}

    def __len__(self) -> int:
        return len(self._by_name)

    def join(
        self, connection: bytes, key: str, peer: Peer, version: int, now: float
    ) -> list[Route]:
        """Add a connection, and return those to tell of it."""
        route = Route(connection, key, peer, version, wire.head_from(peer, version), now)
        self.by_connection[connection] = route
        self.hear(route, now)
        return list(self._by_name.values()) if peer.role == "controller" else [route]

    def hear(self, route: Route, now: float) -> None:
        """A name is reached on the connection that it last spoke from."""
        route.heard = now
        self._by_name[route.peer.name.encode()] = route

    def find(self, name: bytes) -> Route | None:
        return self._by_name.get(name)

    def forget(self, route: Route) -> None:
        self.by_connection.pop(route.connection, None)
        if self._by_name.get(name := route.peer.name.encode()) is route:
            del self._by_name[name]

    def forget_silent(self, now: float) -> None:
        for route in [r for r in self.by_connection.values() if now - r.heard > FORGET_AFTER]:
            self.forget(route)
