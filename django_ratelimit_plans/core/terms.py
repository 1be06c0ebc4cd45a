"""A quota's terms, which go into the bill, and its balance, which comes out of it."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from .periods import BillingDay


class Terms(NamedTuple):
    """All that the bill needs to know of a quota, as a request saw it."""

    period_start: int
    period_end: int
    amount: int
    is_soft: bool
    grants: int  # how many grants of credits the customer had had on it
    # The quota did not apply to this use, though it may to the customer's other use. An allow rule lifted it,
    # or the terms could not be read and have changed since.
    is_lifted: bool = False
    ended_grants: int = 0  # of those grants, how many had expired or been revoked
    max_overage: int | None = None  # in one period of a soft quota
    is_monthly: bool = True  # or else daily or weekly; a shortened month may be as short as those
    is_anchored: bool = False  # the period follows a subscription's anchor

    @property
    @lru_cache(maxsize=1024)  # noqa: B019 (it keeps only so many tuples of numbers alive)
    def id(self) -> int:
        """Tells a counter whether its ceiling was worked out for these terms. It is never 0."""
        return int.from_bytes(blake2b(repr(tuple(self)).encode(), digest_size=5).digest()) + 1

    @property
    def never_refuses(self) -> bool:
        return self.is_soft and self.max_overage is None


class OwnTerms(NamedTuple):
    """What the customer brought to the terms. With it, a wrong limit's terms can be made the right one's."""

    seats: int = 1
    own_cap: int | None = None
    has_override: bool = False  # which has set the amount
    raised_to: int = 0  # by an override that only raises, whether or not the plan has more


class GrantCount(NamedTuple):
    """A request knows only this of a customer's credits on one quota."""

    made: int = 0
    ended: int = 0


class CustomerTerms(NamedTuple):
    """What a request binds to the limits of its plan. Grants and caps are by the key of a limit."""

    billing_day: BillingDay
    seats: int
    grants: Mapping[str, GrantCount]
    caps: Mapping[str, int]


NO_GRANTS = GrantCount()
NO_OWN_TERMS = OwnTerms()


class QuotaBalance(NamedTuple):
    """Where a counter stands in its present cycle."""

    amount: int
    used: int
    drawn: int  # from the amount, or from a larger one before a downgrade
    credits: int  # left
    credits_spent: int
    overage: int
    owed: int
    overdrawn: int  # of what is owed, the part that was used under the present terms
    overage_left: int  # under a cap; 0 if there is none

    @property
    def left(self) -> int:
        return max(self.amount - self.drawn, 0)

    @property
    def allowance(self) -> int:
        """What there is to run out of: the amount, and the credits that there have been in the cycle."""
        return self.amount + self.credits_spent + self.credits

    @property
    def ceiling(self) -> int:
        """The most that the counter of a hard or capped quota may come to. Use does not move it."""
        return max(self.used - self.overdrawn + self.left + self.credits + self.overage_left, 0)
