"""StoreCall: one call to the store, and its answer."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from .. import stores
from ..core.operations import CHARGING_ACTIONS, CONSUME, CounterResult
from . import seams
from .check import Check
from .compiled import limit_set_of


class StoreCall:
    admitted = from_fallback = False
    latest: Sequence[CounterResult] = ()  # the checks' results after any later charge() or refund

    def __init__(self, checks: Sequence[Check]) -> None:
        self.checks = checks
        self.operations = {check.store_key: check.operation for check in checks}
        self.limit_set = limit_set_of(tuple([check.limit for check in checks]))

    def send(self, run: stores.Run = stores.run) -> bool:
        """Fills in the results, and returns whether all have room. Raises StoreError if `run` does."""
        reply = seams.run_with_quotas(self, run) if self.limit_set.has_quota else run(self.operations, None)
        self.admitted, self.latest, self.from_fallback = reply
        for check, result in zip(self.checks, self.latest, strict=False):
            check.result, check.from_fallback = result, self.from_fallback
            if self.admitted and not result.wait and check.operation.action in CHARGING_ACTIONS:
                check.charged = check.operation.cost
        return self.admitted

    def joined(self, later: "StoreCall") -> "StoreCall":
        """Two calls of one request, which have both been answered, as if they had been one."""
        both = StoreCall([*self.checks, *later.checks])
        both.latest = [*self.latest, *later.latest]
        both.from_fallback = self.from_fallback or later.from_fallback
        return both

    def without(self, checks: Sequence[Check]) -> "StoreCall":
        kept = {
            check: last for check, last in zip(self.checks, self.latest, strict=True) if check not in checks
        }
        rest = StoreCall(list(kept))
        rest.latest, rest.from_fallback = list(kept.values()), self.from_fallback
        return rest


def run_checks(checks: Sequence[Check], run: stores.Run = stores.run) -> bool:
    """Runs the checks in one call to the store and fills in their results. Returns whether they all pass."""
    return StoreCall(checks).send(run)


def refusing_check(checks: Iterable[Check]) -> Check | None:
    """Of the enforced limits that have no room, the one that the caller is told of."""
    refusing = [check for check in checks if check.result.wait and check.operation.action == CONSUME]
    # Most refusals come from one limit, and then a flood need not pay for ranking it.
    return refusing[0] if len(refusing) == 1 else max(refusing, key=attrgetter("refusal_rank"), default=None)
