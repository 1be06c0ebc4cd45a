"""Limits in the form that a request uses, with everything that does not vary worked out beforehand."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from urllib.parse import quote

from django.utils import timezone
from django.utils.functional import cached_property

from ..core.keys import CUSTOMER_KEYS
from ..core.operations import CONCURRENCY, LEAKY_BUCKET, QUOTA, Operation, QuotaOptions, counter_in_period
from ..core.periods import Period, period_at
from ..core.rates import MONTH
from ..core.terms import NO_GRANTS, NO_OWN_TERMS, CustomerTerms, GrantCount, OwnTerms, Terms
from .rule import Rule

MAX_VIEW_DELAY = 5000  # a leaky bucket refuses a request that it would have to delay for longer


@dataclass(slots=True, eq=False)
class CompiledLimit:
    """A rule with its cost and period, for all the callers on one plan.

    Requests share it, so it is never changed. bind() gives a copy with one customer's own terms.
    """

    rule: Rule
    operation: Operation
    counter: str
    terms: Terms | None = None  # every quota has them, and no other limit
    limit_key: str = ""  # usage, credits and caps are stored under this
    # The next three describe the callers for whom the limit was compiled.
    plan: str = ""
    plan_pk: int | None = None
    own: OwnTerms = NO_OWN_TERMS
    # The `per` keys of the longer quotas that have the same name. With a daily and a monthly quota of one
    # name, only the monthly one records usage.
    longer_twins: tuple[str, ...] = ()
    # While a customer's plan cannot be read, a limit that only counts stands in for their likely quota.
    stands_in_for: "CompiledLimit | None" = None
    # __post_init__() works out the last three.
    counter_in_store: str = field(init=False)
    advertised: bool = field(init=False)  # whether the RateLimit headers may describe it
    window_seconds: int = field(init=False)  # for a quota, the length of the current period

    def __post_init__(self) -> None:
        rule, terms = self.rule, self.terms
        self.counter_in_store = counter_in_period(self.counter, terms.period_start) if terms else self.counter
        self.advertised = rule.can_refuse and not (rule.per.shared or rule.sheds_load)
        window = terms.period_end - terms.period_start if terms else self.operation.spec.window
        self.window_seconds = window // 1000


class LimitSet:
    """Limits that apply together, with all that is the same for their callers.

    Its flags let a request skip the features that none of the limits uses.
    """

    def __init__(self, limits: Iterable[CompiledLimit], rules: Sequence[Rule] = ()) -> None:
        self.limits = tuple(limits)
        self.rules = rules  # the limits' rules, and those that are unlimited
        self.has_quota = any(limit.terms for limit in self.limits)
        algorithms = {limit.operation.spec.algorithm for limit in self.limits}
        self.has_shared_counter = len({limit.counter for limit in self.limits}) < len(self.limits)
        self.has_shadow = any(limit.rule.shadow for limit in self.limits)
        self.may_delay = LEAKY_BUCKET in algorithms
        self.may_refund = CONCURRENCY in algorithms or any(limit.rule.refund_on for limit in self.limits)

    @cached_property
    def advertised(self) -> dict[int, CompiledLimit]:
        return {index: limit for index, limit in enumerate(self.limits) if limit.advertised}

    @cached_property
    def draft_7_policy(self) -> dict[str, str]:
        """RateLimit-Policy, by the counter of the limit that the RateLimit field describes."""
        limits = list(self.advertised.values())
        return {limit.counter: _draft_7_policy(limits, limit) for limit in limits}

    @cached_property
    def draft_10_policy(self) -> str:
        return ", ".join(dict.fromkeys(map(_draft_10_policy, self.advertised.values())))


limit_set_of = lru_cache(maxsize=1024)(LimitSet)


def compile_limit(
    rule: Rule, action: int, cost: int, now: int, *, suffix: str = "", max_delay: int = MAX_VIEW_DELAY
) -> CompiledLimit:
    spec = rule.spec
    assert spec is not None, "An unlimited rule has no counter."
    operation, terms = Operation(spec, action, cost), None
    if spec.algorithm == QUOTA:
        terms = _terms_of(rule, period_at(now, spec.window, timezone.get_default_timezone()))
        operation = operation._replace(quota=_options_of(rule, terms))
    elif spec.algorithm == LEAKY_BUCKET:
        operation = operation._replace(max_delay=max_delay)
    return CompiledLimit(
        rule, operation, rule.counter + suffix, terms, limit_key=rule.counter_name or rule.name
    )


def bind(limit: CompiledLimit, customer: CustomerTerms, now: int) -> CompiledLimit:
    """The limit with the customer's own period, seats, credits and cap."""
    rule, terms = limit.rule, limit.terms
    if limit.stands_in_for or not (terms or rule.per_seat):
        return limit
    period, is_anchored = terms and Period(terms.period_start, terms.period_end), False
    if terms and rule.follows_billing_day:
        period = period_at(
            now, limit.operation.spec.window, timezone.get_default_timezone(), customer.billing_day
        )
        is_anchored = customer.billing_day.time is not None
    has_credits = not rule.shadow and rule.per.text in CUSTOMER_KEYS
    grants = customer.grants.get(limit.limit_key, NO_GRANTS) if has_credits else NO_GRANTS
    return _bound(limit, period, is_anchored, customer.seats, grants, customer.cap_on(limit.limit_key))


@lru_cache(maxsize=1024)  # so that a busy customer's requests share one copy
def _bound(
    limit: CompiledLimit,
    period: Period | None,
    is_anchored: bool,
    seats: int,
    grants: GrantCount,
    cap: int | None,
) -> CompiledLimit:
    rule = own_rule(limit.rule, seats, cap)
    assert rule.spec is not None
    operation, terms = limit.operation._replace(spec=rule.spec), limit.terms
    if terms and period:
        terms = _terms_of(rule, period, is_anchored, grants, terms.is_lifted)
        operation = operation._replace(quota=_options_of(rule, terms))
    own = OwnTerms(seats, cap, limit.own.has_override, limit.own.raised_to)
    return replace(limit, rule=rule, operation=operation, terms=terms, own=own)


@lru_cache(maxsize=4096)  # rules compare by identity, and a report looks its checks up by their rules
def own_rule(rule: Rule, seats: int, cap: int | None) -> Rule:
    return rule.for_seats(seats).capped_at(cap)


def _terms_of(
    rule: Rule,
    period: Period,
    is_anchored: bool = False,
    grants: GrantCount = NO_GRANTS,
    is_lifted: bool = False,
) -> Terms:
    assert rule.spec is not None
    return Terms(
        *period,
        rule.spec.amount,
        rule.soft,
        grants.made,
        is_lifted,
        grants.ended,
        rule.max_overage,
        is_monthly=rule.spec.window == MONTH * 1000,
        is_anchored=is_anchored,
    )


def _options_of(rule: Rule, terms: Terms) -> QuotaOptions:
    """The options for the store.

    Only a quota that has a name (`is_replaceable`) and counts by customer can have credits or overage. So
    only such a quota gets a `terms_id`, which makes the store use a ceiling in place of the amount.
    """
    has_ceiling = (
        rule.is_replaceable and rule.per.text in CUSTOMER_KEYS and not (rule.shadow or rule.is_meter)
    )
    never_refuses = terms.never_refuses or rule.is_meter
    return QuotaOptions(terms.period_start, terms.period_end, never_refuses, terms.id if has_ceiling else 0)


def _draft_7_policy(limits: Sequence[CompiledLimit], described: CompiledLimit) -> str:
    """The RateLimit-Policy field of draft 7, for a response whose RateLimit field is about `described`.

    The draft forbids two policies with the same amount, so `described` wins such a tie. Concurrency limits
    are left out, because the draft has no way to write them and they would read as rates.
    """
    rates = [limit for limit in (*limits, described) if limit.operation.spec.algorithm != CONCURRENCY]
    windows = {limit.operation.spec.amount: limit.window_seconds for limit in rates}
    return ", ".join(f"{amount};w={window}" for amount, window in windows.items())


def _draft_10_policy(limit: CompiledLimit) -> str:
    algorithm, amount, _, _ = limit.operation.spec
    unit = 'qu="concurrent-requests"' if algorithm == CONCURRENCY else f"w={limit.window_seconds}"
    return f'"{quote(limit.rule.name)}";q={amount};{unit}'
