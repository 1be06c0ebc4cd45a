"""CreditPool: what is left of each grant, as bill() goes through the lines."""

from bisect import insort
from collections.abc import Mapping
from typing import NamedTuple

from ..core.algorithms import MAX_VALUE

# Credits spent, by the grant's pk.
Spent = Mapping[int, int]
ANY_GRANT = 0  # in place of a pk, since version 0.2.0 did not say which grant it spent


class Grant(NamedTuple):
    pk: int
    at: int
    amount: int
    expires_at: int | None = None
    revoked_at: int | None = None

    @property
    def ends_at(self) -> int | None:
        """Only a grant that has not expired can be revoked."""
        return self.revoked_at or self.expires_at

    def has_ended(self, now: int) -> bool:
        return bool(self.revoked_at) or (self.expires_at is not None and self.expires_at <= now)


class CreditPool:
    def __init__(self, spent_before: Spent) -> None:
        self._spent_before = spent_before
        self._order: list[tuple[int, int]] = []  # the expiry and pk of each that can be spent, soonest first
        self._shortfall = 0
        self.unspent: dict[int, int] = {}  # by pk, of grants that have ended too
        self.left = 0
        self.take_from_any(spent_before.get(ANY_GRANT, 0))

    def add(self, grant: Grant) -> None:
        self._add(grant.pk, grant.amount - self._spent_before.get(grant.pk, 0), grant.expires_at)

    def end(self, grant: Grant) -> None:
        if (entry := (grant.expires_at or MAX_VALUE, grant.pk)) in self._order:
            self._order.remove(entry)
            self.left -= self.unspent[grant.pk]

    def take(self, wanted: int) -> dict[int, int]:
        """As much of it as there is, from the grants that expire soonest."""
        taken = {}
        while wanted and self._order:
            _, pk = self._order[0]
            taken[pk] = amount = min(wanted, self.unspent[pk])
            self.unspent[pk] -= amount
            self.left, wanted = self.left - amount, wanted - amount
            if not self.unspent[pk]:
                del self._order[0]
        return taken

    def take_from_any(self, amount: int) -> None:
        """For what version 0.2.0 has billed. It could overspend, and the next grant makes up for that."""
        owing, self._shortfall = self._shortfall + amount, 0
        if owing < 0:  # a refund
            self._add(ANY_GRANT, -owing, None)
        elif owing:
            self._shortfall = owing - sum(self.take(owing).values())

    def _add(self, pk: int, amount: int, expires_at: int | None) -> None:
        if amount > 0 and not self.unspent.get(pk):
            insort(self._order, (expires_at or MAX_VALUE, pk))
        self.unspent[pk] = self.unspent.get(pk, 0) + max(amount, 0)
        self.left += max(amount, 0)
        if self._shortfall:
            self.take_from_any(0)
