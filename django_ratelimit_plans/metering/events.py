"""What the limiter tells metering."""

from typing import NamedTuple

from ..core.operations import REFUND, CounterResult, Operation, amount_charged
from ..core.subjects import Subject


class Quota(NamedTuple):
    """One quota counter."""

    key: str
    name: str
    shadow: bool
    owner: Subject | None  # None if the limit counts by something other than a subject
    former_key: str = ""  # its key in version 0.1.0, if that was another


class QuotaEvent(NamedTuple):
    """An operation that the store has run on a quota counter."""

    quota: Quota
    operation: Operation
    result: CounterResult

    @property
    def amount(self) -> int:
        """What it added to the counter. A refund is negative."""
        if self.operation.action == REFUND:
            return -self.operation.cost
        return amount_charged(self.operation, self.result)
