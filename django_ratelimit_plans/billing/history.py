"""What each subject has used of each quota, by day or by billing period. It reads the ledger in pieces."""

import json
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from itertools import groupby
from typing import NamedTuple

from ..core import clock
from ..core.errors import StoreError
from ..core.log import logger
from ..db.retention import USAGE_DAYS
from ..db.times import local_day, start_of_day
from ..models import UsageAccount
from ..models.base import primary
from ..rules.keys import NamesByKey
from .accounts import Account
from .batches import batches
from .entries import Amounts, parse_line
from .journals import read_journals
from .period_bills import Totals, period_bills, read_back_from
from .reading import read_accounts
from .references import pending_charges

SUBJECTS_AT_ONCE = 100
EPOCH = date(1970, 1, 2)  # so that its midnight is after 0 in any zone

# For each subject, its lines in the batches and journals, by their id.
OnItsWay = dict[str, dict[str, Amounts]]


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
    overage: int  # if it is complete, what its statement asks for or would: the adjustment is included
    credits: int
    complete: bool  # it has ended, it lies inside the dates asked for, and the journals could be read


class Query(NamedTuple):
    subject: str | None = None
    limit_key: str | None = None
    start: date | None = None
    end: date | None = None


def by_day(query: Query) -> Iterator[Day]:
    first, last = query.start or date.min, query.end or date.max
    for accounts in _pieces(query, on_its_way(query.subject)[0]):
        yield from (row for row in days_of(accounts) if first <= row.day <= last)


def by_period(query: Query) -> Iterator[Period]:
    """A closed period that lies inside the dates has its statement's figures. Others have their days'."""
    now, (unwritten, is_current) = clock.now(), on_its_way(query.subject)
    start, end = query.start or date.min, query.end or date.max
    oldest_day = local_day(now) - timedelta(days=USAGE_DAYS)
    pieces = _pieces(query, unwritten, with_unstated=True)  # a period from before `start` may not be whole
    for bill in (each for accounts in pieces for _, bills in period_bills(accounts) for each in bills):
        first, last = local_day(bill.start), local_day(bill.end - 1)
        is_inside, total = start <= first and last <= end, Totals()
        for day, totals in bill.days.items():
            if start <= day <= end:
                total.add(totals)
        is_complete = is_current and is_inside and oldest_day <= first and bill.end <= now
        figures = total.used, total.overage + bill.adjustment * is_complete, total.credits, is_complete
        if is_inside and bill.statements:
            stated = [(each.used, each.overage + each.adjustment, each.credits) for each in bill.statements]
            used, overage, credits = map(sum, zip(*stated, strict=True))
            figures = used, overage, credits, True
        if any(figures[:3]):
            yield Period(bill.subject, bill.name, first, last, *figures)


def current_accounts(query: Query, *, with_unstated: bool = False) -> list[Account]:
    """Those of one subject, with what is yet to be written."""
    (accounts,) = _pieces(query, on_its_way(query.subject)[0], with_unstated=with_unstated)
    return accounts


def on_its_way(subject: str | None) -> tuple[OnItsWay, bool]:
    """Use that the ledger may still lack, and whether that is all of it."""
    try:
        journals, is_current = read_journals(), True
    except StoreError as error:
        logger.warning("The store cannot be reached, so history may lack the last seconds: %s", error)
        journals, is_current = {}, False
    by_subject: OnItsWay = {}
    wanted = json.dumps(subject) if subject else ""  # this spares parsing other subjects' lines
    for journal, amounts in (journals | batches.unwritten() | pending_charges()).items():
        for line, amount in amounts.items():
            if wanted in line and (use := parse_line(line, amount)) and use.entry.subject:
                by_subject.setdefault(use.entry.subject, {}).setdefault(journal, {})[line] = amount
    return by_subject, is_current


def journals_of(subject_ids: Iterable[str], unwritten: OnItsWay) -> dict[str, Amounts]:
    """Those subjects' lines, by the id of their batch or journal."""
    journals: dict[str, Amounts] = {}
    for subject_id in subject_ids:
        for journal, amounts in unwritten.get(subject_id, {}).items():
            journals.setdefault(journal, {}).update(amounts)
    return journals


def _pieces(query: Query, unwritten: OnItsWay, *, with_unstated: bool = False) -> Iterator[list[Account]]:
    """Each holds all the accounts of some subjects. Not every database can stream one long query."""
    rows = primary(UsageAccount).filter(**({"limit_key": query.limit_key} if query.limit_key else {}))
    names = NamesByKey()
    start = start_of_day(max(query.start or EPOCH, EPOCH))

    def since(account: Account) -> int:
        """A change to an earlier period that is closed may be the adjustment of one that is asked for."""
        has_unstated = with_unstated and 0 < account.stated_until < start
        return read_back_from(account.stated_until) if has_unstated else start

    for subjects in [[query.subject]] if query.subject else _subjects(set(unwritten)):
        journals = journals_of(subjects, unwritten)
        found = read_accounts(rows.filter(subject__in=subjects), since, journals)
        accounts = [each for each in found.values() if query.limit_key in (None, each.limit_key)]
        for account in accounts:
            account.name = names[account.limit_key]
        yield sorted(accounts, key=lambda account: (account.subject, account.name))


def days_of(accounts: Iterable[Account]) -> Iterator[Day]:
    """The accounts come by subject and name. A quota with a joined key has several for each."""
    for owner, group in groupby(accounts, lambda account: (account.subject, account.name)):
        days: dict[date, Totals] = {}
        for split in (split for account in group for split in account.bill().splits):
            days.setdefault(split.line.day, Totals()).add(split)
        for day, total in sorted(days.items()):
            if any(figures := (total.used, total.overage, total.credits, total.owed)):
                yield Day(*owner, day, *figures)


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
