"""Limits that come to one counter in one request. The counter is charged once, and each limit still holds."""

from collections.abc import Iterable, Sequence

from ..core.operations import LEAKY_BUCKET, TOKEN_BUCKET
from ..core.text import digest
from .check import Check
from .rule import Rule


def one_per_counter(checks: Iterable[Check]) -> list[Check]:
    """For limits that are decided together. The strictest on each counter is kept."""
    kept: dict[str, Check] = {}
    for check in checks:
        _separate_buckets(check, kept.values())
        if check.key not in kept or _asks_more(check, kept[check.key]):
            kept[check.key] = check
    return list(kept.values())


def still_to_decide(
    checks: Sequence[Check], rules: Iterable[Rule], earlier: Sequence[Check]
) -> tuple[list[Check], list[Check]]:
    """For a request's later step. Returns the checks to charge, and the earlier ones that those replace.

    An earlier charge stands, unless this step has found another caller, a higher cost or a stricter amount.
    `rules` are those of the step's LimitSet, which has the unlimited ones too.
    """
    for check in checks:
        _separate_buckets(check, earlier)
    keys = {check.key for check in checks}
    stored = {_role(rule) for rule in rules if rule.is_stored}
    replaced = [
        each
        for each in earlier
        if each.rule.is_stored and _role(each.rule) in stored and each.key not in keys
    ]
    by_key = {each.key: each for each in earlier}
    fresh = [
        check
        for check in checks
        if not (same := by_key.get(check.key))
        or _asks_more(check, same)
        # The subject differs where a longer quota of the same name has taken over the history.
        or check.subject_id != same.subject_id
    ]
    return fresh, replaced + [by_key[check.key] for check in fresh if check.key in by_key]


def _asks_more(check: Check, other: Check) -> bool:
    """Of two checks on one counter: whether it is stricter, or as strict and costs more."""
    spec, others = check.operation.spec, other.operation.spec
    is_costlier = check.operation.cost > other.operation.cost
    return spec.is_stricter_than(others) or (is_costlier and not others.is_stricter_than(spec))


def _role(rule: Rule) -> tuple[str, bool]:
    """What a stored limit has in common with the one that applies in its place under another plan."""
    return rule.name, rule.shadow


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
