"""What each subject has used of each quota, by day or by billing period. It reads the ledger in pieces."""

import json
import logging
from collections.abc import Iterator
from datetime import date, timedelta
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from django.utils import timezone

from ..core import clock
from ..core.errors import StoreError
from ..core.periods import BillingDay, period_at
from ..core.rates import MONTH
from ..db.retention import USAGE_DAYS
from ..db.times import local_day, start_of_day
from ..models import Assignment, FormerBillingDay, KnownSubject, UsageAccount
from ..models.base import primary
from .accounts import Account
from .batches import batches
from .entries import Amounts
from .journals import read_journals
from .ledger import add_old_rows, parse_any_line
from .reading import Accounts, read_accounts

logger = logging.getLogger("django_ratelimit_plans")

SUBJECTS_AT_ONCE = 100
EPOCH = date(1970, 1, 2)  # so that its midnight is after 0 in any zone


class Day(NamedTuple):
    subject: str
    name: str
    day: date
    used: int  # in all: of the period's amount, of credits, as overage, and owed
    overage: int
    credits: int  # spent
    owed: int  # past a hard quota, and not paid since by credits or a larger amount


class Period(NamedTuple):
    subject: str
    name: str
    first_day: date
    last_day: date
    used: int
    overage: int
    credits: int
    complete: bool  # it has ended, it lies inside the dates asked for, and the journals could be read


class Query(NamedTuple):
    subject: str | None = None
    name: str | None = None
    start: date | None = None
    end: date | None = None


def by_day(query: Query) -> Iterator[Day]:
    journals, _ = _on_its_way(query.subject)
    for days in _pieces(query, journals):
        yield from days


class _DayUntil(NamedTuple):
    quota_day: int | None
    until: date = date.max  # the first day on which it no longer holds


def by_period(query: Query) -> Iterator[Period]:
    """A change of the billing day shortens a period, so that no day is in two."""
    today, (journals, is_current) = local_day(clock.now()), _on_its_way(query.subject)
    first_whole_day = max(query.start or date.min, today - timedelta(days=USAGE_DAYS))
    last_whole_day = min(query.end or date.max, today - timedelta(days=1))
    for days in _pieces(query, journals):
        billing_days = _billing_days({row.subject for row in days})
        keyed = [
            ((row.subject, row.name, _period_of(row.day, billing_days[row.subject])), row) for row in days
        ]
        for (subject, name, (first, last)), pairs in groupby(keyed, itemgetter(0)):
            used, overage, credits = map(sum, zip(*(row[3:6] for _, row in pairs), strict=True))
            is_complete = is_current and first_whole_day <= first and last <= last_whole_day
            yield Period(subject, name, first, last, used, overage, credits, is_complete)


def _on_its_way(subject: str | None) -> tuple[dict[str, dict[str, Amounts]], bool]:
    """For each subject, its lines in the batches and journals. False if some may be missing."""
    add_old_rows()
    try:
        journals, is_current = read_journals(), True
    except StoreError as error:
        logger.warning("The store cannot be reached, so history may lack the last seconds: %s", error)
        journals, is_current = {}, False
    by_subject: dict[str, dict[str, Amounts]] = {}
    wanted = json.dumps(subject) if subject else ""  # this spares parsing other subjects' lines
    for journal, amounts in (journals | batches.unwritten()).items():
        for line, amount in amounts.items():
            if wanted in line and (use := parse_any_line(line, amount)) and use.entry.subject:
                by_subject.setdefault(use.entry.subject, {}).setdefault(journal, {})[line] = amount
    return by_subject, is_current


def _pieces(query: Query, on_its_way: dict[str, dict[str, Amounts]]) -> Iterator[list[Day]]:
    """Each holds all the rows of some subjects. Not every database can stream one long query."""
    rows = primary(UsageAccount).filter(**({"name": query.name} if query.name else {}))
    first, last = query.start or date.min, query.end or date.max
    since = start_of_day(max(first, EPOCH))

    def named(found: Accounts) -> list[Account]:
        return [each for each in found.by_key.values() if query.name in (None, "", each.name)]

    for subjects in [[query.subject]] if query.subject else _subjects(set(on_its_way)):
        journals: dict[str, Amounts] = {}
        for subject in subjects:
            for journal, amounts in on_its_way.get(subject, {}).items():
                journals.setdefault(journal, {}).update(amounts)
        _, accounts = read_accounts(rows.filter(subject__in=subjects), lambda _: since, journals, named)
        accounts.sort(key=lambda account: (account.subject, account.name))
        yield [row for account in accounts for row in _days_of(account) if first <= row.day <= last]


def _days_of(account: Account) -> Iterator[Day]:
    sums: dict[date, list[int]] = {}
    for split in account.bill().splits:
        total = sums.setdefault(split.line.day, [0, 0, 0, 0])
        used = split.included + split.credits + split.overage + split.owed
        for index, amount in enumerate((used, split.overage, split.credits, split.owed)):
            total[index] += amount
    return (
        Day(account.subject, account.name, day, *total) for day, total in sorted(sums.items()) if any(total)
    )


def _subjects(unwritten: set[str]) -> Iterator[list[str]]:
    """Those that have an account, and those whose first use is yet to be written, a few at a time."""
    ids, last = primary(UsageAccount).values_list("subject", flat=True).distinct().order_by("subject"), ""
    waiting = sorted(unwritten, reverse=True)
    while stored := list(ids.filter(subject__gt=last)[:SUBJECTS_AT_ONCE]):
        subjects, last = [each for each in stored if each not in unwritten], stored[-1]
        while waiting and waiting[-1] <= last:
            subjects.append(waiting.pop())
        yield subjects
    while waiting:
        yield [waiting.pop() for _ in waiting[:SUBJECTS_AT_ONCE]]


def _billing_days(subjects: set[str]) -> dict[str, tuple[_DayUntil, ...]]:
    """For each subject, the earliest first. A member has its organisation's."""
    members = primary(KnownSubject).filter(subject__in=subjects).exclude(counted_as="")
    payers = {subject: subject for subject in subjects} | dict(members.values_list("subject", "counted_as"))
    assignments = primary(Assignment).filter(subject__in=set(payers.values())).exclude(quota_day=None)
    days = dict(assignments.order_by("-slot").values_list("subject", "quota_day"))  # the lasting row's wins
    former: dict[str, list[_DayUntil]] = {}
    for row in primary(FormerBillingDay).filter(subject__in=set(payers.values())).order_by("pk"):
        former.setdefault(row.subject, []).append(_DayUntil(row.quota_day, row.until))
    return {
        subject: (*former.get(payer, ()), _DayUntil(days.get(payer))) for subject, payer in payers.items()
    }


@lru_cache(maxsize=4096)
def _period_of(day: date, billing_days: tuple[_DayUntil, ...]) -> tuple[date, date]:
    index = next(index for index, each in enumerate(billing_days) if day < each.until)
    since = max((each.until for each in billing_days[:index]), default=date.min)
    quota_day, until = billing_days[index]
    zone = timezone.get_default_timezone()
    start, end = period_at(start_of_day(day), MONTH * 1000, zone, BillingDay(quota_day))
    return max(local_day(start), since), min(local_day(end), until) - timedelta(days=1)
