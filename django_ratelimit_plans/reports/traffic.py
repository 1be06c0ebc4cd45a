"""What a limit's recorded traffic says of other amounts."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from math import ceil
from typing import NamedTuple

from django.utils.translation import gettext

from ..core import clock
from ..core.histogram import bin_of, count_above, highest_but
from ..core.rates import DAY
from ..core.traffic import LONG_WINDOW, PREDICTABLE, REFUSED, TrafficKey
from ..db.times import local_day
from ..metering.traffic import Traffic, key_of, traffic_log
from ..models import LimitTraffic
from ..models.base import primary
from ..models.describing import describe_spec
from ..policy.cache import policy_cache
from ..policy.rule import Rule

DAYS = 7
MIN_REQUESTS = 100
MIN_WINDOWS = 20
PERCENTS = (50, 95, 99, 99.9)
HEADROOM = 1.5  # a suggestion is this many times what 99% of windows need


@dataclass(frozen=True, slots=True)
class Estimate:
    requests: int
    refused: int | None  # None if there is no estimate
    since: date | None = None  # the first day with traffic
    reason: str = ""  # why there is none


class Need(NamedTuple):
    percent: float  # of windows
    amount: int | None  # None if there are too few windows to tell
    is_cut_off: bool = False  # they came up against the amount in force, and may have wanted more


class TrafficReport:
    """The traffic of one stored limit over the last days, today included, on some plans or on all."""

    def __init__(self, rule: Rule, plans: Collection[str] | None = None, days: int | None = None) -> None:
        assert rule.spec is not None, "An unlimited rule has no traffic."
        self.rule, self.spec, self._plans = rule, rule.spec, plans
        self.days = days or max(DAYS, ceil(self.spec.window / 1000 / DAY))
        self.since: date | None = None
        self._traffic, self._highest = Traffic(), self.spec.capacity
        today = local_day(clock.now())
        for key, day, traffic in self._rows(today - timedelta(days=self.days - 1), today):
            if day == today and self.spec.window > LONG_WINDOW:  # those windows are still filling
                traffic.peaks.clear()
                traffic.refunds.clear()
            if traffic.positions:
                self.since = min(self.since or day, day)
            self._traffic.add(traffic)
            self._highest = max(self._highest, key.amount)
        # A bin is negative where windows have risen from it without being seen to reach it: bin 0, where they
        # all start, and wherever a customer stood on changing plans.
        self._peaks = {each: count for each, count in self._traffic.peaks.items() if each and count > 0}
        self.requests = sum(self._traffic.positions.values())
        self.windows = sum(self._peaks.values())

    @property
    def has_enforced_twin(self) -> bool:
        """Whether it is in shadow, and sees only what an enforced limit of its name has admitted."""
        same_name = policy_cache.rulebook().stored.by_name.get(self.rule.name, []) if self.rule.shadow else []
        plan = self.rule.plan
        others = [each for each in same_name if each.pk != self.rule.pk]  # an edit may just have enforced it
        return any(each.can_refuse and (plan is None or each.plan in (plan, None)) for each in others)

    def refused(self, amount: int) -> int:
        positions = self._traffic.positions
        return positions.get(REFUSED, 0) + round(count_above(positions, amount, self._highest))

    def estimate(self, amount: int) -> Estimate:
        reason = self.why_not(amount) or too_little(self.requests)
        return Estimate(self.requests, None if reason else self.refused(amount), self.since, reason)

    def why_not(self, amount: int) -> str:
        """Why no quantity of traffic would give an estimate for the amount, or ""."""
        if self.spec.algorithm not in PREDICTABLE:
            return gettext(
                "There is no estimate for a bucket or for concurrency, only for windows and quotas."
            )
        if amount > self.spec.amount:
            text = gettext("There is no estimate above the amount in force, which is %(rate)s.")
            return text % {"rate": describe_spec(self.spec)}
        return ""

    def need(self, percent: float) -> Need:
        # It takes 1,000 windows to tell anything of one in a thousand.
        if self.windows < max(MIN_WINDOWS, round(100 / (100 - percent))):
            return Need(percent, None)
        return self._need(percent)

    def basis_of_suggestion(self) -> Need | None:
        """What 99% of windows need, or with fewer than 100 of them, what all do."""
        return self._need(99) if self.windows >= MIN_WINDOWS else None

    def suggested_amount(self) -> int | None:
        """It is never above the amount in force, of which the traffic can say nothing."""
        need = self.basis_of_suggestion()
        return need and min(bin_of(ceil((need.amount or 0) * HEADROOM)), self.spec.amount)

    def highest_position(self) -> int:
        positions = self._traffic.positions
        return (
            self.spec.amount if positions.get(REFUSED) else min(max(positions, default=0), self.spec.amount)
        )

    def nearest(self) -> list[tuple[str, int]]:
        """Subjects, each with the most that it came to. That is above the amount if it was refused."""
        return self._traffic.ranking()

    def _need(self, percent: float) -> Need:
        exceptions = round(self.windows * (100 - percent) / 100, 6)  # so many windows may need more
        amount = highest_but(self._peaks, exceptions) + highest_but(self._traffic.refunds, exceptions)
        next_cost = highest_but(self._traffic.refused_costs, exceptions) or 1
        is_cut_off = amount + next_cost > self.spec.amount
        return Need(percent, min(amount, self.spec.amount), is_cut_off)

    def _rows(self, first: date, last: date) -> Iterable[tuple[TrafficKey, date, Traffic]]:
        stored = primary(LimitTraffic).filter(limit_id=self.rule.pk, day__range=(first, last))
        found = [(key_of(row), row.day, Traffic.of_row(row)) for row in stored]
        found += [(key, day, traffic) for (key, day), traffic in traffic_log.unwritten().items()]
        for key, day, traffic in found:
            is_alike = (key.limit_id, key.form) == (self.rule.pk, self.rule.traffic_id)
            is_wanted = first <= day <= last and (self._plans is None or key.plan in self._plans)
            if is_alike and is_wanted and key.amount >= self.spec.capacity:
                yield key, day, traffic


def too_little(requests: int) -> str:
    if requests >= MIN_REQUESTS:
        return ""
    text = gettext(
        "There is too little traffic for an estimate: it takes %(least)d requests, and has %(count)d."
    )
    return text % {"least": MIN_REQUESTS, "count": requests}


def check_days(days: object) -> int:
    if isinstance(days, bool) or not isinstance(days, int) or not 1 <= days <= 36_500:
        raise ValueError(f"The days are a whole number from 1 to 36500, not {days!r}.")
    return days
