"""Calls waiting for their turn. Users take turns within a class, so none can starve another."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import NamedTuple

from mesh.protocol.messages import Call

CALLS_PER_USER = 10_000
BYTES_PER_USER = 64 << 20


class Turn(NamedTuple):
    front: str
    call: Call
    arrived: float


class Line:
    """The calls of one class."""

    def __init__(self) -> None:
        self._by_user: OrderedDict[int, deque[Turn]] = OrderedDict()
        self._bytes: dict[int, int] = {}
        self._waiting: set[tuple[str, int, int]] = set()

    def __bool__(self) -> bool:
        return bool(self._by_user)

    def add(self, turn: Turn) -> bool:
        """False if the user has too many waiting; the front will send it again."""
        uid, name = turn.call.caller.uid, (turn.front, turn.call.id, turn.call.epoch)
        if name in self._waiting:
            return True
        own = self._by_user.setdefault(uid, deque())
        if len(own) >= CALLS_PER_USER or self._bytes.get(uid, 0) > BYTES_PER_USER:
            return False
        own.append(turn)
        self._waiting.add(name)
        self._bytes[uid] = self._bytes.get(uid, 0) + len(turn.call.body)
        return True

    def take(self) -> Iterator[Turn]:
        """One from each user in turn, for as long as the caller goes on."""
        while self._by_user:
            uid, own = next(iter(self._by_user.items()))
            turn = own.popleft()
            self._waiting.remove((turn.front, turn.call.id, turn.call.epoch))
            self._bytes[uid] -= len(turn.call.body)
            if own:
                self._by_user.move_to_end(uid)
            else:
                del self._by_user[uid], self._bytes[uid]
            yield turn
