"""Comparing what two limits let a caller do, whichever of their fields differ."""

from fractions import Fraction
from typing import NamedTuple

from ...core.operations import CONCURRENCY, FIXED_WINDOW, QUOTA, SLIDING_LOG, SLIDING_WINDOW, LimitSpec
from ...limiter.rule import Rule

# Recorded traffic can tell what a lower amount would do under these. A bucket's level and the slots in use
# depend too much on what was admitted before.
PREDICTABLE = frozenset({SLIDING_WINDOW, SLIDING_LOG, FIXED_WINDOW, QUOTA})


class Allowance(NamedTuple):
    rule: Rule
    spec: LimitSpec  # the rule's own; an unlimited rule has no Allowance
    cost: int  # of its dearest request; 0 if a request takes nothing by itself

    @property
    def counts_successes(self) -> bool:
        return bool(self.cost) and 200 not in self.rule.refund_on

    @property
    def at_once(self) -> int:
        return self.spec.capacity + (self.rule.max_overage or 0)

    @property
    def locks_out(self) -> bool:
        rule, cost = self.rule, max(self.cost, 1)
        return rule.can_refuse and (self.at_once < cost if rule.soft else not self.spec.can_fit(cost))

    def may_refuse_more_than(self, other: "Allowance") -> bool:
        """False only if all the traffic that the other one passes would pass this too."""
        new, old = self.rule, other.rule
        if not (new.can_refuse and old.can_refuse):
            return new.can_refuse
        is_counted_alike = (
            (new.per.text == old.per.text or old.per.text == "global")
            and new.refund_on >= old.refund_on
            and new.per_seat >= old.per_seat
            and (self.spec.algorithm == CONCURRENCY) == (other.spec.algorithm == CONCURRENCY)
            and bool(self.cost) <= bool(other.cost)
        )
        return not is_counted_alike or any(a < b for a, b in zip(self._pace(), other._pace(), strict=True))

    def _pace(self) -> tuple[Fraction, Fraction]:
        """How many of its dearest requests may come at once, and how many in a millisecond over time."""
        spec, cost = self.spec, max(self.cost, 1)
        window = 1 if spec.algorithm == CONCURRENCY else spec.window
        return Fraction(self.at_once, cost), Fraction(
            spec.amount + (self.rule.max_overage or 0), cost * window
        )


def has_same_traffic(old: Rule, new: Rule) -> bool:
    """Whether the traffic that is on record for the one says what the other would refuse."""
    is_alike = old.traffic_fingerprint == new.traffic_fingerprint and old.soft == new.soft
    is_predictable = old.spec is not None and old.spec.algorithm in PREDICTABLE
    return is_alike and is_predictable and not old.per_seat and old.max_overage == new.max_overage
