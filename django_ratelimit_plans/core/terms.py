"""A quota's terms, which go into the bill, and its balance, which comes out of it."""

from hashlib import blake2b
from typing import NamedTuple


class Terms(NamedTuple):
    """All that the bill needs to know of a quota, as a request saw it."""

    period_start: int
    period_end: int
    amount: int
    is_soft: bool
    grants: int  # how many grants of credits the customer had had on it
    # The quota did not apply to this use, though it may to the customer's other use. An allow rule lifted it,
    # or the terms could not be read and have been edited since.
    is_lifted: bool = False

    @property
    def id(self) -> int:
        """Tells a counter whether its ceiling was worked out for these terms. It is never 0."""
        return int.from_bytes(blake2b(repr(tuple(self)).encode(), digest_size=5).digest()) + 1


class Balance(NamedTuple):
    """Where a counter stands in its present cycle."""

    amount: int
    used: int
    drawn: int  # from the amount, or from a larger one before a downgrade
    credits: int  # left
    credits_spent: int
    overage: int
    owed: int

    @property
    def left(self) -> int:
        return max(self.amount - self.drawn, 0)

    @property
    def allowance(self) -> int:
        """What there is to run out of: the amount, and the credits that there have been in the cycle."""
        return self.amount + self.credits_spent + self.credits

    @property
    def ceiling(self) -> int:
        """The most that a hard quota's counter may come to. Use does not move it."""
        return max(self.used - self.owed + self.left + self.credits, 0)
