"""Limits that come to one counter in one request. The counter is charged once, and each limit still holds."""

from collections.abc import Iterable, Sequence

from ..core.operations import LEAKY_BUCKET, TOKEN_BUCKET
from ..core.text import digest
from .check import Check
from .rule import Rule


def one_per_counter(checks: Iterable[Check]) -> list[Check]:
    """For limits that are decided together. The strictest on each counter is kept, at the highest cost."""
    kept: dict[str, Check] = {}
    for check in checks:
        _separate_buckets(check, kept.values())
        kept[check.key] = _merged(kept[check.key], check) if check.key in kept else check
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
    by_key, fresh = {each.key: each for each in earlier}, []
    for check in checks:
        if not (same := by_key.get(check.key)):
            fresh.append(check)
        elif not _covers(same, check):
            fresh.append(_at_least(check, same))
            replaced.append(same)
    return fresh, replaced


def _merged(one: Check, other: Check) -> Check:
    is_stricter = other.operation.spec.is_stricter_than(one.operation.spec)
    return _at_least(other, one) if is_stricter else _at_least(one, other)


def _at_least(check: Check, other: Check) -> Check:
    """The check, with the other's cost if that is higher."""
    _, action, cost, *_ = other.operation
    return check.with_action(action, cost) if cost > check.operation.cost else check


def _role(rule: Rule) -> tuple[str, bool]:
    """What a stored limit has in common with the one that applies in its place under another plan."""
    return rule.name, rule.shadow


def _covers(earlier: Check, later: Check) -> bool:
    spec, _, cost, *_ = later.operation
    is_as_strict = earlier.operation.cost >= cost and not spec.is_stricter_than(earlier.operation.spec)
    return is_as_strict and earlier.subject_id == later.subject_id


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
