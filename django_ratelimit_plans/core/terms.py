"""A quota's terms, which go into the bill, and its balance, which comes out of it."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

from .periods import BillingDay
from .rates import DAY, MONTH


class Terms(NamedTuple):
    """All that the bill needs to know of a quota, as a request saw it."""

    period_start: int
    period_end: int
    amount: int
    is_soft: bool
    grants: int  # how many grants of credits the customer had been given on the quota
    # The quota did not apply to this usage, though it may to the customer's other usage. Either an allow
    # rule lifted it, or the request had unknown terms that cannot be worked out with certainty.
    is_lifted: bool = False
    ended_grants: int = 0  # of those grants, how many had expired or been revoked
    max_overage: int | None = None  # in one period of a soft quota
    is_monthly: bool = True  # or else daily, weekly or yearly; a shortened period may have any length
    is_anchored: bool = False  # the period follows a subscription's anchor

    @property
    @lru_cache(maxsize=1024)  # noqa: B019 (it keeps only so many tuples of numbers alive)
    def id(self) -> int:
        """A hash of the terms, which is never 0.

        A counter keeps it, to tell whether its ceiling was worked out for these terms. A new field would
        change every id, so that each counter is loaded from the ledger once more. It would also need a column
        of the same name in UsageLine.
        """
        return int.from_bytes(blake2b(repr(tuple(self)).encode(), digest_size=5).digest()) + 1

    @property
    def is_long(self) -> bool:
        """Whether the period is longer than any month, so that its lines are too many to read each time."""
        return self.period_end - self.period_start > (MONTH + DAY) * 1000

    @property
    def never_refuses(self) -> bool:
        return self.is_soft and self.max_overage is None


class OwnTerms(NamedTuple):
    """The parts of the terms that came from the customer, and not from the plan's limit.

    A correction combines them with the right limit, to get the terms that the usage should have had.
    """

    seats: int = 1
    own_cap: int | None = None  # or NEVER_SOFT
    has_override: bool = False  # which has set the amount
    raised_to: int = 0  # by an override that only raises, whether or not the plan has more


class GrantCount(NamedTuple):
    """How many grants a customer has had on one quota. A request knows no more of their credits than this."""

    made: int = 0
    ended: int = 0


class CustomerTerms(NamedTuple):
    """What a request binds to the limits of its plan. Grants and caps are by the key of a limit."""

    billing_day: BillingDay
    seats: int
    grants: Mapping[str, GrantCount]
    caps: Mapping[str, int]
    is_in_trial: bool = False  # that of a subscription, and not one from set_plan()

    def cap_on(self, limit_key: str) -> int | None:
        return NEVER_SOFT if self.is_in_trial else self.caps.get(limit_key)


# The cap that makes a soft quota hard, so that a free trial is never invoiced. Usage lines store it as they
# do any cap, which is how a later correction knows of the trial.
NEVER_SOFT = -1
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
        """The most that the counter of a hard or capped quota may reach. Further usage does not move it."""
        return max(self.used - self.overdrawn + self.left + self.credits + self.overage_left, 0)


def grant_has_ended(grant: Any, now: int) -> bool:
    """Whether a grant of credits has expired or been revoked. It takes a CreditGrant or the bill's Grant.

    A revoked grant has ended whatever this worker's clock says. rules/policy.py counts by this rule in SQL.
    """
    return bool(grant.revoked_at) or (grant.expires_at is not None and grant.expires_at <= now)
