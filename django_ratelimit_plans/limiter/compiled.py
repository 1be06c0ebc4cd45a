"""Limits in the form that a request uses, with everything that does not vary worked out beforehand."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from urllib.parse import quote

from django.utils import timezone
from django.utils.functional import cached_property

from ..core.keys import CUSTOMER_KEYS
from ..core.operations import CONCURRENCY, LEAKY_BUCKET, QUOTA, Operation, QuotaOptions, counter_in_period
from ..core.periods import FIRST_OF_MONTH, BillingDay, period_at
from ..core.rates import MONTH
from ..core.terms import NO_GRANTS, NO_OWN_TERMS, GrantCount, OwnTerms, Terms
from ..identity.keys import Key
from .rule import Rule

MAX_VIEW_DELAY = 5000  # a leaky bucket refuses a request that it would have to delay for longer


@dataclass(frozen=True, slots=True, eq=False)
class CompiledLimit:
    rule: Rule
    operation: Operation
    counter: str
    advertised: bool  # in the RateLimit headers
    window_seconds: int  # for a quota, the length of the current period
    # These are of the callers for whom it was compiled.
    plan: str = ""
    plan_pk: int | None = None
    own: OwnTerms = NO_OWN_TERMS
    terms: Terms | None = None  # every quota has them, and no other limit
    longer_twins: tuple[str, ...] = ()  # the keys of the quotas of its name that have a longer window
    # While a customer's plan cannot be read, a limit that only counts stands in for their likely quota.
    stands_in_for: "CompiledLimit | None" = None

    @property
    def counter_in_store(self) -> str:
        return counter_in_period(self.counter, self.terms.period_start) if self.terms else self.counter


class LimitSet:
    """Limits that apply together, with all that is the same for their callers.

    Its flags let a request skip the features that none of the limits uses.
    """

    def __init__(self, limits: Iterable[CompiledLimit], rules: Sequence[Rule] = ()) -> None:
        self.limits = tuple(limits)
        self.rules = rules  # the limits' rules, and those that are unlimited
        self.quotas = [index for index, limit in enumerate(self.limits) if limit.terms]
        algorithms = {limit.operation.spec.algorithm for limit in self.limits}
        self.has_shared_counter = len({limit.counter for limit in self.limits}) < len(self.limits)
        self.has_shadow = any(limit.rule.shadow for limit in self.limits)
        self.may_delay = LEAKY_BUCKET in algorithms
        self.may_refund = CONCURRENCY in algorithms or any(limit.rule.refund_on for limit in self.limits)

    @cached_property
    def by_key(self) -> list[tuple[Key, list[tuple[str, Operation]]]]:
        """Each run of limits that count by one key, as their counters and operations."""
        runs = groupby(self.limits, lambda limit: limit.rule.per)
        return [(key, [(each.counter_in_store, each.operation) for each in run]) for key, run in runs]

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


NO_LIMITS = LimitSet(())
limit_set_of = lru_cache(maxsize=1024)(LimitSet)


def compile_limit(
    rule: Rule,
    action: int,
    cost: int,
    now: int,
    billing_day: BillingDay = FIRST_OF_MONTH,
    grants: GrantCount = NO_GRANTS,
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
        terms = Terms(
            start,
            end,
            spec.amount,
            rule.soft,
            grants.made,
            ended_grants=grants.ended,
            max_overage=rule.max_overage,
            is_monthly=spec.window == MONTH * 1000,
            is_anchored=day.time is not None,
        )
        # Only a customer's named quota has credits or overage, and so a ceiling that is not its amount.
        is_billed = (
            rule.is_replaceable and rule.per.text in CUSTOMER_KEYS and not (rule.shadow or rule.is_meter)
        )
        options = QuotaOptions(start, end, terms.never_refuses or rule.is_meter, terms.id if is_billed else 0)
        operation, window = operation._replace(quota=options), end - start
    elif spec.algorithm == LEAKY_BUCKET:
        operation = operation._replace(max_delay=max_delay)
    counter = f"{rule.counter}p" if preflight else rule.counter  # preflights have counters of their own
    is_callers_own = rule.can_refuse and not (rule.per.shared or rule.sheds_load)
    return CompiledLimit(rule, operation, counter, is_callers_own, window // 1000, terms=terms)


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
