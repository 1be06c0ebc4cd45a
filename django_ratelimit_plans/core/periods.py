"""Calendar periods for quotas."""

from calendar import monthrange
from datetime import date, datetime, time, timedelta, tzinfo
from functools import lru_cache

from .rates import DAY, WEEK
from .steps import Extra


def period_starts(now: int, window: int, zone: tzinfo, quota_day: int | None) -> Extra:
    """When the previous, the current and the next two periods begin. Weeks begin on Monday."""
    return _starts(datetime.fromtimestamp(now // 1000, zone).date(), window // 1000, zone, quota_day or 1)


@lru_cache(maxsize=256)
def _starts(today: date, seconds: int, zone: tzinfo, quota_day: int) -> Extra:
    def begins(offset: int) -> int:
        if seconds == DAY:
            day = today + timedelta(days=offset)
        elif seconds == WEEK:
            day = today + timedelta(days=7 * offset - today.weekday())
        else:
            behind = today < _billing_day(today, 0, quota_day)
            day = _billing_day(today, offset - behind, quota_day)
        return int(datetime.combine(day, time(), zone).timestamp()) * 1000

    return begins(-1), begins(0), begins(1), begins(2)


def _billing_day(today: date, months_on: int, quota_day: int) -> date:
    year, month = divmod(today.year * 12 + today.month - 1 + months_on, 12)
    return date(year, month + 1, min(quota_day, monthrange(year, month + 1)[1]))
