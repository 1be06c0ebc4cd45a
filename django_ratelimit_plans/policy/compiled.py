"""Limits in the form that a request uses, with everything that does not vary worked out beforehand."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from urllib.parse import quote

from django.utils import timezone

from ..core.operations import (
    CONCURRENCY,
    CONSUME,
    CONSUME_SHADOW,
    LEAKY_BUCKET,
    PEEK,
    QUOTA,
    LedgerTotal,
    Operation,
    QuotaOptions,
)
from ..core.periods import FIRST_OF_MONTH, BillingDay, period_at
from ..core.terms import Terms
from ..core.traffic import TrafficKey
from .precedence import Selection, StoredLimits
from .rule import Rule

MAX_VIEW_DELAY = 5000  # a leaky bucket refuses a request that it would have to delay for longer
CUSTOMER_KEYS = ("subject", "user", "api_key", "ip")  # those that can give a subject a counter of its own


@dataclass(frozen=True, slots=True, eq=False)
class CompiledLimit:
    rule: Rule
    operation: Operation
    counter: str
    advertised: bool  # in the RateLimit headers
    window_seconds: int  # for a quota, the length of the current period
    traffic: TrafficKey | None = None  # where its requests are recorded, if they are
    terms: Terms | None = None  # of a quota
    longer_twins: tuple[str, ...] = ()  # the keys of the quotas of its name that have a longer window
    guess: "CompiledLimit | None" = None  # what this stands in for, while a customer's terms cannot be read


class LimitSet:
    """Limits that apply together. Its flags let a request skip the features that none of them uses."""

    def __init__(self, limits: Iterable[CompiledLimit], rules: Sequence[Rule] = ()) -> None:
        self.limits = tuple(limits)
        self.rules = rules  # the limits' rules, and those that are unlimited
        algorithms = {limit.operation.spec.algorithm for limit in self.limits}
        self.has_shared_counter = len({limit.counter for limit in self.limits}) < len(self.limits)
        self.has_shadow = any(limit.rule.shadow for limit in self.limits)
        self.records_traffic = any(limit.traffic for limit in self.limits)
        self.may_delay = LEAKY_BUCKET in algorithms
        self.may_refund = CONCURRENCY in algorithms or any(limit.rule.refund_on for limit in self.limits)
        # RateLimit-Policy. Draft 7's depends on which limit the RateLimit field describes.
        advertised = [limit for limit in self.limits if limit.advertised]
        self.draft_7_policy = {limit: _draft_7_policy(advertised, limit) for limit in advertised}
        self.draft_10_policy = ", ".join(map(_draft_10_policy, advertised))


def compile_limits(stored: StoredLimits, selection: Selection, now: int) -> LimitSet:
    """The result holds the quota periods of `now`, so it is good for that day."""
    rules = stored.choose(selection)
    limits = []
    for rule in (*rules, *stored.meters(selection, rules)):
        if rule.spec is None or (selection.preflight and rule.spec.algorithm == QUOTA):
            continue
        cost = _cost_of(rule, selection)
        is_free = cost == 0 and rule.counts == "cost"  # such a request passes even when nothing is left
        action = PEEK if is_free else CONSUME_SHADOW if rule.shadow else CONSUME
        grants = 0 if rule.shadow else dict(selection.grants).get(rule.name, 0)
        limit = compile_limit(
            rule, action, cost, now, selection.billing_day, grants, preflight=selection.preflight
        )
        if limit.terms and rule.source == "code":
            limit = replace(limit, longer_twins=_keys_of_longer_twins(rule, rule.spec.window, rules))
        if limit.terms and rule.is_meter and rule.name in selection.lifted_names:
            limit = replace(limit, terms=limit.terms._replace(is_lifted=True))
        # Editing the row would change nothing for a caller who has an override, or is only metered.
        if rule.pk and rule.source != "override" and not rule.is_meter and not is_free:
            key = TrafficKey(rule.pk, selection.plan or "", rule.traffic_id, rule.spec.capacity)
            limit = replace(limit, traffic=key)
        is_apart = rule.source == "everyone" and rule.name in selection.counted_apart
        limit = counted_apart(limit) if is_apart else limit
        if selection.knows_terms or not limit.terms or not (rule.is_replaceable or rule.follows_billing_day):
            limits.append(limit)
        elif not rule.shadow:
            limits.append(_without_terms(limit, now))
    return LimitSet(limits, rules)


def compile_limit(
    rule: Rule,
    action: int,
    cost: int,
    now: int,
    billing_day: BillingDay = FIRST_OF_MONTH,
    grants: int = 0,
    *,
    preflight: bool = False,
    max_delay: int = MAX_VIEW_DELAY,
) -> CompiledLimit:
    spec = rule.spec
    assert spec is not None, "An unlimited rule has no counter."
    operation, window, terms = Operation(spec, action, cost), spec.window, None
    if spec.algorithm == QUOTA:
        day = billing_day if rule.follows_billing_day else FIRST_OF_MONTH
        start, end = period_at(now, spec.window, timezone.get_default_timezone(), day)
        terms = Terms(start, end, spec.amount, rule.soft, grants)
        # Only a customer's named quota has credits or overage, and so a ceiling that is not its amount.
        is_billed = (
            rule.is_replaceable and rule.per.text in CUSTOMER_KEYS and not (rule.shadow or rule.is_meter)
        )
        options = QuotaOptions(start, end, rule.soft or rule.is_meter, terms.id if is_billed else 0)
        operation, window = operation._replace(quota=options), end - start
    elif spec.algorithm == LEAKY_BUCKET:
        operation = operation._replace(max_delay=max_delay)
    counter = f"{rule.counter}p" if preflight else rule.counter  # preflights have counters of their own
    is_callers_own = rule.can_refuse and not (rule.per.shared or rule.sheds_load)
    return CompiledLimit(rule, operation, counter, is_callers_own, window // 1000, terms=terms)


def counted_apart(limit: CompiledLimit) -> CompiledLimit:
    """For a limit for everyone where plans' limits are lifted, if a plan's fills its counter elsewhere."""
    return replace(limit, counter=f"{limit.counter}e")


def _keys_of_longer_twins(rule: Rule, window: int, rules: Iterable[Rule]) -> tuple[str, ...]:
    """Decorators may stack a daily and a monthly quota under one name. History must have their use once."""
    quotas = [other for other in rules if other.name == rule.name and other.algorithm == "quota"]
    return tuple(
        each.per.text for each in quotas if each.spec and each.spec.window > window and not each.shadow
    )


def _without_terms(guess: CompiledLimit, now: int) -> CompiledLimit:
    """It refuses nobody, and keeps off the real counter. The ledger fills in the terms as it writes."""
    _, _, window, _ = guess.operation.spec
    meter = compile_limit(guess.rule.as_meter(window), guess.operation.action, guess.operation.cost, now)
    options = meter.operation.quota._replace(ledger=LedgerTotal())
    operation = meter.operation._replace(quota=options)
    return replace(meter, operation=operation, counter=f"{guess.counter}?", guess=guess)


def _draft_7_policy(limits: Sequence[CompiledLimit], described: CompiledLimit) -> str:
    """The draft forbids two policies with one amount. Of those, the one that is described is kept.

    It has no way to write a concurrency cap, which would read as a rate.
    """
    rates = [limit for limit in (*limits, described) if limit.operation.spec.algorithm != CONCURRENCY]
    windows = {limit.operation.spec.amount: limit.window_seconds for limit in rates}
    return ", ".join(f"{amount};w={window}" for amount, window in windows.items())


def _draft_10_policy(limit: CompiledLimit) -> str:
    algorithm, amount, _, _ = limit.operation.spec
    unit = 'qu="concurrent-requests"' if algorithm == CONCURRENCY else f"w={limit.window_seconds}"
    return f'"{quote(limit.rule.name)}";q={amount};{unit}'


def _cost_of(rule: Rule, selection: Selection) -> int:
    if rule.counts != "cost":
        return 1 if rule.counts == "requests" else 0  # for charges, 0 asks only that something is left
    costs = dict(selection.in_code)
    if rule in costs:
        return costs[rule]
    # A stored limit or an override may have replaced a decorator's limit of the same name.
    replaced = [cost for other, cost in selection.in_code if other.name == rule.name and other.is_replaceable]
    if replaced and (not rule.is_stored or replaced[0] == 0):
        return replaced[0]
    return selection.cost
