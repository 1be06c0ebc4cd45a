"""Running checks, and giving back what they took."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from .. import stores
from ..core.errors import StoreError
from ..core.operations import CHARGING_ACTIONS, CONSUME, LEAKY_BUCKET, TOKEN_BUCKET, Reply
from ..core.text import digest
from .check import Check
from .observing import observe_change

# Makes a call to the store that has a quota in it. billing/setup.py sets it.
run_with_quotas: Callable[[Sequence[Check], stores.Run], Reply]


def run_checks(checks: Sequence[Check], run: stores.Run = stores.run) -> bool:
    """Runs the checks in one call to the store and fills in their results. Returns whether they all pass."""
    operations = {}
    for check in checks:
        if check.terms:
            admitted, results, from_fallback = run_with_quotas(checks, run)  # noqa: F821
            break
        operations[check.key] = check.operation
    else:
        admitted, results, from_fallback = run(operations, None)
    for check, result in zip(checks, results):  # noqa: B905 (strict=True doubles the time of this loop)
        check.result, check.from_fallback = result, from_fallback
        if admitted and not result.wait and check.operation.action in CHARGING_ACTIONS:
            check.charged = check.operation.cost
        if admitted and check.limit.traffic:
            observe_change(check, check.limit.traffic)
    return admitted


def refusing_check(checks: Iterable[Check]) -> Check | None:
    """Of the enforced limits that have no room, the one that the caller is told of."""
    worst = None
    for check in checks:
        is_refusing = check.result.wait and check.operation.action == CONSUME
        if is_refusing and (worst is None or check.refusal_rank > worst.refusal_rank):
            worst = check
    return worst


def refund(checks: Sequence[Check], keep: int = 0) -> list[Check]:
    """Gives back what each check took, but for `keep`. Returns the refunds that were made.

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
    return stores.run_on_fallback if check.from_fallback else stores.run_without_fallback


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
