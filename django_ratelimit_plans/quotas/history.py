"""What each subject has used of each quota, by day or by billing period. It reads the ledger in pieces."""

import json
from collections.abc import Iterable, Iterator
from datetime import date
from itertools import groupby
from typing import NamedTuple

from ..billing.bill import Totals
from ..core.errors import StoreError, logger
from ..core.rates import DAY, MONTH
from ..db.times import start_of_day
from ..models import UsageAccount
from ..models.base import primary
from ..rules.names import NamesByKey
from .batches import batches
from .ledger.ledgers import UsageLedger
from .ledger.pending import Amounts, parse_line
from .ledger.reading import read_journals, read_ledgers
from .ledger.references import pending_charges

SUBJECTS_AT_ONCE = 100
EPOCH = date(1970, 1, 2)  # so that its midnight is after 0 in any zone

# For each subject, its lines in the batches and journals, by their id.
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


def by_day(query: HistoryQuery) -> Iterator[Day]:
    first, last = query.start or date.min, query.end or date.max
    for ledgers in ledgers_in_pieces(query, unwritten_usage(query.subject)[0]):
        yield from (row for row in days_of(ledgers) if first <= row.day <= last)


def current_ledgers(query: HistoryQuery, *, with_unstated: bool = False) -> list[UsageLedger]:
    """Those of one subject, with what is yet to be written."""
    (ledgers,) = ledgers_in_pieces(query, unwritten_usage(query.subject)[0], with_unstated=with_unstated)
    return ledgers


def ledgers_in_pieces(
    query: HistoryQuery, unwritten: UnwrittenUsage, *, with_unstated: bool = False
) -> Iterator[list[UsageLedger]]:
    """Each holds all the accounts of some subjects. Not every database can stream one long query."""
    rows = primary(UsageAccount).filter(**({"limit_key": query.limit_key} if query.limit_key else {}))
    names = NamesByKey()
    start = start_of_day(max(query.start or EPOCH, EPOCH))

    def since(ledger: UsageLedger) -> int:
        """A change to an earlier period that is closed may be the adjustment of one that is asked for."""
        has_unstated = with_unstated and 0 < ledger.stated_until < start
        return read_back_from(ledger.stated_until) if has_unstated else start

    for subjects in [[query.subject]] if query.subject else _subjects(set(unwritten)):
        journals = journals_of(subjects, unwritten)
        found = read_ledgers(rows.filter(subject__in=subjects), since, journals)
        ledgers = [each for each in found.values() if query.limit_key in (None, each.limit_key)]
        for ledger in ledgers:
            ledger.name = names[ledger.limit_key]
        yield sorted(ledgers, key=lambda ledger: (ledger.subject, ledger.name))


def days_of(ledgers: Iterable[UsageLedger]) -> Iterator[Day]:
    """The accounts come by subject and name. A quota with a joined key has several for each."""
    for owner, group in groupby(ledgers, lambda ledger: (ledger.subject, ledger.name)):
        days: dict[date, Totals] = {}
        for split in (split for ledger in group for split in ledger.bill().splits):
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


def read_back_from(unstated_from: int) -> int:
    """Far enough for that period to be whole, and the one before: a grant may commit just after a closing."""
    return max(unstated_from - 2 * (MONTH + 2 * DAY) * 1000, 0)


def unwritten_usage(subject: str | None) -> tuple[UnwrittenUsage, bool]:
    """Use that the ledger may still lack, and whether that is all of it."""
    try:
        journals, is_current = read_journals(), True
    except StoreError as error:
        logger.warning("The store cannot be reached, so history may lack the last seconds: %s", error)
        journals, is_current = {}, False
    by_subject: UnwrittenUsage = {}
    wanted = json.dumps(subject) if subject else ""  # this spares parsing other subjects' lines
    for journal, amounts in (journals | batches.unwritten() | pending_charges()).items():
        for line, amount in amounts.items():
            if wanted in line and (use := parse_line(line, amount)) and use.subject:
                by_subject.setdefault(use.subject, {}).setdefault(journal, {})[line] = amount
    return by_subject, is_current


def journals_of(subject_ids: Iterable[str], unwritten: UnwrittenUsage) -> dict[str, Amounts]:
    """Those subjects' lines, by the id of their batch or journal."""
    journals: dict[str, Amounts] = {}
    for subject_id in subject_ids:
        for journal, amounts in unwritten.get(subject_id, {}).items():
            journals.setdefault(journal, {}).update(amounts)
    return journals
