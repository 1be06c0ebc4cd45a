"""What each subject has used of each quota, by day or by billing period. It reads the ledger in pieces."""

from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from django.db.models import Q, Sum
from django.utils import timezone

from ..core import clock
from ..core.periods import periods_around
from ..core.rates import MONTH
from ..db.retention import USAGE_DAYS
from ..db.times import local_day
from ..models import Assignment, FormerBillingDay, KnownSubject, QuotaUsage
from ..models.base import primary
from .batches import batches
from .events import NO_HISTORY

SUBJECTS_AT_ONCE = 200


class Day(NamedTuple):
    subject: str
    name: str
    day: date
    used: int  # in all: of the period's amount, of credits, and as overage
    overage: int
    credits: int  # spent


class Period(NamedTuple):
    subject: str
    name: str
    first_day: date
    last_day: date
    used: int
    overage: int
    credits: int
    complete: bool  # the period has ended, and all of it is inside the dates that were asked for


class Query(NamedTuple):
    subject: str | None = None
    name: str | None = None
    start: date | None = None
    end: date | None = None


def by_day(query: Query) -> Iterator[Day]:
    for days in _pieces(query):
        yield from days


class BillingDay(NamedTuple):
    quota_day: int | None
    until: date = date.max  # the first day on which it no longer holds


def by_period(query: Query) -> Iterator[Period]:
    """A change of the billing day shortens a period, so that no day is in two."""
    today = local_day(clock.now())
    first_whole_day = max(query.start or date.min, today - timedelta(days=USAGE_DAYS))
    last_whole_day = min(query.end or date.max, today - timedelta(days=1))
    for days in _pieces(query):
        billing_days = _billing_days({row.subject for row in days})
        keyed = [
            ((row.subject, row.name, _period_of(row.day, billing_days[row.subject])), row) for row in days
        ]
        for (subject, name, (first, last)), pairs in groupby(keyed, itemgetter(0)):
            used, overage, credits = map(sum, zip(*(row[3:] for _, row in pairs), strict=True))
            is_complete = first_whole_day <= first and last <= last_whole_day
            yield Period(subject, name, first, last, used, overage, credits, is_complete)


def used_by_day(keys: list[str], since: date) -> dict[str, Counter[date]]:
    """For each counter, what the ledger has, and what this worker has yet to add."""
    used: dict[str, Counter[date]] = {key: Counter() for key in keys}
    rows = primary(QuotaUsage).filter(key__in=keys, day__gte=since)
    for key, day, amount in rows.values_list("key", "day", "used"):
        used[key][day] += amount
    for key, days in used.items():
        for account, entry in batches.unwritten(key):
            if account.date >= since and account.part != NO_HISTORY:
                days[account.date] += entry.used
    return used


def _pieces(query: Query) -> Iterator[list[Day]]:
    """Each holds all the rows of some subjects. Not every database can stream one long query."""
    conditions = {"name": query.name, "day__gte": query.start, "day__lte": query.end}
    rows = primary(QuotaUsage).filter(**{field: value for field, value in conditions.items() if value})
    sums = {f"sum_{part}": Sum("used", filter=Q(part=part), default=0) for part in ("overage", "credits")}
    for subjects in [[query.subject]] if query.subject else _subjects():
        days = rows.filter(subject__in=subjects).exclude(part="shadow").values_list("subject", "name", "day")
        totals = days.annotate(total=Sum("used"), **sums).order_by("subject", "name", "day")
        yield [Day(*row) for row in totals if any(row[3:])]


def _subjects() -> Iterator[list[str]]:
    """Rows with no subject, as of a limit per address or for the whole site, are nobody's."""
    ids, last = primary(QuotaUsage).values_list("subject", flat=True).distinct().order_by("subject"), ""
    while subjects := list(ids.filter(subject__gt=last)[:SUBJECTS_AT_ONCE]):
        yield subjects
        last = subjects[-1]


def _billing_days(subjects: set[str]) -> dict[str, tuple[BillingDay, ...]]:
    """For each subject, the earliest first. A member has its organisation's."""
    members = primary(KnownSubject).filter(subject__in=subjects).exclude(counted_as="")
    payers = {subject: subject for subject in subjects} | dict(members.values_list("subject", "counted_as"))
    assignments = primary(Assignment).filter(subject__in=set(payers.values())).exclude(quota_day=None)
    days = dict(assignments.order_by("-slot").values_list("subject", "quota_day"))  # the lasting row's wins
    former: dict[str, list[BillingDay]] = {}
    for row in primary(FormerBillingDay).filter(subject__in=set(payers.values())).order_by("pk"):
        former.setdefault(row.subject, []).append(BillingDay(row.quota_day, row.until))
    return {
        subject: (*former.get(payer, ()), BillingDay(days.get(payer))) for subject, payer in payers.items()
    }


@lru_cache(maxsize=4096)
def _period_of(day: date, billing_days: tuple[BillingDay, ...]) -> tuple[date, date]:
    index = next(index for index, each in enumerate(billing_days) if day < each.until)
    since = max((each.until for each in billing_days[:index]), default=date.min)
    quota_day, until = billing_days[index]
    zone = timezone.get_default_timezone()
    noon = int(datetime.combine(day, time(12), zone).timestamp()) * 1000
    periods = periods_around(noon, MONTH * 1000, zone, quota_day)
    return max(local_day(periods.current), since), min(local_day(periods.next), until) - timedelta(days=1)
