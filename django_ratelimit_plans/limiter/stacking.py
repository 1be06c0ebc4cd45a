"""Limits that come to one counter in one request. The counter is charged once, and each limit still holds."""

from collections.abc import Iterable, Sequence

from ..core.operations import LEAKY_BUCKET, PEEK, TOKEN_BUCKET
from ..core.text import digest
from .check import Check


def one_per_counter(checks: Iterable[Check]) -> list[Check]:
    """For limits that are decided together. The strictest on each counter is kept."""
    kept: dict[str, Check] = {}
    for check in checks:
        _separate_buckets(check, kept.values())
        if check.key not in kept or check.operation.spec.is_stricter_than(kept[check.key].operation.spec):
            kept[check.key] = check
    return list(kept.values())


def still_to_decide(checks: Iterable[Check], earlier: Sequence[Check]) -> list[Check]:
    """For a later call of a request, which leaves out what the earlier ones have charged."""
    left = []
    for check in checks:
        _separate_buckets(check, earlier)
        same = [each for each in earlier if _is_same_counter(each, check)]
        _, action, cost, *_ = check.operation
        spec, paid = check.operation.spec, sum(each.operation.cost for each in same)
        if not same:
            left.append(check)
        elif cost > paid:
            left.append(check.with_action(action, cost - paid))
        elif check.rule.source == "code" and spec.is_stricter_than(same[-1].operation.spec):
            # If the earlier charge has taken the counter past this limit, the store will refuse another.
            left.append(check if same[-1].used > spec.capacity else check.with_action(PEEK, 0))
    return left


def _is_same_counter(one: Check, other: Check) -> bool:
    """A stored limit is charged once, even if the view has logged somebody in since."""
    return one.key == other.key or (other.rule.is_stored and one.limit.counter == other.limit.counter)


def _separate_buckets(check: Check, earlier: Iterable[Check]) -> None:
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
        check.key = check.store_key = check.key + digest(spec.amount, spec.capacity, size=3)
