"""Running checks, and giving back what they took."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from .. import stores
from ..core.errors import StoreError
from ..core.operations import (
    CONSUME,
    LEAKY_BUCKET,
    TOKEN_BUCKET,
)
from ..core.text import digest
from .check import Check
from .refunding import refund_in_parts
from .spending import is_spent_in_parts, run_in_parts
from .store_call import run_as_given


def run_checks(checks: Sequence[Check], run: stores.Run = stores.run) -> bool:
    """Runs the checks together, and fills in their results. Returns whether they all pass."""
    for check in checks:
        if check.quota and is_spent_in_parts(check):
            return run_in_parts(checks, run)
    return run_as_given(checks, run)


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
            if check.parts:
                made += refund_in_parts(check, amount, _store_of(check))
            else:
                owed.append(check.refund(amount))
    while owed:
        # One call goes to one store, and can name each counter only once.
        run = _store_of(owed[0])
        batch = list({each.key: each for each in owed if _store_of(each) is run}.values())
        owed = [each for each in owed if each not in batch]
        with suppress(StoreError):
            run_as_given(batch, run)
            made += batch
    return made


def _store_of(check: Check) -> stores.Run:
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
