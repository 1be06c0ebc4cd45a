"""Checks, and sending them to the store."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import copy

from .. import stores
from ..core import clock
from ..core.decision import Decision, decision_from
from ..core.errors import StoreError
from ..core.operations import (
    CHARGING_ACTIONS,
    CONSUME,
    LEAKY_BUCKET,
    QUOTA,
    TOKEN_BUCKET,
    CounterResult,
    Operation,
    amount_charged,
    counter_key,
)
from ..core.text import digest
from ..identity.caller import Caller, is_key_of
from ..metering.events import Quota
from ..metering.tracking import goes_ahead_uncounted, run_with_quotas
from ..policy.compiled import CompiledLimit


class Check:
    """One limit on one caller's counter: what to ask the store, and then what it said."""

    result = CounterResult(0, 0, 0)
    latest: CounterResult | None = None  # the counter after a later charge() or refund, for the headers
    charged = 0  # what this check took and has not given back
    from_fallback = False  # it was counted in the fallback, so it must be refunded there
    quota: Quota | None = None

    def __init__(self, limit: CompiledLimit, tag: str, caller: Caller | None = None) -> None:
        """`tag` is the hash of the key's value. The caller is needed only to file a quota's history."""
        rule = self.rule = limit.rule
        self.limit = limit
        self.operation = limit.operation
        self.key = counter_key(tag, limit.counter)
        if limit.operation.spec.algorithm == QUOTA:
            owner = caller.subject if caller and is_key_of(rule.per.text, caller.subject) else None
            former_key = rule.former_code_id and counter_key(tag, rule.counter_for(rule.former_code_id))
            self.quota = Quota(self.key, rule.name, rule.shadow, owner, former_key, rule.counter_name)

    def decision(self) -> Decision:
        return decision_from(self.rule.name, self.operation, self.result)

    def with_action(self, action: int, cost: int) -> "Check":
        """A check that does something else to the same counter."""
        return self._with(self.operation._replace(action=action, cost=cost))

    def refund(self) -> "Check":
        return self._with(self.operation.refund(self.result))

    def _with(self, operation: Operation) -> "Check":
        other = copy(self)
        other.operation, other.result, other.latest, other.charged = operation, Check.result, None, 0
        return other


def run_checks(checks: Sequence[Check], run: stores.Run = stores.run) -> bool:
    """Runs the checks in one call to the store and fills in their results. Returns whether they all pass."""
    operations, quotas = {}, {}
    for check in checks:
        operations[check.key] = check.operation
        if check.quota:
            quotas[check.key] = check.quota
    try:
        reply = run_with_quotas(quotas, operations, run) if quotas else run(operations, None)
    except StoreError:
        for check in checks:
            if check.quota and goes_ahead_uncounted(check.operation):  # then it may need a refund
                check.result = CounterResult(0, 0, 0, at=clock.now())
                check.charged = amount_charged(check.operation, check.result)
        raise
    admitted, results, from_fallback = reply
    for check, result in zip(checks, results):  # noqa: B905 (strict=True doubles the time of this loop)
        check.result, check.from_fallback = result, from_fallback
        if admitted and not result.wait and check.operation.action in CHARGING_ACTIONS:
            check.charged = check.operation.cost
    return admitted


def refusing_check(checks: Iterable[Check]) -> Check | None:
    """Of the enforced limits that have no room, the one that makes the caller wait longest."""
    worst, longest = None, 0
    for check in checks:
        if check.result.wait > longest and check.operation.action == CONSUME:
            worst, longest = check, check.result.wait
    return worst


def refund(checks: Sequence[Check]) -> list[Check]:
    """Gives back what the checks took, and returns the refunds that were made.

    If the store has failed since a charge, that charge stays until it expires, unless it is a quota's.
    """
    made = []
    while owed := [check for check in checks if check.charged]:
        # One call goes to one store, and can name each counter only once.
        from_fallback = owed[0].from_fallback
        batch = {check.key: check for check in owed if check.from_fallback == from_fallback}.values()
        refunds = [check.refund() for check in batch]
        for check in batch:
            check.charged = 0
        with suppress(StoreError):
            run_checks(refunds, stores.run_on_fallback if from_fallback else stores.run_without_fallback)
            made += refunds
    return made


def one_per_counter(checks: Iterable[Check]) -> list[Check]:
    """Two limits in code can come to one counter. It is charged once, and the stricter limit decides.

    Different buckets are the exception: this changes the key of the later one.
    """
    kept: dict[str, Check] = {}
    for check in checks:
        separate_buckets(check, kept.values())
        if check.key not in kept or check.operation.spec.is_stricter_than(kept[check.key].operation.spec):
            kept[check.key] = check
    return list(kept.values())


def separate_buckets(check: Check, earlier: Iterable[Check]) -> None:
    """Moves a bucket in code to a counter of its own, if it would share one with a different bucket.

    Windows can share a count. Buckets cannot: each refills at its own rate, and neither need be the stricter.
    """
    spec = check.operation.spec
    if spec.algorithm not in (TOKEN_BUCKET, LEAKY_BUCKET) or check.rule.is_stored:
        return
    if any(
        other.key == check.key and other.operation.spec != spec and not other.rule.is_stored
        for other in earlier
    ):
        check.key += digest(spec.amount, spec.capacity, size=3)
