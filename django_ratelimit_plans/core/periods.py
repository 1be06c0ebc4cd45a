"""Calendar periods for quotas."""

from calendar import monthrange
from datetime import date, datetime, time, timedelta, tzinfo
from functools import lru_cache

from .operations import Periods
from .rates import DAY, WEEK


def periods_around(now: int, window: int, zone: tzinfo, quota_day: int | None = None) -> Periods:
    """Days begin at midnight, weeks on Monday, and months on `quota_day` or else on the first."""
    return _periods(datetime.fromtimestamp(now // 1000, zone).date(), window // 1000, zone, quota_day or 1)


@lru_cache(maxsize=256)
def _periods(today: date, seconds: int, zone: tzinfo, quota_day: int) -> Periods:
    def start(periods_on: int) -> int:
        if seconds == DAY:
            day = today + timedelta(days=periods_on)
        elif seconds == WEEK:
            day = today + timedelta(days=7 * periods_on - today.weekday())
        else:
            began_last_month = today < _billing_day(today, 0, quota_day)
            day = _billing_day(today, periods_on - began_last_month, quota_day)
        return int(datetime.combine(day, time(), zone).timestamp()) * 1000

    return Periods(start(-1), start(0), start(1), start(2))


def _billing_day(today: date, months_on: int, quota_day: int) -> date:
    """In a month that is too short for `quota_day`, its last day."""
    year, month = divmod(today.year * 12 + today.month - 1 + months_on, 12)
    return date(year, month + 1, min(quota_day, monthrange(year, month + 1)[1]))
