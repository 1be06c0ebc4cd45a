"""Closing billing periods that have ended, into statements.

Each account notes up to when its use is in statements, and the ledger moves that back if use comes late.
So only the accounts that have something to state are read.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from ..core import clock
from ..core.algorithms import MAX_VALUE
from ..core.rates import DAY, MONTH
from ..db.queries import write_transaction
from ..db.retention import USAGE_DAYS
from ..db.rows import BATCH_SIZE, insert_and_lock
from ..models import Statement, UsageAccount
from ..models.base import primary
from .accounts import Account, accounts_of, read_grants, read_lines
from .entries import Amounts
from .history import SUBJECTS_AT_ONCE, OnItsWay, on_its_way
from .ledger import add_journal, parse_any_line
from .period_bills import PeriodBill, by_owner, period_around, period_bills, read_statements
from .schedule import Schedule, schedules_of

logger = logging.getLogger("django_ratelimit_plans")

LONGEST_PERIOD = (MONTH // DAY + 2) * DAY * 1000


def close_periods(subject_id: str | None) -> None:
    """For one subject, or for all. It takes the same memory however many there are."""
    now = clock.now()
    unwritten, is_current = on_its_way(subject_id)
    if not is_current:
        logger.warning("No period is closed until the store can be reached.")
        return
    _write(unwritten, _with_use_in_ended_periods(unwritten, now))
    for accounts in _unstated_accounts(subject_id, now):
        schedules = schedules_of({each.subject for each in accounts})
        due = [each for each in accounts if _is_due(each, schedules[each.subject], now)]
        if due:
            _write(unwritten, {each.subject for each in due})
            with write_transaction():
                _close(due, schedules, now)


def _is_due(account: UsageAccount, schedule: Schedule, now: int) -> bool:
    return not account.stated_until or schedule.period_at(account.stated_until).end <= now


def _with_use_in_ended_periods(unwritten: OnItsWay, now: int) -> list[str]:
    found, subject_ids = [], iter(unwritten)
    while some := list(islice(subject_ids, SUBJECTS_AT_ONCE)):
        for subject_id, schedule in schedules_of(some).items():
            uses = [
                parse_any_line(*line) for lines in unwritten[subject_id].values() for line in lines.items()
            ]
            if any(use and use.entry.at <= schedule.period_at(now).start for use in uses):
                found.append(subject_id)
    return found


def _write(unwritten: OnItsWay, subject_ids: Iterable[str]) -> None:
    """Workers would write these subjects' use within seconds. Receipts keep them from adding it again."""
    journals: dict[str, Amounts] = {}
    for subject_id in subject_ids:
        for journal, amounts in unwritten.pop(subject_id, {}).items():
            journals.setdefault(journal, {}).update(amounts)
    for journal, amounts in journals.items():
        add_journal(journal, amounts)


def _unstated_accounts(subject_id: str | None, now: int) -> Iterator[list[UsageAccount]]:
    rows = primary(UsageAccount).filter(stated_until__lt=now).exclude(subject="").order_by("pk")
    rows, last = rows.filter(subject=subject_id) if subject_id else rows, 0
    while some := list(rows.filter(pk__gt=last)[:SUBJECTS_AT_ONCE]):
        yield some
        last = some[-1].pk


def _close(due: Sequence[UsageAccount], schedules: dict[str, Schedule], now: int) -> None:
    """It locks the accounts as the ledger does, so no use arrives meanwhile, and nobody else closes them."""
    owners = {(each.subject, each.name) for each in due}
    rows = primary(UsageAccount).filter(subject__in={subject for subject, _ in owners})

    def own_accounts() -> list[Account]:
        return [each for each in accounts_of(rows) if (each.subject, each.name) in owners]

    if blanks := [
        UsageAccount(tag=each.tag, name=each.name, subject=each.subject) for each in own_accounts()
    ]:
        insert_and_lock(blanks, ["tag", "name"])
    accounts = own_accounts()
    groups = by_owner(accounts)
    # The period before is checked too, since a grant may have been committed just after it was closed.
    since = {
        owner: max(min(now, *(each.stated_until for each in group)) - 2 * LONGEST_PERIOD, 0)
        for owner, group in groups.items()
    }
    read_lines(accounts, {each.pk: since[each.subject, each.name] for each in accounts}, lock=True)
    read_grants(accounts)
    closed = read_statements({subject for subject, _ in owners}, min(since.values(), default=0), lock=True)

    new: list[Statement] = []
    by_progress: dict[int, list[int | None]] = {}
    for owner, group in groups.items():
        statements, stated_until = _state(
            group, schedules[owner[0]], closed.get(owner, []), since[owner], now
        )
        new += statements
        by_progress.setdefault(stated_until, []).extend(each.pk for each in group)
    primary(Statement).bulk_create(new, BATCH_SIZE)
    for stated_until, pks in by_progress.items():
        primary(UsageAccount).filter(pk__in=pks).update(stated_until=stated_until)


def _state(
    accounts: list[Account], schedule: Schedule, closed: list[Statement], since: int, now: int
) -> tuple[list[Statement], int]:
    """The new statements of one subject and quota, and the time up to which they leave nothing to state."""
    owner = accounts[0].subject, accounts[0].name
    bills = [each for each in period_bills(owner, accounts, schedule, closed) if each.start >= since]
    # Older lines may have been pruned, so those periods are final.
    changed = [each for each in bills if each.unstated_overage and each.start > now - USAGE_DAYS * DAY * 1000]
    new = {
        each.start: _statement(accounts[0], each)
        for each in bills
        if each.end <= now and not each.statements and each.total.used
    }
    waiting = [each.start for each in bills if each.end > now]
    if changed:
        following = PeriodBill(*owner, *period_around(max(row.end for row in closed), schedule, closed))
        if following.end > now:
            waiting.append(changed[0].start)
        else:
            _adjust(new.setdefault(following.start, _statement(accounts[0], following)), changed)
    statements = [new[start] for start in sorted(new) if new[start].used or new[start].adjustment]
    return statements, min(waiting, default=MAX_VALUE)


def _adjust(statement: Statement, changed: list[PeriodBill]) -> None:
    for bill in changed:
        earlier, change = bill.statements[-1], bill.unstated_overage
        statement.adjustment += change
        earlier.adjusted_later += change
        earlier.save(update_fields=["adjusted_later"])
        if not statement.overage:  # the plan says which price applies
            statement.plan = bill.plan if change > 0 else earlier.plan


def _statement(account: Account, bill: PeriodBill) -> Statement:
    return Statement(
        account_id=account.pk or 0,
        subject=bill.subject,
        name=bill.name,
        start=bill.start,
        end=bill.end,
        plan=bill.plan,
        used=bill.total.used,
        included=bill.total.included,
        credits=bill.total.credits,
        overage=bill.total.overage,
    )
