"""Fair share kept up to date, so that a user's standing costs one walk up the tree."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

from mesh.model.fairshare import accrued, decayed, standing
from mesh.model.shares import ROOT, Account, Member


@dataclass(eq=False, slots=True)
class _Row:
    """An account or a member. Its usage counts running jobs, and all that is below it."""

    parent: "_Row | None"
    shares: int = 0
    shares_below: int = 0
    usage: float = 0.0
    at: float = -inf
    cpus: int = 0

    def used(self, now: float) -> float:
        if now > self.at:
            seconds, self.at = now - self.at, now
            self.usage = decayed(self.usage, seconds)
            if self.cpus:
                self.usage += accrued(self.cpus, seconds)
        return self.usage

    def add(self, usage: float, cpus: int, now: float) -> None:
        row: _Row | None = self
        while row:
            total = row.used(now) + usage
            # What is left after taking back all that was added is a rounding error.
            row.usage = total if total > -usage * 1e-9 else 0.0
            row.cpus += cpus
            row = row.parent

    def set_shares(self, shares: int) -> None:
        if self.parent:
            self.parent.shares_below += shares - self.shares
        self.shares = shares


class Ledger:
    def __init__(self) -> None:
        self._members: dict[tuple[str, str], Member] = {}
        self._rows: dict[tuple[str, str], _Row] = {}
        self._root = _Row(None)
        self._accounts = {ROOT: self._root}

    def set_accounts(self, accounts: Iterable[Account], now: float) -> None:
        self._root = _Row(None)
        self._accounts = {ROOT: self._root}
        below: dict[str, list[Account]] = {}
        for account in accounts:
            below.setdefault(account.parent, []).append(account)
        names = [ROOT]
        for name in names:
            for account in below.pop(name, ()):
                row = self._accounts[account.name] = _Row(self._accounts[name])
                row.set_shares(account.shares)
                names.append(account.name)
        rows, self._rows = self._rows, {}
        for (user, account_name), old in rows.items():
            row = self._row(user, account_name)
            row.set_shares(old.shares)
            row.add(old.used(now), old.cpus, now)

    def set_member(self, member: Member, removed: bool, now: float) -> None:
        key = member.user, member.account
        old = self._members.pop(key, None)
        change = -decayed(old.usage, now - old.at) if old else 0.0
        if not removed:
            self._members[key] = member
            change += decayed(member.usage, now - member.at)
        row = self._row(*key)
        row.set_shares(0 if removed else member.shares)
        row.add(change, 0, now)
        if removed and not row.cpus:
            del self._rows[key]

    def run(self, user: str, account: str, cpus: int, since: float, now: float) -> None:
        """Count a running job. Negative `cpus` take it out again, once the member is charged."""
        self._row(user, account).add(accrued(cpus, now - since), cpus, now)

    def excess(self, user: str, account: str, now: float) -> float:
        """Effective usage over normalised shares. Fair share is 2 to the minus this."""
        path = []
        row = self._row(user, account)
        while row.parent:
            path.append((row, row.parent.shares_below))
            row = row.parent
        total = row.used(now)
        found = None
        for row, all_shares in reversed(path):
            found = standing(found, row.shares, all_shares, row.used(now) / total if total else 0.0)
        return found[1] / found[0] if found and found[0] else inf

    def _row(self, user: str, account: str) -> _Row:
        row = self._rows.get((user, account))
        if row is None:
            row = self._rows[user, account] = _Row(self._accounts.get(account, self._root))
            row.set_shares(1)
        return row
