"""Serving one call. A change is made at most once for its key; a repeat gets the same answer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from agents.controller.core import (
    accounts,
    cancel,
    changing,
    checks,
    hold,
    nodes,
    queries,
    queues,
    rerun,
    reservations,
    submit,
    targets,
    update,
    views,
    why,
)
from agents.controller.core.state import State, digest, encode
from agents.controller.core.stored import Receipt
from mesh.errors import InvalidError, UnavailableError
from mesh.model.text import printable, quoted
from mesh.protocol.messages import Call, Caller
from mesh.protocol.requests import VERBS

_KEEP_RECEIPTS = 3600.0  # past the call's expiry
# These may differ between two tries from one shell, and don't make it another request.
_INCIDENTAL = {"environment", "rlimits", "umask", "utc_offset", "channel", "begin"}
_DECODERS: dict[str, msgspec.msgpack.Decoder[Any]] = {
    verb: msgspec.msgpack.Decoder(shape) for verb, (_, shape) in VERBS.items()
}
_encode_sorted = msgspec.msgpack.Encoder(order="sorted").encode


def _shutdown(state: State, caller: Caller, _: object) -> object:
    checks.operator(state, caller, "stop the cluster")
    cancel.shut_down(state, caller)
    return queries.status(state)


_HANDLERS: dict[str, Callable[[State, Caller, Any], object]] = {
    "cancel": partial(changing.apply, action=cancel.cancel),
    "hold": partial(changing.apply, action=hold.hold),
    "release": partial(changing.apply, action=hold.release),
    "rerun": rerun.rerun,
    "update": lambda s, caller, ask: views.summary(
        s, targets.all_of(update.update(s, caller, ask))
    ),
    "change_nodes": nodes.change,
    "change_queue": queues.change,
    "change_account": accounts.change,
    "change_reservation": reservations.change,
    "shutdown": _shutdown,
    "job": lambda s, _, ask: views.summary(s, targets.resolve(s, ask["id"])),
    "show": lambda s, caller, ask: views.detail(s, caller, targets.resolve(s, ask["id"])),
    "why": lambda s, _, ask: why.why(s, targets.resolve(s, ask["id"]), ask.get("utc_offset", 0)),
    "history": lambda s, _, ask: queries.history(s, ask),
    "jobs": lambda s, _, ask: queries.jobs(s, ask),
    "trace": lambda s, _, ask: queries.trace(s, ask),
    "status": lambda s, *_: queries.status(s),
    "queues": lambda s, *_: queues.listing(s),
    "reservations": lambda s, *_: reservations.listing(s),
    "nodes": lambda s, *_: nodes.listing(s),
    "shares": lambda s, *_: accounts.listing(s),
}


def request(state: State, call: Call) -> Any:
    try:
        return _DECODERS[call.verb].decode(call.body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, OverflowError) as error:
        state.counted["dropped", "malformed"] += 1
        raise InvalidError(f"the request is malformed: {printable(str(error)[:200])}.") from None


def read(state: State, front: str, call: Call, ask: Any) -> object:
    if call.verb == "dry_run":
        return why.dry_run(state, call.caller, front, ask)
    return _HANDLERS[call.verb](state, call.caller, ask)


def write(state: State, front: str, call: Call, ask: Any) -> bytes:
    if not checks.text("the key", call.key):
        raise InvalidError("a change needs a key that isn't empty.")
    submitting = call.verb == "submit"
    essence = {k: v for k, v in ask.items() if not (submitting and k in _INCIDENTAL)}
    fingerprint = digest(_encode_sorted([call.verb, essence, "begin" in ask]))
    owner = call.caller.uid, call.key
    receipt = state.changes.receipts.get(owner) or state.archive.receipt(*owner)
    if receipt is None:
        if state.store_error:
            raise UnavailableError(f"{state.store_error}. Nothing was changed; try again later.")
        if submitting:
            receipt = Receipt(fingerprint, submit.submit(state, call.caller, front, ask).id)
        else:
            answer = encode(_HANDLERS[call.verb](state, call.caller, ask))
            receipt = Receipt(fingerprint, 0, answer, call.expires + _KEEP_RECEIPTS)
        state.changes.receipts[owner] = receipt
    elif receipt.digest != fingerprint:
        used = f"job {receipt.job}" if receipt.job else "an earlier change"
        raise InvalidError(
            f"the key {quoted(call.key)} belongs to {used}, whose request was different."
            " Use another key."
        )
    if job := receipt.job and state.find(receipt.job):
        return encode(views.summary(state, targets.all_of(job)))
    return receipt.answer
