"""Closing billing periods that have ended, into statements.

Each account notes up to when its use is in statements, and the ledger moves that back if use comes late.
So only the accounts that have something to state are read.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from django.db import OperationalError

from ..core import clock
from ..core.algorithms import MAX_VALUE
from ..db.queries import current_transaction, write_transaction
from ..db.rows import BATCH_SIZE, insert_and_lock
from ..models import Statement, UsageAccount
from ..models.base import primary
from .accounts import Account, accounts_of, read_grants, read_lines
from .entries import parse_line
from .history import SUBJECTS_AT_ONCE, OnItsWay, journals_of, on_its_way
from .ledger import add_journal
from .period_bills import PeriodBill, period_bills, read_back_from
from .schedule import Schedule, schedules_of

logger = logging.getLogger("django_ratelimit_plans")

MAX_DEADLOCKS = 5


def close_periods(subject_id: str | None) -> None:
    """For one subject, or for all. It takes the same memory however many there are."""
    now = clock.now()
    unwritten, is_current = on_its_way(subject_id)
    if not is_current:
        logger.warning("No period is closed until the store can be reached.")
        return
    _despite_deadlock(partial(_write, unwritten, _with_use_in_ended_periods(unwritten, now)))
    for accounts in _unstated_accounts(subject_id, now):
        schedules = schedules_of({each.payer_id for each in accounts})
        if due := [each for each in accounts if _is_due(each, schedules[each.payer_id], now)]:
            _despite_deadlock(partial(_write, unwritten, {each.subject for each in due}))
            _despite_deadlock(partial(_close, due, now))


def _despite_deadlock(job: Callable[[], None]) -> None:
    """MySQL also locks the gaps between rows, so it can deadlock with a worker in any order of locking."""
    for _ in range(0 if current_transaction() else MAX_DEADLOCKS):
        with suppress(OperationalError):
            return job()
    return job()


def _is_due(account: Account, schedule: Schedule, now: int) -> bool:
    return not account.stated_until or schedule.period_at(account.stated_until).end <= now


def _with_use_in_ended_periods(unwritten: OnItsWay, now: int) -> set[str]:
    earliest: dict[tuple[str, str], int] = {}  # by subject and payer
    for journals in unwritten.values():
        for use in (parse_line(*line) for amounts in journals.values() for line in amounts.items()):
            if use:
                key = use.entry.subject, use.entry.payer or use.entry.subject
                earliest[key] = min(use.entry.at, earliest.get(key, MAX_VALUE))
    found, keys = set(), iter(earliest)
    while some := list(islice(keys, SUBJECTS_AT_ONCE)):
        schedules = schedules_of({payer for _, payer in some})
        found |= {key[0] for key in some if earliest[key] <= schedules[key[1]].period_at(now).start}
    return found


def _write(unwritten: OnItsWay, subject_ids: Iterable[str]) -> None:
    """Workers would write these subjects' use within seconds. Receipts keep them from adding it again."""
    for journal, amounts in journals_of(subject_ids, unwritten).items():
        add_journal(journal, amounts)


def _unstated_accounts(subject_id: str | None, now: int) -> Iterator[list[Account]]:
    rows = primary(UsageAccount).filter(stated_until__lt=now).exclude(subject="").order_by("pk")
    rows, last = rows.filter(subject=subject_id) if subject_id else rows, 0
    while some := accounts_of(rows.filter(pk__gt=last)[:SUBJECTS_AT_ONCE]):
        yield some
        last = some[-1].pk or 0


def _close(due: Sequence[Account], now: int) -> None:
    new: list[Statement] = []
    by_progress: dict[int, list[int | None]] = {}
    with write_transaction():
        for accounts, bills in period_bills(_locked(due, now), lock=True):
            read_from = max(each.read_from for each in accounts)
            unclosed = [each for each in bills if not each.statements and each.start >= read_from]
            new += [
                _statement(accounts[0], each)
                for each in unclosed
                if each.end <= now and (each.total.used or each.adjusts)
            ]
            waiting = [each for bill in unclosed if bill.end > now for each in (bill, *bill.adjusts)]
            stated_until = min((each.start for each in waiting), default=MAX_VALUE)
            by_progress.setdefault(stated_until, []).extend(each.pk for each in accounts)
        primary(Statement).bulk_create(new, BATCH_SIZE)
        for stated_until, pks in by_progress.items():
            primary(UsageAccount).filter(pk__in=pks).update(stated_until=stated_until)


def _locked(due: Sequence[Account], now: int) -> list[Account]:
    """With their lines and grants. It locks as the ledger does, so nothing is added or closed meanwhile."""
    owners = {(each.subject, each.name) for each in due}
    rows = primary(UsageAccount).filter(subject__in={subject for subject, _ in owners})

    def own_accounts() -> list[Account]:
        return [each for each in accounts_of(rows) if (each.subject, each.name) in owners]

    blanks = [UsageAccount(tag=each.tag, name=each.name, subject=each.subject) for each in own_accounts()]
    if blanks:
        insert_and_lock(blanks, ["tag", "name"])
    accounts, unstated_from = own_accounts(), dict.fromkeys(owners, now)
    for each in accounts:
        unstated_from[each.subject, each.name] = min(
            each.stated_until, unstated_from[each.subject, each.name]
        )
    since = {each.pk: read_back_from(unstated_from[each.subject, each.name]) for each in accounts}
    read_lines(accounts, since, lock=True)
    read_grants(accounts)
    return accounts


def _statement(account: Account, bill: PeriodBill) -> Statement:
    """It also notes on earlier statements that their changes are now stated."""
    adjustment, due = bill.adjustment, bill.overage_by_plan.copy()
    for earlier in bill.adjusts:
        changes, row = earlier.unstated(), earlier.statements[-1]
        due.update(changes)
        row.stated_by_plan |= {plan: row.stated_by_plan.get(plan, 0) + each for plan, each in changes.items()}
        row.save(update_fields=["stated_by_plan"])
    return Statement(
        account_id=account.pk or 0,
        subject=bill.subject,
        name=bill.name,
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
    )
