"""Limits in the form that a request uses, with everything that does not vary worked out beforehand."""

from dataclasses import dataclass
from urllib.parse import quote

from django.utils import timezone

from ..core.operations import (
    CONCURRENCY,
    CONSUME,
    CONSUME_SHADOW,
    LEAKY_BUCKET,
    PEEK,
    QUOTA,
    Operation,
)
from ..core.periods import periods_around
from .precedence import Selection, StoredLimits
from .rule import Rule

MAX_VIEW_DELAY = 5000  # a leaky bucket refuses a request that it would have to delay for longer


@dataclass(frozen=True, slots=True, eq=False)
class CompiledLimit:
    rule: Rule
    operation: Operation
    counter: str
    advertised: bool  # in the RateLimit headers
    policy: str  # its item in RateLimit-Policy, as draft 7 writes it
    named_policy: str  # the same, as draft 10 writes it
    may_refund: bool  # whether anything may have to be given back once the response is known


@dataclass(frozen=True, slots=True, eq=False)
class LimitSet:
    """All the limits of one Selection."""

    rules: tuple[Rule, ...] = ()  # including those that are unlimited
    limits: tuple[CompiledLimit, ...] = ()
    has_per_user: bool = False
    has_shared_counter: bool = False  # two limits in code may come to the same counter


def compile_limits(stored: StoredLimits, selection: Selection, now: int) -> LimitSet:
    """The result holds the quota periods around `now`, so it is good for that day."""
    rules = stored.choose(selection)
    limits = []
    for rule in rules:
        if rule.spec is None or (selection.preflight and rule.spec.algorithm == QUOTA):
            continue
        cost = _cost_of(rule, selection)
        is_free = cost == 0 and rule.counts == "cost"  # such a request passes even when nothing is left
        action = PEEK if is_free else CONSUME_SHADOW if rule.shadow else CONSUME
        limits.append(
            compile_limit(rule, action, cost, now, selection.quota_day, preflight=selection.preflight)
        )
    return LimitSet(
        tuple(rules),
        tuple(limits),
        has_per_user=any(rule.per.text == "user" for rule in rules),
        has_shared_counter=len({limit.counter for limit in limits}) < len(limits),
    )


def compile_limit(
    rule: Rule,
    action: int,
    cost: int,
    now: int,
    quota_day: int | None = None,
    *,
    preflight: bool = False,
    max_delay: int = MAX_VIEW_DELAY,
) -> CompiledLimit:
    spec = rule.spec
    assert spec is not None, "An unlimited rule has no counter."
    operation, window = Operation(spec, action, cost), spec.window
    if spec.algorithm == QUOTA:
        # A counter that several subjects share cannot follow the billing day of any one of them.
        day = quota_day if rule.per.needs_identity else None
        periods = periods_around(now, spec.window, timezone.get_default_timezone(), day)
        operation, window = operation._replace(periods=periods), periods.next - periods.current
    elif spec.algorithm == LEAKY_BUCKET:
        operation = operation._replace(max_delay=max_delay)
    is_concurrency, seconds = spec.algorithm == CONCURRENCY, f"w={window // 1000}"
    unit = 'qu="concurrent-requests"' if is_concurrency else seconds
    return CompiledLimit(
        rule,
        operation,
        counter=f"{rule.counter}p" if preflight else rule.counter,
        advertised=not (rule.shadow or rule.per.shared),
        policy=f"{spec.amount};{seconds}",
        named_policy=f'"{quote(rule.name)}";q={spec.amount};{unit}',
        may_refund=is_concurrency or bool(rule.refund_on),
    )


def _cost_of(rule: Rule, selection: Selection) -> int:
    if rule.counts != "cost":
        return 1 if rule.counts == "requests" else 0  # for charges, 0 asks only that something is left
    costs = dict(selection.in_code)
    if rule in costs:
        return costs[rule]
    # A stored limit or an override may have replaced a decorator's limit of the same name.
    replaced = [cost for other, cost in selection.in_code if other.name == rule.name and not other.code_id]
    if replaced and (rule.pk is None or replaced[0] == 0):
        return replaced[0]
    return selection.cost
