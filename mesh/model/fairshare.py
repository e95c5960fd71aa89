"""Fair share: decaying usage, set against shares in the tree of accounts and users."""

from collections import defaultdict
from collections.abc import Iterable
from math import exp, expm1, log

from msgspec.structs import replace

from mesh.model.hostlist import natural
from mesh.model.shares import HALF_LIFE, ROOT, Account, Member
from mesh.protocol.views import ShareView

_MEAN_LIFE = HALF_LIFE / log(2)


def decayed(usage: float, seconds: float) -> float:
    return usage * exp(-seconds / _MEAN_LIFE) if seconds > 0 else usage


def accrued(cpus: int, seconds: float) -> float:
    """The usage of a run at its end. It decays as it runs, so the end changes nobody's order."""
    return -cpus * _MEAN_LIFE * expm1(-seconds / _MEAN_LIFE) if seconds > 0 else 0.0


def charged(member: Member, cpus: int, start: float, end: float) -> Member:
    """The member, with a run's usage added."""
    at = max(member.at, end)
    usage = decayed(member.usage, at - member.at) + decayed(accrued(cpus, end - start), at - end)
    return replace(member, usage=usage, at=at)


def standing(
    parent: tuple[float, float] | None, shares: int, all_shares: int, used: float
) -> tuple[float, float]:
    """A row's normalised shares and effective usage, from its parent's (None under the root).

    `all_shares` are its own and its siblings', and `used` is its part of the root's usage.
    """
    ratio = shares / all_shares if all_shares else 0.0
    if parent is None:
        return ratio, used
    norm, effective = parent
    return norm * ratio, used + (effective - used) * ratio if all_shares else effective


def table(
    accounts: Iterable[Account],
    members: Iterable[Member],
    now: float,
    running: Iterable[tuple[str, str, int, float]] = (),
) -> list[ShareView]:
    """The tree, depth-first. `running` holds each running job's user, account, CPUs and start."""
    burning: dict[tuple[str, str], float] = defaultdict(float)
    for user, account, cpus, since in running:
        burning[user, account] += accrued(cpus, now - since)
    children: dict[str, list[ShareView]] = defaultdict(list)
    for member in sorted(members, key=lambda member: natural(member.user)):
        usage = decayed(member.usage, now - member.at) + burning[member.user, member.account]
        children[member.account].append(_row(member.account, member.user, member.shares, usage))
    for each in sorted(accounts, key=lambda account: natural(account.name)):
        if each.name != ROOT:
            children[each.parent].append(_row(each.name, "", each.shares, 0.0))

    root = _row(ROOT, "", None, 0.0)
    rows, stack = [], [root]
    while stack:
        rows.append(row := stack.pop())
        if not row["user"]:
            stack += reversed(children[row["account"]])
    branches = [(row, children[row["account"]]) for row in rows if not row["user"]]
    for row, below in reversed(branches):
        row["usage"] = sum((child["usage"] for child in below), 0.0)
    for row, below in branches:
        parent = None if row is root else (row["norm_shares"], row["effective_usage"])
        all_shares = sum(child["shares"] or 0 for child in below)
        for child in below:
            used = child["usage"] / root["usage"] if root["usage"] else 0.0
            norm, effective = standing(parent, child["shares"] or 0, all_shares, used)
            child["depth"] = row["depth"] + 1
            child["norm_shares"], child["effective_usage"] = norm, effective
            child["fair_share"] = 2 ** (-effective / norm) if norm else 0.0
    return rows


def _row(account: str, user: str, shares: int | None, usage: float) -> ShareView:
    """A row with the root's standing, which every other row's then replaces."""
    return {
        "account": account,
        "user": user,
        "default": False,
        "depth": 0,
        "shares": shares,
        "norm_shares": 1.0,
        "usage": usage,
        "effective_usage": 1.0,
        "fair_share": 0.5,
    }
