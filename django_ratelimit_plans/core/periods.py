"""Calendar periods for quotas."""

from calendar import monthrange
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

from .rates import DAY, MONTH, WEEK


class Period(NamedTuple):
    start: int = 0
    end: int = 0


class BillingDay(NamedTuple):
    """When a customer's months begin."""

    day: int | None = None  # or else the first
    time: int | None = None  # of an anchor, in milliseconds after midnight in UTC; or else local midnight
    since: int = 0  # a change of either shortens a period, so that none reaches back past this

    @classmethod
    def of_anchor(cls, anchor: int) -> "BillingDay":
        return cls(datetime.fromtimestamp(anchor // 1000, UTC).day, anchor % (DAY * 1000))


FIRST_OF_MONTH = BillingDay()


def period_at(now: int, window: int, zone: tzinfo, billing_day: BillingDay = FIRST_OF_MONTH) -> Period:
    """Days begin at midnight, weeks on Monday, and months on the billing day."""
    day, time_of_day, since = billing_day if window == MONTH * 1000 else FIRST_OF_MONTH
    zone, offset = (zone, 0) if time_of_day is None else (UTC, time_of_day)
    today = datetime.fromtimestamp((now - offset) // 1000, zone).date()
    start, end = (each + offset for each in _period(today, window // 1000, zone, day or 1))
    return Period(since if start < since <= now else start, end)


def midnight(day: date, zone: tzinfo) -> int:
    return int(datetime.combine(day, time(), zone).timestamp()) * 1000


@lru_cache(maxsize=256)
def _period(today: date, seconds: int, zone: tzinfo, quota_day: int) -> Period:
    def start(periods_on: int) -> int:
        if seconds == DAY:
            return midnight(today + timedelta(days=periods_on), zone)
        if seconds == WEEK:
            return midnight(today + timedelta(days=7 * periods_on - today.weekday()), zone)
        began_last_month = today < _billing_day(today, 0, quota_day)
        return midnight(_billing_day(today, periods_on - began_last_month, quota_day), zone)

    return Period(start(0), start(1))


def _billing_day(today: date, months_on: int, quota_day: int) -> date:
    """In a month that is too short for `quota_day`, its last day."""
    year, month = divmod(today.year * 12 + today.month - 1 + months_on, 12)
    return date(year, month + 1, min(quota_day, monthrange(year, month + 1)[1]))
