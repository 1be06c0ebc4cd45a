"""What each subject has used of each quota, including usage that is not yet written.

The ledger is read a few subjects at a time, so that an export of any size takes little memory.
"""

import json
from collections.abc import Iterable, Iterator
from datetime import date
from itertools import groupby
from typing import NamedTuple

from ..billing.bill import Totals
from ..core.bounded import in_batches
from ..core.errors import StoreError, logger
from ..core.rates import DAY, MONTH
from ..db.rows import in_pages
from ..db.times import start_of_day
from ..models import UsageAccount
from ..models.base import primary
from ..rules.names import NamesByKey
from .batches import batches
from .ledger.ledgers import UsageLedger
from .ledger.pending import Amounts, parse_journal_line
from .ledger.reading import read_journals, read_ledgers
from .ledger.references import pending_charges

SUBJECTS_AT_ONCE = 100
EPOCH = date(1970, 1, 2)  # so that its midnight is after 0 in any zone

# For each subject, its pending usage by the id of the batch or journal.
UnwrittenUsage = dict[str, dict[str, Amounts]]


class Day(NamedTuple):
    subject: str
    name: str
    day: date
    used: int  # in all: of the period's amount, of credits, as overage, and owed
    overage: int
    credits: int  # spent
    owed: int  # past a hard quota, and not paid since by credits or a larger amount


class HistoryQuery(NamedTuple):
    subject: str | None = None
    limit_key: str | None = None
    start: date | None = None
    end: date | None = None
    group_days: tuple[date, date] | None = None  # the first and last day for which a breakdown is wanted

    @property
    def days(self) -> tuple[date, date]:
        return self.start or date.min, self.end or date.max


def by_day(query: HistoryQuery) -> Iterator[Day]:
    first, last = query.days
    for ledgers in ledgers_in_pieces(query, unwritten_usage(query.subject)[0]):
        yield from (row for row in days_of(ledgers) if first <= row.day <= last)


def current_ledgers(query: HistoryQuery, *, with_unstated: bool = False) -> list[UsageLedger]:
    """The ledgers of the query's one subject, including pending usage."""
    (ledgers,) = ledgers_in_pieces(query, unwritten_usage(query.subject)[0], with_unstated=with_unstated)
    return ledgers


def ledgers_in_pieces(
    query: HistoryQuery, unwritten: UnwrittenUsage, *, with_unstated: bool = False
) -> Iterator[list[UsageLedger]]:
    """Yields lists of ledgers, each with all the accounts of some subjects, by subject and name.

    Not every database can stream one long query. `with_unstated` also reads back to usage that no
    statement has.
    """
    rows = primary(UsageAccount).filter(**({"limit_key": query.limit_key} if query.limit_key else {}))
    names = NamesByKey()
    start = start_of_day(max(query.start or EPOCH, EPOCH))

    def since(ledger: UsageLedger) -> int:
        """A change to an earlier, closed period may be an adjustment in a period that is asked for."""
        has_unstated = with_unstated and 0 < ledger.stated_until < start
        return read_back_from(ledger.stated_until) if has_unstated else start

    for subjects in [[query.subject]] if query.subject else _subjects(set(unwritten)):
        journals = journals_of(subjects, unwritten)
        found = read_ledgers(rows.filter(subject__in=subjects), since, journals, group_days=query.group_days)
        ledgers = [each for each in found.values() if query.limit_key in (None, each.limit_key)]
        for ledger in ledgers:
            ledger.name = names[ledger.limit_key]
        yield sorted(ledgers, key=lambda ledger: (ledger.subject, ledger.name))


def days_of(ledgers: Iterable[UsageLedger]) -> Iterator[Day]:
    """Adds up the ledgers' bills by day. The ledgers must be sorted by subject and name.

    A quota whose `per` joins several keys has several accounts for one subject, and they are added
    together.
    """
    for owner, group in groupby(ledgers, lambda ledger: (ledger.subject, ledger.name)):
        days: dict[date, Totals] = {}
        for split in (split for ledger in group for split in ledger.bill().splits):
            days.setdefault(split.line.day, Totals()).add(split)
        for day, total in sorted(days.items()):
            if any(figures := (total.used, total.overage, total.credits, total.owed)):
                yield Day(*owner, day, *figures)


def _subjects(unwritten: set[str]) -> Iterator[list[str]]:
    """Yields subject ids a few at a time: those with an account, and those with only pending usage."""
    waiting = sorted(unwritten, reverse=True)
    for stored in in_pages(primary(UsageAccount).distinct(), SUBJECTS_AT_ONCE, "subject", after=""):
        subjects = [each for each in stored if each not in unwritten]
        while waiting and waiting[-1] <= stored[-1]:
            subjects.append(waiting.pop())
        yield subjects
    yield from in_batches(reversed(waiting), SUBJECTS_AT_ONCE)


def read_back_from(unstated_from: int) -> int:
    """The time from which to read lines, given the time from which statements lack usage.

    It covers that whole period and the one before, since a grant may commit just after a period is closed.
    """
    return max(unstated_from - 2 * (MONTH + 2 * DAY) * 1000, 0)


def unwritten_usage(subject: str | None) -> tuple[UnwrittenUsage, bool]:
    """The pending usage of one subject or of all, and whether the store's journals could be read."""
    try:
        journals, is_current = read_journals(), True
    except StoreError as error:
        logger.warning("The store cannot be reached, so history may lack the last seconds: %s", error)
        journals, is_current = {}, False
    by_subject: UnwrittenUsage = {}
    wanted = json.dumps(subject) if subject else ""  # this spares parsing other subjects' lines
    for journal, amounts in (journals | batches.unwritten() | pending_charges()).items():
        for line, amount in amounts.items():
            if wanted in line and (usage := parse_journal_line(line, amount)) and usage.subject:
                by_subject.setdefault(usage.subject, {}).setdefault(journal, {})[line] = amount
    return by_subject, is_current


def journals_of(subject_ids: Iterable[str], unwritten: UnwrittenUsage) -> dict[str, Amounts]:
    """The pending usage of those subjects, by the id of its batch or journal."""
    journals: dict[str, Amounts] = {}
    for subject_id in subject_ids:
        for journal, amounts in unwritten.get(subject_id, {}).items():
            journals.setdefault(journal, {}).update(amounts)
    return journals
