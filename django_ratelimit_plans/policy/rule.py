"""A limit in the form that requests use, whether it came from a row or from code."""

from dataclasses import dataclass, field, replace

from ..core import steps
from ..core.errors import RuleError
from ..core.meters import ALGORITHMS, build_meter, on_calendar
from ..core.rates import Rate, parse_rate
from ..core.statuses import parse_statuses
from ..core.steps import Meter
from ..core.text import digest
from ..identity.keys import Key, parse_key
from ..models import Limit

_ALGORITHM_NAMES = {number: name for name, number in ALGORITHMS.items()}


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    name: str
    meter: Meter | None  # None is unlimited
    per: Key
    source: str = "code"  # or override, plan, everyone
    endpoint: str = ""
    plan: str | None = None
    counts: str = "cost"
    refund_on: frozenset[int] = frozenset()
    shadow: bool = False
    identity: str = ""  # tells apart limits in code that have no name of their own
    pk: int | None = None
    asked_for: str = ""  # the algorithm, which an unlimited limit has no meter to hold
    counter: str = field(init=False)

    def __post_init__(self) -> None:
        # Neither the amount nor the plan is in it, so changing those keeps what has been used.
        algorithm, _, window, _ = self.meter or (0, 0, 0, 0)
        counter = digest(self.identity or self.name, algorithm, window, self.shadow, size=6)
        object.__setattr__(self, "counter", counter)

    @property
    def algorithm(self) -> str:
        return _ALGORITHM_NAMES[self.meter.algorithm] if self.meter else ""

    def overridden(self, rate: Rate | None, usual: str = "") -> "Rule":
        """The same limit at another rate, keeping its algorithm (or its namesakes') if that can count it."""
        algorithm, burst, old = self.algorithm or self.asked_for or usual, None, self.meter
        if rate and (rate.monthly or (algorithm == "quota" and not on_calendar(rate))):
            algorithm = ""
        elif rate and old and old.amount and old.window == rate.seconds * 1000:
            if old.algorithm == steps.TOKEN_BUCKET:
                burst = max(old.capacity * rate.amount // old.amount, 1)  # it grows with the amount
            elif old.algorithm == steps.LEAKY_BUCKET:
                burst = old.capacity - 1
        try:
            meter = build_meter(rate, algorithm, burst)
        except RuleError:  # that burst is out of range at this rate
            meter = build_meter(rate, algorithm)
        return replace(self, meter=meter, source="override", shadow=False)


def stored_rule(row: Limit) -> Rule:
    return Rule(
        name=row.name,
        meter=build_meter(parse_rate(row.rate), row.algorithm, row.burst),
        per=parse_key(row.per),
        source="plan" if row.plan else "everyone",
        endpoint=row.endpoint.slug,
        plan=row.plan.slug if row.plan else None,
        counts=row.counts,
        refund_on=parse_statuses(row.refund_on),
        shadow=row.mode == "shadow",
        pk=row.pk,
        asked_for=row.algorithm,
    )
