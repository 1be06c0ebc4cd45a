"""Terms: all that the bill needs to know of a quota, as a request saw it."""

from hashlib import blake2b
from typing import NamedTuple


class Terms(NamedTuple):
    period_start: int
    period_end: int
    amount: int
    is_soft: bool
    grants: int  # how many grants of credits the customer had had on it
    is_lifted: bool = False  # by an allow rule, which may cover only some of their requests

    @property
    def id(self) -> int:
        """Tells a counter whether its ceiling was worked out for these terms. It is never 0."""
        return int.from_bytes(blake2b(repr(tuple(self)).encode(), digest_size=5).digest()) + 1
