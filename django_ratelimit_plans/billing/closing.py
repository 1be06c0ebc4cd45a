"""Closing billing periods that have ended, into statements.

Each account notes up to when its use is in statements, and the ledger moves that back if use comes late.
So only the accounts that have something to state are read.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from django.db import OperationalError

from ..core import clock
from ..core.algorithms import MAX_VALUE
from ..core.log import logger
from ..db.queries import current_transaction, write_transaction
from ..db.rows import BATCH_SIZE, in_batches
from ..models import Statement, UsageAccount
from ..models.base import primary
from .accounts import Account, accounts_of, read_grants, read_lines
from .entries import parse_line
from .history import SUBJECTS_AT_ONCE, OnItsWay, journals_of, on_its_way
from .ledger import add_journal, lock_accounts, update_accounts
from .period_bills import PeriodBill, period_bills, read_back_from
from .schedule import Schedule, schedules_of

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
    found = set()
    for some in in_batches(earliest, SUBJECTS_AT_ONCE):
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
    progress, adjusted = [], []
    with write_transaction():
        for accounts, bills in period_bills(_locked(due, now), lock=True):
            read_from = max(each.read_from for each in accounts)
            unclosed = [each for each in bills if not each.statements and each.start >= read_from]
            for each in unclosed:
                # A statement is kept for ever, so an address gets one only if something is due.
                is_worth_stating = each.total.overage if each.subject.startswith("ip:") else each.total.used
                if each.end <= now and (is_worth_stating or each.adjusts):
                    new.append(_statement(accounts[0], each))
                    adjusted += [earlier.statements[-1] for earlier in each.adjusts]
            waiting = [each for bill in unclosed if bill.end > now for each in (bill, *bill.adjusts)]
            stated_until = min((each.start for each in waiting), default=MAX_VALUE)
            progress += [(each, {"stated_until": stated_until}) for each in accounts]
        primary(Statement).bulk_create(new, BATCH_SIZE)
        primary(Statement).bulk_update(adjusted, ["stated_by_plan"], BATCH_SIZE)
        update_accounts(progress)


def _locked(due: Sequence[Account], now: int) -> list[Account]:
    """With their lines and grants. It locks as the ledger does, so nothing is added or closed meanwhile."""
    owners = {(each.subject, each.limit_key) for each in due}
    stored = accounts_of(primary(UsageAccount).filter(subject__in={subject for subject, _ in owners}))
    wanted = {each.id: each.subject for each in stored if (each.subject, each.limit_key) in owners}
    accounts, unstated_from = list(lock_accounts(wanted).values()), dict.fromkeys(owners, now)
    for each in accounts:
        owner = each.subject, each.limit_key
        unstated_from[owner] = min(each.stated_until, unstated_from[owner])
    since = {each.pk: read_back_from(unstated_from[each.subject, each.limit_key]) for each in accounts}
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
    return Statement(
        account_id=account.pk or 0,
        subject=bill.subject,
        limit_key=account.limit_key,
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
