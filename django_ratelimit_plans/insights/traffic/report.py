"""TrafficReport, which works out from a limit's recorded traffic what other amounts would have refused."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from math import ceil
from typing import NamedTuple

from django.utils.translation import gettext

from ...core import clock
from ...core.operations import SLIDING_LOG, SLIDING_WINDOW
from ...core.rates import DAY
from ...db.times import local_day
from ...limiter.rule import Rule
from ...models import LimitTraffic, Plan
from ...models.base import primary
from ...models.describing import describe_spec
from ...rules.cache import rule_cache
from ...rules.impact.callers import PREDICTABLE
from .recording import (
    NEAREST,
    REFUSED,
    Traffic,
    TrafficKey,
    bin_of,
    count_above,
    form_of,
    highest_but,
    key_of,
    surely_refused,
    unwritten_traffic,
)

# Under a lower amount, a sliding window would have admitted fewer of the earlier requests, and so had more
# room later. An estimate for these algorithms is therefore an upper bound.
SLIDING = frozenset({SLIDING_WINDOW, SLIDING_LOG})

DAYS = 7
MIN_REQUESTS = 100
PERCENTS = (50, 95, 99, 99.9)
HEADROOM = 1.5  # a suggestion is this many times what 99% of requests need
LONG_WINDOW = 3_600_000  # a longer window needs traffic from nearly all of its length
NEARLY_ALL = 0.9  # of a month, that is 28 days


@dataclass(frozen=True, slots=True)
class Estimate:
    requests: int
    refused: int | None  # None if there is no estimate
    since: date | None = None  # the first day with traffic
    reason: str = ""  # why there is none
    refused_at_least: int | None = None  # below `refused` only for a sliding limit


class Need(NamedTuple):
    """The smallest amount that a given percent of the requests would have fitted."""

    percent: float  # of requests
    amount: int | None  # the smallest that they fit; None if there are too few requests to tell
    is_cut_off: bool = False  # too many were refused to tell, so the real need may be any higher amount


class TrafficReport:
    """The traffic of one stored limit over the last days, today included, on some plans or on all."""

    def __init__(
        self, rule: Rule, plans: Collection[Plan | None] | None = None, days: int | None = None
    ) -> None:
        assert rule.spec is not None, "An unlimited rule has no traffic."
        self.rule, self.spec = rule, rule.spec
        self._plans = None if plans is None else {str(plan.pk) if plan else "" for plan in plans}
        self.days = days or max(DAYS, ceil(self.spec.window / 1000 / DAY) + 1)
        self.since: date | None = None
        self._traffic, self._highest = Traffic(), self.spec.capacity
        # a caller whose highest position is at most this may be missing from nearest()
        self.unnamed_up_to = 0
        today = local_day(clock.now())
        for key, day, traffic in self._rows(today - timedelta(days=self.days - 1), today):
            if traffic.positions:
                self.since = min(self.since or day, day)
            self._traffic += traffic
            if len(traffic.nearest) >= NEAREST:
                self.unnamed_up_to = max(self.unnamed_up_to, min(traffic.nearest.values()))
            self._highest = max(self._highest, key.amount)
        self.requests = sum(self._traffic.positions.values())

    @property
    def has_enforced_twin(self) -> bool:
        """Whether it is in shadow, and sees only what an enforced limit of its name has admitted."""
        same_name = rule_cache.rulebook().stored.by_name.get(self.rule.name, []) if self.rule.shadow else []
        plan = self.rule.plan
        others = [each for each in same_name if each.pk != self.rule.pk]  # an edit may just have enforced it
        return any(each.can_refuse and (plan is None or each.plan in (plan, None)) for each in others)

    @property
    def has_whole_window(self) -> bool:
        """Whether the traffic covers nearly a whole window.

        If it does not, it understates the need, as the first days of a monthly quota would.
        """
        if self.spec.window <= LONG_WINDOW:
            return True
        days_seen = (local_day(clock.now()) - self.since).days if self.since else 0
        return (
            min(days_seen * DAY * 1000, clock.now() - self._traffic.began_at) >= self.spec.window * NEARLY_ALL
        )

    def refused(self, amount: int) -> int:
        positions = self._traffic.positions
        return positions.get(REFUSED, 0) + round(count_above(positions, amount, self._highest))

    def refused_at_least(self, amount: int) -> int:
        if self.spec.algorithm not in SLIDING:
            return self.refused(amount)
        positions = self._traffic.positions
        return positions.get(REFUSED, 0) + int(surely_refused(positions, amount))

    def estimate(self, amount: int) -> Estimate:
        return estimate_from([self], amount)

    def why_not(self, amount: int) -> str:
        """Why there can be no estimate for that amount, however much traffic there is, or "" if there can."""
        if self.spec.algorithm not in PREDICTABLE:
            return gettext(
                "There is no estimate for a bucket or for concurrency, only for windows and quotas."
            )
        if amount > self.spec.amount:
            text = gettext("There is no estimate above the amount in force, which is %(rate)s.")
            return text % {"rate": describe_spec(self.spec)}
        return ""

    def need(self, percent: float) -> Need:
        exceptions = round(self.requests * (100 - percent) / 100, 6)  # so many requests may need more
        # For example, it takes 1,000 requests to tell what 99.9% of them need.
        if exceptions < 1 or not self.has_whole_window:
            return Need(percent, None)
        refused = self.refused(self.spec.amount)
        if refused > exceptions:
            return Need(percent, self.spec.amount, is_cut_off=True)
        highest = highest_but(self._traffic.positions, exceptions - self._traffic.positions.get(REFUSED, 0))
        return Need(percent, min(highest, self.spec.amount))

    def suggested_amount(self) -> int | None:
        """What 99% of requests need, with headroom.

        It is never above the amount in force, because the traffic says nothing of higher amounts.
        """
        need = self.need(99).amount
        return need and min(bin_of(ceil(need * HEADROOM)), self.spec.amount)

    def highest_position(self) -> int:
        positions = self._traffic.positions
        return (
            self.spec.amount if positions.get(REFUSED) else min(max(positions, default=0), self.spec.amount)
        )

    def nearest(self) -> list[tuple[str, int]]:
        """The heaviest callers, each with its highest position. That is above the amount after a refusal."""
        return sorted(self._traffic.nearest.items(), key=lambda each: -each[1])

    def _rows(self, first: date, last: date) -> Iterable[tuple[TrafficKey, date, Traffic]]:
        stored = primary(LimitTraffic).filter(limit_id=self.rule.pk, day__range=(first, last))
        found = [(key_of(row), row.day, Traffic(row)) for row in stored]
        found += [(key, day, traffic) for (key, day), traffic in unwritten_traffic().items()]
        for key, day, traffic in found:
            is_alike = (key.limit_id, key.form) == (self.rule.pk, form_of(self.rule))
            is_wanted = first <= day <= last and (self._plans is None or key.plan in self._plans)
            if is_alike and is_wanted and key.amount >= self.spec.capacity:
                yield key, day, traffic


def estimate_from(reports: Sequence[TrafficReport], amount: int) -> Estimate:
    """Adds up the reports of one name, of which no two may have seen the same request."""
    requests = sum(report.requests for report in reports)
    since = min((report.since for report in reports if report.since), default=None)
    reasons = [report.why_not(amount) for report in reports]
    if len({report.spec.window for report in reports}) > 1:
        reasons.insert(0, gettext("Its window differs from plan to plan, so choose a plan."))
    if reason := next(filter(None, reasons), too_little(requests)):
        return Estimate(requests, None, since, reason)
    at_least = sum(report.refused_at_least(amount) for report in reports)
    return Estimate(requests, sum(each.refused(amount) for each in reports), since, refused_at_least=at_least)


def too_little(requests: int) -> str:
    """The reason why that many requests are too few for an estimate, or "" if they are enough."""
    if requests >= MIN_REQUESTS:
        return ""
    text = gettext(
        "There is too little traffic for an estimate: "
        "it needs %(least)d requests, and there have been %(count)d."
    )
    return text % {"least": MIN_REQUESTS, "count": requests}


def check_days(days: object) -> int:
    if isinstance(days, bool) or not isinstance(days, int) or not 1 <= days <= 36_500:
        raise ValueError(f"The days are a whole number from 1 to 36500, not {days!r}.")
    return days
