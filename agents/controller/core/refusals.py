"""Changes that were refused. Once the caller is told no, a late copy must not succeed.

None of this is stored, since a copy can run only in the epoch that it names.
"""

from typing import NamedTuple

from agents.controller.core.turns import Turn
from mesh.protocol.messages import Answer

_MARGIN = 1.0  # two fronts give up on one request at slightly different times


class _Refusal(NamedTuple):
    answer: Answer
    at: float
    keep_until: float


class Refusals:
    def __init__(self) -> None:
        self._by_call: dict[tuple[str, int], _Refusal] = {}
        self._by_key: dict[tuple[int, str], _Refusal] = {}

    def add(self, turn: Turn, answer: Answer, now: float) -> None:
        call = turn.call
        # Another copy may state a later expiry, but none outlives the time that its front had left.
        until = max(call.expires, now + call.left) + _MARGIN
        self._by_call[turn.front, call.id] = _Refusal(answer, now, until)
        if earlier := self._by_key.get(owner := (call.caller.uid, call.key)):
            until = max(until, earlier.keep_until)
        self._by_key[owner] = _Refusal(answer, now, until)

    def answer_to(self, turn: Turn) -> Answer | None:
        refusal = self._by_call.get((turn.front, turn.call.id))
        return refusal.answer if refusal else None

    def overtaken(self, turn: Turn) -> bool:
        """It was sent before its key was refused, perhaps by a front that has since died."""
        call = turn.call
        refusal = self._by_key.get((call.caller.uid, call.key))
        return refusal is not None and call.expires - call.left < refusal.at

    def tick(self, now: float) -> None:
        self._by_call = {k: each for k, each in self._by_call.items() if each.keep_until > now}
        self._by_key = {k: each for k, each in self._by_key.items() if each.keep_until > now}
