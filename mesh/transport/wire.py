"""Two frames: a head, then a msgpack list of messages that the broker never opens.

A head is the protocol's version in one byte, then the recipient's name on the way to the broker, or
the sender's role and name on the way from it. The version is the sender's both ways.
"""

from collections.abc import Iterable, Iterator

import msgspec

from mesh.protocol import MAX_MESSAGE_BYTES, VERSION, compatible
from mesh.protocol.messages import Message, Peer

VERSION_BYTE = bytes([VERSION])
_BATCH_BYTES = 1 << 20
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, OverflowError)

_encode = msgspec.msgpack.Encoder().encode
_all = msgspec.msgpack.Decoder(list[Message]).decode
_one = msgspec.msgpack.Decoder(Message).decode
_apart = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


def head_to(name: str) -> bytes:
    return VERSION_BYTE + name.encode()


def head_from(peer: Peer, version: int = VERSION) -> bytes:
    return bytes([version]) + f"{peer.role} {peer.name}".encode()


def sender(head: bytes) -> Peer | None:
    role, _, name = head[1:].decode(errors="replace").partition(" ")
    try:
        peer = msgspec.convert({"name": name, "role": role}, Peer)
    except msgspec.ValidationError:
        return None
    return peer if compatible(head[0], VERSION) else None


def body(message: Message) -> bytes:
    """For one that is known to be small."""
    return _encode([message])


def bodies(messages: Iterable[Message]) -> Iterator[bytes | None]:
    """Batches, in order. None stands for a message so large that it would drop the connection."""
    batch: list[msgspec.Raw] = []
    size = 0
    for message in messages:
        data = _encode(message)
        if len(data) > MAX_MESSAGE_BYTES - 16:
            yield None
            continue
        if batch and size + len(data) > _BATCH_BYTES:
            yield _encode(batch)
            batch, size = [], 0
        batch.append(msgspec.Raw(data))
        size += len(data)
    if batch:
        yield _encode(batch)


def messages(body: bytes) -> tuple[list[Message], int]:
    """The well-formed messages in a body, and how many others it held."""
    try:
        return _all(body), 0
    except UNREADABLE:
        pass
    try:
        parts = _apart(body)
    except UNREADABLE:
        return [], 1
    good: list[Message] = []
    for part in parts[:10_000]:
        try:
            good.append(_one(part))
        except UNREADABLE:
            continue
    return good, len(parts) - len(good)
