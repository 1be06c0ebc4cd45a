"""Calendar periods for quotas: a day, a week or a month.

A kind of period is known by its nominal length, which is DAY, WEEK or MONTH of rates.py. That length is the
quota's window, and so is part of its counter's name. A new kind, such as a year, needs a case in _period()
below. It needs a migration only for a new field of Terms or BillingDay, or for Limit's help texts. Then go
through these:

    core/rates.py           Add its length and spellings, a flag like Rate.monthly, and a case in
                            write_rate(). parse_duration() must refuse it, as it does a month.
    core/specs.py           Let fits_calendar() and build_spec() take it, and update their messages.
    models/, limiter/rule.py
                            Treat it as Rate.monthly is treated, in limits.py, base.py and
                            Rule.overridden(). Give it words in describing.py.
    core/terms.py           Terms.is_monthly stays False for a period that does not turn with the billing
                            period. Schedule.moment_of() then puts each day's usage in that day's statement.
    quotas/                 No change. read_back_from() goes back only two months, but read_lines() then
                            starts at an earlier checkpoint, which is never inside a period. USAGE_DAYS in
                            db/retention.py must be longer than the period.

To have it follow a customer's anchor, give BillingDay and FormerBillingDay a month. Then change period_at(),
Rule.follows_billing_day, bind() in limiter/compiled.py and _as_of() in quotas/ledger/stale_terms.py, which
all take that to mean a month.
"""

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

    day: int | None = None  # the day of the month; None for the first
    # The time of day of a billing anchor, in milliseconds after midnight in UTC. None for local midnight.
    time: int | None = None
    # When the day or the time was last changed. No period starts before this, so a change shortens one.
    since: int = 0

    @classmethod
    def of_anchor(cls, anchor: int) -> "BillingDay":
        return cls(datetime.fromtimestamp(anchor // 1000, UTC).day, anchor % (DAY * 1000))


FIRST_OF_MONTH = BillingDay()


def period_at(now: int, window: int, zone: tzinfo, billing_day: BillingDay = FIRST_OF_MONTH) -> Period:
    """The period that `now` is in. Days begin at midnight, weeks on Monday, and months on the billing day."""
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
        """The start of today's period, or with 1 of the next. Each kind of period has a case here."""
        if seconds == DAY:
            return midnight(today + timedelta(days=periods_on), zone)
        if seconds == WEEK:
            return midnight(today + timedelta(days=7 * periods_on - today.weekday()), zone)
        # What is left is MONTH, since fits_calendar() lets no other length through.
        months_on = periods_on - 1 if today < _billing_day(today, 0, quota_day) else periods_on
        return midnight(_billing_day(today, months_on, quota_day), zone)

    return Period(start(0), start(1))


def _billing_day(today: date, months_on: int, quota_day: int) -> date:
    """The billing day `months_on` months from today's month. A month that is too short uses its last day."""
    year, month = divmod(today.year * 12 + today.month - 1 + months_on, 12)
    return date(year, month + 1, min(quota_day, monthrange(year, month + 1)[1]))
