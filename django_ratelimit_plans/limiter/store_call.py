"""StoreCall: one call to the store, and its answer. refund() gives back what a call has charged."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from .. import stores
from ..core.errors import StoreError
from ..core.operations import CHARGING_ACTIONS, CONSUME, CounterResult, Operation
from . import hooks
from .check import Check
from .compiled import limit_set_of


class StoreCall:
    admitted = from_fallback = False
    latest: Sequence[CounterResult] = ()  # the checks' results after any later charge() or refund

    def __init__(self, checks: Sequence[Check]) -> None:
        self.checks, limits = checks, []
        self.operations: dict[str, Operation] = {}  # by the counter's key
        for check in checks:
            self.operations[check.store_key] = check.operation
            limits.append(check.limit)
        self.limit_set = limit_set_of(tuple(limits))

    @classmethod
    def answered(cls, checks: Sequence[Check]) -> "StoreCall":
        """A call that will not be sent, because its checks have their results already."""
        call = cls(checks)
        call.latest = [check.result for check in checks]
        return call

    def send(self, run: stores.Run = stores.run) -> bool:
        """Fills in the results, and returns whether all have room. Raises StoreError if `run` does."""
        reply = hooks.run_with_quotas(self, run) if self.limit_set.has_quota else run(self.operations, None)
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
    worst = None
    for check in checks:
        is_refusing = check.result.wait and check.operation.action == CONSUME
        if is_refusing and (worst is None or check.refusal_rank > worst.refusal_rank):
            worst = check
    return worst


def refund(checks: Sequence[Check], keep: int = 0) -> list[Check]:
    """Gives back what each check has charged, except for `keep` units. Returns the refunds that were made.

    If the store has failed since a charge, that charge stays until it expires, unless it is a quota's.
    """
    owed, made = [], []
    for check in checks:
        if (amount := check.charged - keep) > 0:
            check.charged = keep
            owed.append(check.refund(amount))
    while owed:
        # One call goes to one store, and can name each counter only once.
        run = store_of(owed[0])
        batch = list({each.key: each for each in owed if store_of(each) is run}.values())
        owed = [each for each in owed if each not in batch]
        with suppress(StoreError):
            run_checks(batch, run)
            made += batch
    return made


def store_of(check: Check) -> stores.Run:
    """A charge is refunded or settled where it was made: in the store, or in this worker's fallback."""
    return stores.run_on_fallback if check.from_fallback else stores.run_without_fallback
