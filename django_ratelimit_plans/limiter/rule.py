"""Rule: one limit, parsed and checked, whether it came from a row or from code.

This module also remembers the named rules that @ratelimit has declared, for the reports and commands that
have no request by which to find them.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from django.conf import settings
from django.urls import get_resolver

from ..core.algorithms import MAX_VALUE
from ..core.errors import RuleError
from ..core.operations import LEAKY_BUCKET, QUOTA, TOKEN_BUCKET, LimitSpec
from ..core.rates import MAX_AMOUNT, MONTH, Rate
from ..core.specs import ALGORITHMS, DEFAULT_PERCENTS, build_spec, fits_calendar, parse_percents
from ..core.terms import NEVER_SOFT
from ..core.text import digest
from ..identity.keys import Key

_ALGORITHM_NAMES = {number: name for name, number in ALGORITHMS.items()}

_named_rules: dict[object, "Rule"] = {}
# The dotted paths that decorators give for their functions. A request imports one only when it needs it, so a
# system check imports them all to find mistakes early.
dotted_paths: set[str] = set()


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    name: str
    spec: LimitSpec | None  # None if it is unlimited
    per: Key
    source: str = "code"  # or "override", "plan" or "everyone"
    endpoint: str = ""
    plan: str | None = None
    counts: str = "cost"
    refund_on: frozenset[int] = frozenset()
    shadow: bool = False
    soft: bool = False
    max_overage: int | None = None  # a soft quota refuses past this much overage in a period
    per_seat: bool = False
    seats: int = 1  # the amount in `spec` has been multiplied by this
    alert_at: tuple[int, ...] = parse_percents(DEFAULT_PERCENTS)
    blocks: bool = True  # False for a decorator with block=False, whose view decides what to do
    is_meter: bool = False  # it stands in for an unlimited quota, to count usage and refuse nothing
    message: str = ""
    sheds_load: bool = False  # its refusal is a 503, and is held against nobody
    needs_payment: bool = False  # while it is a quota, its refusal is a 402
    pk: int | None = None  # of its row; None if it is written in code
    chosen_algorithm: str = ""  # as its row says, since an unlimited limit has no spec to hold it
    code_id: str = ""  # names the counters of a limit in code that has no `name=`
    former_code_ids: tuple[str, ...] = ()  # its ids in earlier releases, under which usage may be stored
    counter_name: str = ""  # the limit key of a stored limit that has been renamed
    shadow_id: str = ""  # tells a shadow limit's refusals from those of another row, or of its earlier forms
    plan_pk: int | None = None
    endpoint_form: str = ""  # changes with the requests that its endpoint takes in, but not with its slug
    counter: str = field(init=False)  # the part of a counter's key that names the limit

    def __post_init__(self) -> None:
        # Several shadow limits of one name may watch one caller, so each has counters of its own.
        counted_as = f"{self.pk} shadow" if self.shadow_id else self.code_id or self.counter_name or self.name
        object.__setattr__(self, "counter", self.counter_for(counted_as))

    def counter_for(self, text: str) -> str:
        """The name of the counter for a limit that is known by `text`.

        Neither the amount nor the plan is part of it, so a change of either keeps what has been used. Stored
        quota counters have this name, so it must never change.
        """
        algorithm, _, window, _ = self.spec or (0, 0, 0, 0)
        return digest(text, algorithm, window, self.shadow, size=6)

    @property
    def traffic_fingerprint(self) -> str:
        """A hash of what the limit counts. Recorded traffic stays valid for as long as this is the same.

        The amount is left out, so that the traffic can show what a new amount would do.
        """
        algorithm, _, window, _ = self.spec or (0, 0, 0, 0)
        counted = (self.endpoint_form, self.per.text, self.counts, sorted(self.refund_on))
        return digest(algorithm, window, *counted, *["per seat"] * self.per_seat, size=6)

    @property
    def can_refuse(self) -> bool:
        is_endless = self.soft and self.max_overage is None
        return self.spec is not None and not (self.shadow or is_endless or self.is_meter)

    @property
    def is_stored(self) -> bool:
        return self.pk is not None

    @property
    def is_replaceable(self) -> bool:
        """Whether a stored limit or an override can replace it. Only an unnamed limit in code cannot be."""
        return not self.code_id

    @property
    def follows_billing_day(self) -> bool:
        """A counter that several subjects share cannot follow the billing day of any one of them."""
        return self.per.needs_identity and self.spec is not None and self.spec.window >= MONTH * 1000

    @property
    def algorithm(self) -> str:
        return _ALGORITHM_NAMES[self.spec.algorithm] if self.spec else ""

    def allows_more_than(self, rate: Rate | None) -> bool:
        """Whether it would pass any traffic that the rate refuses: a larger burst, or more over time."""
        if self.spec is None or rate is None:
            return self.spec is None
        amount = self.spec.amount
        return amount > rate.amount or amount * rate.seconds * 1000 > rate.amount * self.spec.window

    def overridden(self, rate: Rate | None, default_algorithm: str = "") -> "Rule":
        """The same limit at another rate. It keeps its algorithm and its burst where those fit the rate."""
        algorithm, burst = self.algorithm or self.chosen_algorithm or default_algorithm, None
        if rate and (rate.is_calendar or (algorithm == "quota" and not fits_calendar(rate))):
            algorithm = ""
        elif rate and self.spec:
            burst = _scaled_burst(self.spec, rate)
        try:
            spec = build_spec(rate, algorithm, burst)
        except RuleError:  # the burst is out of range at this rate
            spec = build_spec(rate, algorithm)
        soft = self.soft and spec is not None and spec.algorithm == QUOTA
        return replace(
            self,
            spec=spec,
            source="override",
            shadow=False,
            shadow_id="",
            soft=soft,
            max_overage=self.max_overage if soft else None,
            per_seat=False,
            seats=1,
        )

    def for_seats(self, seats: int) -> "Rule":
        if not (self.per_seat and self.spec and seats > self.seats):
            return self
        amount, capacity = (min(each * seats, MAX_AMOUNT) for each in (self.spec.amount, self.spec.capacity))
        capacity = self.spec.capacity if self.spec.algorithm == LEAKY_BUCKET else capacity  # a queue is kept
        return replace(self, spec=self.spec._replace(amount=amount, capacity=capacity), seats=seats)

    def capped_at(self, cap: int | None) -> "Rule":
        """The rule with a customer's cap on overage, if that is lower than the rule's own."""
        if self.soft and cap == NEVER_SOFT:
            return replace(self, soft=False, max_overage=None)
        is_lower = self.soft and cap is not None and (self.max_overage is None or cap < self.max_overage)
        return replace(self, max_overage=cap) if is_lower else self

    def as_meter(self, window: int) -> "Rule":
        """A quota that counts usage and never refuses, to stand in for this unlimited rule.

        It shares the counter of any quota with this name and window, so a change of plan keeps what was used.
        """
        spec = LimitSpec(QUOTA, MAX_VALUE, window, MAX_VALUE)
        return replace(self, spec=spec, is_meter=True, soft=False, max_overage=None, per_seat=False)


class CodeRule(NamedTuple):
    """A decorator's limit, and what one request costs it."""

    rule: Rule
    cost: int = 1


def register_named_rule(rule: Rule) -> None:
    _named_rules[rule.name, rule.spec, rule.per.text] = rule


def named_rules() -> list[Rule]:
    """The limits in code that have a name and a fixed rate. Only these can be found without a request."""
    import_views()
    return list(_named_rules.values())


def import_views() -> list[Any]:
    """Returns the root URL patterns. Importing the views is what declares their limits."""
    return list(get_resolver().url_patterns) if getattr(settings, "ROOT_URLCONF", None) else []


def _scaled_burst(spec: LimitSpec, rate: Rate) -> int | None:
    """A token bucket's burst grows with the amount, and a leaky bucket keeps the length of its queue."""
    if not spec.amount or spec.window != rate.seconds * 1000:
        return None
    if spec.algorithm == TOKEN_BUCKET:
        return max(spec.capacity * rate.amount // spec.amount, 1)
    return spec.capacity - 1 if spec.algorithm == LEAKY_BUCKET else None
