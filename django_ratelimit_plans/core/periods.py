"""Calendar periods for quotas: a day, a week, a month or a year.

A kind of period is known by its nominal length, which is DAY, WEEK, MONTH or YEAR of rates.py. That length is
the quota's window, and so is part of its counter's name. Months and years follow the customer's BillingDay,
and a year begins together with one of their months.

A new kind, such as a quarter, needs a case in _period() below. Then go through these:

    core/rates.py, core/specs.py, models/describing.py
                        Its length and spellings, write_rate(), the errors that list the kinds, and its words.
    subscriptions/schedule.py
                        If it follows the billing day, follow_assignment() must record from when a new one
                        applies to it, and rules/policy.py must read that into BillingDay.
    quotas/ledger/stale_terms.py
                        _as_of() takes a period that follows the billing day, and is no month, for a year.
    db/retention.py     USAGE_DAYS must be at least a month longer than the period.

Statements and the ledger need no change. They go by Terms.is_monthly and Terms.is_long.
"""

from calendar import monthrange
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

from .rates import DAY, MONTH, WEEK, YEAR


class Period(NamedTuple):
    start: int = 0
    end: int = 0


class BillingDay(NamedTuple):
    """When a customer's months and years begin."""

    day: int | None = None  # the day of the month; None for the first
    # The time of day of a billing anchor, in milliseconds after midnight in UTC. None for local midnight.
    time: int | None = None
    # When the day or the time was last changed. No period starts before this, so a change shortens one.
    since: int = 0
    month: int = 1  # in which years begin; only an anchor has another than January
    year_since: int = 0  # as `since`, for years

    @classmethod
    def of_anchor(cls, anchor: int) -> "BillingDay":
        moment = datetime.fromtimestamp(anchor // 1000, UTC)
        return cls(moment.day, anchor % (DAY * 1000), month=moment.month)


FIRST_OF_MONTH = BillingDay()


def period_at(now: int, window: int, zone: tzinfo, billing_day: BillingDay = FIRST_OF_MONTH) -> Period:
    """The period that `now` is in. Days begin at midnight, weeks on Monday, the rest on the billing day."""
    day, time_of_day, since, month, year_since = billing_day if window >= MONTH * 1000 else FIRST_OF_MONTH
    # Months are the same whichever of them begins the year, so they share their entries in _period()'s cache.
    since, month = (year_since, month) if window == YEAR * 1000 else (since, 1)
    zone, offset = (zone, 0) if time_of_day is None else (UTC, time_of_day)
    today = datetime.fromtimestamp((now - offset) // 1000, zone).date()
    start, end = (each + offset for each in _period(today, window // 1000, zone, day or 1, month))
    return Period(since if start < since <= now else start, end)


def midnight(day: date, zone: tzinfo) -> int:
    return int(datetime.combine(day, time(), zone).timestamp()) * 1000


@lru_cache(maxsize=1024)
def _period(today: date, seconds: int, zone: tzinfo, quota_day: int, first_month: int) -> Period:
    def start(periods_on: int) -> int:
        """The start of today's period, or with 1 of the next. Each kind of period has a case here."""
        if seconds == DAY:
            return midnight(today + timedelta(days=periods_on), zone)
        if seconds == WEEK:
            return midnight(today + timedelta(days=7 * periods_on - today.weekday()), zone)
        # What is left is a whole number of months, since fits_calendar() lets no other length through.
        months = seconds // MONTH
        months_back = (today.month - first_month) % months
        if today < _billing_day(today, -months_back, quota_day):
            months_back += months
        return midnight(_billing_day(today, periods_on * months - months_back, quota_day), zone)

    return Period(start(0), start(1))


def _billing_day(today: date, months_on: int, quota_day: int) -> date:
    """The billing day `months_on` months from today's month. A month that is too short uses its last day."""
    year, month = divmod(today.year * 12 + today.month - 1 + months_on, 12)
    return date(year, month + 1, min(quota_day, monthrange(year, month + 1)[1]))
