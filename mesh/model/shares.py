"""The tree of accounts and users, and what each has used."""

from collections.abc import Iterable

from mesh.model.record import Value

ROOT = "root"
HALF_LIFE = 7 * 86400


class Account(Value, frozen=True):
    """`ROOT` always exists and has no record."""

    name: str
    parent: str = ROOT
    shares: int = 1


class Member(Value, frozen=True):
    """A user within an account: a leaf of the tree. A first job makes one under `ROOT`."""

    user: str
    account: str = ROOT
    shares: int = 1
    default: bool = False  # takes the user's jobs that name no account
    usage: float = 0.0  # CPU seconds of ended attempts, decayed up to `at`
    at: float = 0.0


def default_account(own: Iterable[Member]) -> str:
    """Of one user's: the one so marked, or else the first by name, with the root last."""
    first = min(own, key=lambda m: (not m.default, m.account == ROOT, m.account), default=None)
    return first.account if first else ROOT
