"""Nodes."""

from typing import Literal

from mesh.model.record import Value

# What the controller hears from a node. Only one that is up, and not drained, gets new work.
Health = Literal[
    "joining",  # not yet heard since the controller started
    "up",
    "cleaning",  # back after being lost, and killing stale attempts
    "suspect",
    "lost",
]


class Drain(Value, frozen=True):
    """A node is never out of service without a reason, an author and a time."""

    reason: str
    author: str
    at: float


class Node(Value, frozen=True):
    name: str
    cpus: int
    mem: int
    gpus: tuple[str, ...] = ()  # each GPU's type, "" where unknown
    features: tuple[str, ...] = ()
    boot: str = ""  # the kernel's boot id, which tells a reboot from an agent's restart
    drain: Drain | None = None


class Expected(Value, frozen=True):
    """What a node that hasn't joined yet is to have when it does."""

    name: str
    features: tuple[str, ...] = ()
    drain: Drain | None = None
