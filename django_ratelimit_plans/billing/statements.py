"""Statements: closing billing periods that have ended, reading the results, and marking them as invoiced.

statements() calls close_periods(), which writes any pending usage, takes each ended period's sums from
period_bills.py, and stores them. If a closed period's overage changes later, its figures stay as they are,
and the difference is an adjustment on the next statement. So is a waiver.

An account's `stated_until` says up to when its usage is in statements, and late usage moves it back. So
only the accounts that have something to state are read.

Statements are never pruned, which is why an anonymous address gets one only if it has overage.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.db import OperationalError
from django.db.models import F

from .. import models
from ..core import clock
from ..core.algorithms import MAX_VALUE
from ..core.bounded import BATCH_SIZE, in_batches
from ..core.errors import logger
from ..db.queries import current_transaction, write_transaction
from ..db.retention import USAGE_DAYS
from ..db.rows import in_pages
from ..db.times import to_aware
from ..models import UsageAccount
from ..models.base import primary
from ..quotas.breakdown import BreakdownRow, Part, add_up_by, clean_names
from ..quotas.history import SUBJECTS_AT_ONCE, UnwrittenUsage, journals_of, read_back_from, unwritten_usage
from ..quotas.ledger.ledgers import UsageLedger, ledgers_of, read_grants, read_lines
from ..quotas.ledger.pending import parse_journals
from ..quotas.ledger.references import clean_reference
from ..quotas.ledger.writing import add_journal, lock_accounts, update_accounts
from ..rules.names import NamesByKey
from ..subscriptions.schedule import Schedule, schedules_of
from .period_bills import PeriodBill, period_bills

MAX_DEADLOCKS = 5
T = TypeVar("T")
ROWS_AT_ONCE = 500


@dataclass(slots=True)
class Statement:
    """A models.Statement row, as the public statements() returns it."""

    id: int
    subject: str
    name: str
    start: datetime
    end: datetime  # the first moment of the next period
    plan: str | None
    used: int
    included: int
    credits: int
    overage: int
    adjustment: int
    # The overage and the adjustment, by the plan that they were used under.
    due_by_plan: dict[str | None, int]
    invoice: str | None  # the reference that it was marked with

    def mark_invoiced(self, reference: Any) -> bool:
        """Records the invoice's reference. Returns False if the statement has that reference already.

        A different reference raises ValueError, since the customer would then have two invoices.
        """
        reference, row = clean_reference(reference), primary(models.Statement).filter(pk=self.id)
        with write_transaction():
            is_first = bool(row.filter(invoice="").update(invoice=reference))
            self.invoice = row.select_for_update().get().invoice
        if self.invoice != reference:
            raise ValueError(f"Statement {self.id} has been invoiced as {self.invoice!r} already.")
        return is_first

    async def amark_invoiced(self, reference: Any) -> bool:
        return await sync_to_async(self.mark_invoiced)(reference)

    def breakdown(self, by: Any) -> list[BreakdownRow]:
        """Its `used`, added up by tags, by "member" or by "day". Later usage does not change the result."""
        names = clean_names(by)
        if names != ["day"] and self.start < to_aware(clock.now()) - timedelta(days=USAGE_DAYS):
            raise ValueError(f"Tags and members are kept for {USAGE_DAYS} days, and this statement is older.")
        return add_up_by(names, stated_parts(self.id))

    async def abreakdown(self, by: Any) -> list[BreakdownRow]:
        return await sync_to_async(self.breakdown)(by)


def statements(subject_id: str | None, invoiced: bool | None) -> Iterator[Statement]:
    """Closes the periods that have ended, and returns an iterator that reads statements, the oldest first."""
    close_periods(subject_id)
    rows = primary(models.Statement).filter(**({"subject": subject_id} if subject_id else {}))
    if invoiced is not None:
        rows = rows.exclude(invoice="") if invoiced else rows.filter(invoice="")
    return map(partial(_public, NamesByKey()), _oldest_first(rows.defer("lines").order_by("start", "pk")))


def stated_parts(pk: int) -> Iterator[Part]:
    """A statement's usage by day and by group, as it stood at closing."""
    lines, used = primary(models.Statement).values_list("lines", "used").get(pk=pk)
    days = {line: date.fromordinal(day) for line, day, _ in lines or ()}
    yield from [(None, "", used)] if lines is None else ((days[line], "", each) for line, _, each in lines)
    rows = primary(models.UsageGroup).filter(line__in=days, stated__isnull=False)
    for line, group, stated in rows.values_list("line", "group", "stated"):
        yield from ((days[line], group, stated), (days[line], "", -stated))  # the whole line came above


def invoice_of(statement: Statement) -> str:
    """Reads the statement's invoice reference afresh. It is empty if there is none."""
    reference: str = primary(models.Statement).values_list("invoice", flat=True).get(pk=statement.id)
    return reference


def close_periods(subject_id: str | None) -> None:
    """Makes statements for the ended periods of one subject, or of all, a few accounts at a time."""
    now = clock.now()
    unwritten, is_current = unwritten_usage(subject_id)
    if not is_current:
        logger.warning("No period is closed until the store can be reached.")
        return
    despite_deadlock(partial(write_pending, unwritten, _subjects_with_late_usage(unwritten, now)))
    accounts = primary(UsageAccount).filter(stated_until__lt=now).exclude(subject="")
    for pks in in_pages(accounts.filter(subject=subject_id) if subject_id else accounts, SUBJECTS_AT_ONCE):
        ledgers = ledgers_of(accounts.filter(pk__in=pks))
        schedules = schedules_of({each.payer_id for each in ledgers})
        if due := [each for each in ledgers if _is_due(each, schedules[each.payer_id], now)]:
            despite_deadlock(partial(write_pending, unwritten, {each.subject for each in due}))
            despite_deadlock(partial(_close, due, now))


def despite_deadlock(job: Callable[[], T]) -> T:
    """Runs the job, and tries again after a deadlock unless the caller has a transaction open.

    MySQL also locks the gaps between rows, so it can deadlock with a worker whatever the order of locking.
    """
    for _ in range(0 if current_transaction() else MAX_DEADLOCKS):
        with suppress(OperationalError):
            return job()
    return job()


def _is_due(ledger: UsageLedger, schedule: Schedule, now: int) -> bool:
    return not ledger.stated_until or schedule.period_at(ledger.stated_until).end <= now


def _subjects_with_late_usage(unwritten: UnwrittenUsage, now: int) -> set[str]:
    """The subjects that have pending usage in a billing period that has ended."""
    earliest: dict[tuple[str, str], int] = {}  # by subject and payer
    for journals in unwritten.values():
        for usage in parse_journals(*journals.values()):
            key = usage.subject, usage.payer or usage.subject
            earliest[key] = min(usage.at, earliest.get(key, MAX_VALUE))
    found = set()
    for some in in_batches(earliest, SUBJECTS_AT_ONCE):
        schedules = schedules_of({payer for _, payer in some})
        found |= {key[0] for key in some if earliest[key] <= schedules[key[1]].period_at(now).start}
    return found


def write_pending(unwritten: UnwrittenUsage, subject_ids: Iterable[str]) -> None:
    """Adds these subjects' pending usage to the ledger. Receipts keep its workers from adding it again."""
    for journal, amounts in journals_of(subject_ids, unwritten).items():
        add_journal(journal, amounts)


def _close(due: Sequence[UsageLedger], now: int) -> None:
    """Stores a statement for each ended period of the accounts, and moves their `stated_until` on."""
    new: list[models.Statement] = []
    progress, adjusted, waivers = [], [], []
    with write_transaction():
        for ledgers, bills in period_bills(lock_and_read(due, since=now), lock=True):
            read_from = max(each.read_from for each in ledgers)
            unclosed = [each for each in bills if not each.statements and each.start >= read_from]
            for each in unclosed:
                # A statement is kept for ever, so an address gets one only if something is due.
                is_worth_stating = each.total.overage if each.subject.startswith("ip:") else each.total.used
                if each.end <= now and (is_worth_stating or each.adjusts or each.waivers):
                    new.append(_new_statement(ledgers[0], each))
                    adjusted += [earlier.statements[-1] for earlier in each.adjusts]
                    waivers += each.waivers
            waiting = [each for bill in unclosed if bill.end > now for each in (bill, *bill.adjusts)]
            stated_until = min((each.start for each in waiting), default=MAX_VALUE)
            progress += [(each, {"stated_until": stated_until}) for each in ledgers]
        primary(models.Statement).bulk_create(new, BATCH_SIZE)
        primary(models.Statement).bulk_update(adjusted, ["stated_by_plan"], BATCH_SIZE)
        primary(models.Waiver).bulk_update(waivers, ["parts"], BATCH_SIZE)
        _close_groups(
            [ledger.pk for ledger, _ in progress], {pk for row in new for pk, _, _ in row.lines or ()}
        )
        update_accounts(progress)


def _close_groups(account_pks: list[Any], line_pks: set[int]) -> None:
    """Notes what the groups of those lines have used, so that late usage changes no statement's breakdown."""
    unstated = primary(models.UsageGroup).select_for_update().filter(stated=None)
    with_groups = set(unstated.filter(line__account__in=account_pks).values_list("line", flat=True))
    for pks in in_batches(sorted(with_groups & line_pks)):
        unstated.filter(line__in=pks).update(stated=F("used"))


def lock_and_read(due: Sequence[UsageLedger], since: int) -> list[UsageLedger]:
    """Locks every account of the same subjects and quotas, and reads their lines and grants.

    It reads from `since`, or from earlier if statements lack usage. A write of usage takes the same locks,
    so nothing is added or closed until the commit.
    """
    owners = {(each.subject, each.limit_key) for each in due}
    stored = ledgers_of(primary(UsageAccount).filter(subject__in={subject for subject, _ in owners}))
    wanted = {each.id: each.subject for each in stored if (each.subject, each.limit_key) in owners}
    ledgers, unstated_from = list(lock_accounts(wanted).values()), dict.fromkeys(owners, since)
    for each in ledgers:
        owner = each.subject, each.limit_key
        unstated_from[owner] = min(each.stated_until, unstated_from[owner])
    starts = {each.pk: read_back_from(unstated_from[each.subject, each.limit_key]) for each in ledgers}
    read_lines(ledgers, starts, lock=True)
    read_grants(ledgers)
    return ledgers


def _new_statement(ledger: UsageLedger, bill: PeriodBill) -> models.Statement:
    """Makes a period's statement, unsaved. Earlier statements that it adjusts are updated in memory."""
    adjustment, due = bill.adjustment, bill.overage_by_plan.copy()
    due.update(bill.due_to_waivers)
    for earlier in bill.adjusts:
        changes, row = earlier.unstated(), earlier.statements[-1]
        due.update(changes)
        row.stated_by_plan |= {plan: row.stated_by_plan.get(plan, 0) + each for plan, each in changes.items()}
    return models.Statement(
        account_id=ledger.pk or 0,
        subject=bill.subject,
        limit_key=ledger.limit_key,
        start=bill.start,
        end=bill.end,
        plan=bill.plan or next(reversed(due), ""),
        used=bill.total.used,
        included=bill.total.included,
        credits=bill.total.credits,
        overage=bill.total.overage,
        adjustment=adjustment,
        due_by_plan={plan: amount for plan, amount in due.items() if amount},
        stated_by_plan=dict(bill.overage_by_plan),
        lines=[(each.line.pk, each.line.day.toordinal(), each.line.used) for _, each in bill.splits],
    )


def _oldest_first(rows: Any) -> Iterator[models.Statement]:
    """Reads statements a page at a time, by start and then pk.

    Most statements of a month have the same start. Two queries each follow an index, where one with OR
    would not.
    """
    some = list(rows[:ROWS_AT_ONCE])
    while some:
        yield from some
        last = some[-1]
        same_start, later = rows.filter(start=last.start, pk__gt=last.pk), rows.filter(start__gt=last.start)
        some = list(same_start[:ROWS_AT_ONCE]) or list(later[:ROWS_AT_ONCE])


def _public(names: NamesByKey, row: models.Statement) -> Statement:
    return Statement(
        id=row.pk,
        subject=row.subject,
        name=names[row.limit_key],
        start=to_aware(row.start),
        end=to_aware(row.end),
        plan=row.plan or None,
        used=row.used,
        included=row.included,
        credits=row.credits,
        overage=row.overage,
        adjustment=row.adjustment,
        due_by_plan={plan or None: amount for plan, amount in row.due_by_plan.items()},
        invoice=row.invoice or None,
    )
