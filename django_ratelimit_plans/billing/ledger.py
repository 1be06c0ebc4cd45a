"""Adding batches and journals to the usage lines, each amount exactly once."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from django.db import connections
from django.db.models import Value
from django.db.models.functions import Least

from ..core import clock
from ..core.algorithms import MAX_VALUE
from ..db.queries import write_transaction
from ..db.rows import group_by, in_batches, replace_rows, upsert
from ..db.times import local_day, start_of_day
from ..models import Checkpoint, Receipt, UsageAccount, UsageLine
from ..models.base import primary
from .accounts import (
    CHECKPOINTS_APART,
    Account,
    Accounts,
    accounts_of,
    by_account,
    read_from_start,
    read_grants,
    read_lines,
)
from .bill import Line
from .books import Books
from .credit_pool import Spent
from .entries import Amounts, Use, parse_line
from .references import PENDING, still_pending
from .stale_terms import Edits
from .totals import Total

ACCOUNT_ID = ("tag", "limit_key")
_NO_USE = json.dumps(Total())


def add_batch(worker: str, batch: int, amounts: Amounts) -> Accounts:
    """Adds a worker's own batch. Doing so twice adds it once, as a failed commit may have taken effect."""

    def take(receipt: Receipt) -> Amounts:
        if receipt.last_batch >= batch:
            return {}
        receipt.last_batch = batch
        # Subtract what recovery has added from the batch's journal. Where they differ, the worker is right.
        added = receipt.recovered.pop(str(batch), {})
        rest = {line: amounts.get(line, 0) - added.get(line, 0) for line in amounts.keys() | added.keys()}
        return {line: amount for line, amount in rest.items() if amount or line not in added}

    return _add(worker, take)


def add_journal(journal: str, amounts: Amounts) -> None:
    """Adds the journal of a worker that seems to have died, as far as the ledger lacks it."""
    worker, _, batch = journal.rpartition("-")

    def take(receipt: Receipt) -> Amounts:
        # A reference's row is its own receipt.
        if (new := not_yet_added(receipt, int(batch), amounts)) and journal != PENDING:
            receipt.recovered.setdefault(batch, {}).update({line: amounts[line] for line in new})
        return new

    _add(worker, take)


def not_yet_added(receipt: Receipt, batch: int, amounts: Amounts) -> Amounts:
    """A line's amount only grows, so a smaller one than the receipt has is an older reading."""
    added = receipt.recovered.get(str(batch), {})
    return {
        line: amount - added.get(line, 0)
        for line, amount in (amounts.items() if batch > receipt.last_batch else ())
        if line not in added or abs(amount) > abs(added[line])
    }


def parse_uses(lines: Iterable[tuple[str, int]]) -> list[Use]:
    return [use for line, amount in lines if (use := parse_line(line, amount))]


def with_true_terms(uses: Sequence[Use]) -> list[Use]:
    """With the terms of their time, and in order. A charge comes before its refund."""
    found = filter(None, map(Edits(uses).applied_to, uses)) if uses else ()
    return sorted(found, key=lambda use: (use.entry.at, use.entry.sequence, use.amount < 0, use.counts_from))


def bill_again_from(since: int, pks: Sequence[Any]) -> None:
    """For accounts whose bill has changed from that time on, though no use has been added."""
    primary(Checkpoint).filter(account__in=pks, end__gt=since).delete()
    stated_until = Least("stated_until", Value(since))
    primary(UsageAccount).filter(pk__in=pks).update(stated_until=stated_until, total=None, allowance=None)


def lock_accounts(subjects: Mapping[tuple[str, str], str]) -> Accounts:
    """Takes each account's subject by its tag and limit key, and opens those that are missing.

    Everybody locks accounts here, in the same order.
    """
    blanks = [
        {"tag": tag, "limit_key": key, "subject": subject, "total": _NO_USE}
        for (tag, key), subject in sorted(subjects.items())
    ]
    upsert(UsageAccount, blanks, ACCOUNT_ID, ["tag"])
    rows = primary(UsageAccount).filter(tag__in={tag for tag, _ in subjects})
    stored = {account.id: account for account in accounts_of(rows) if account.id in subjects}
    if len(connections[rows.db].atomic_blocks) > 1:  # the caller's own transaction may see an old snapshot
        latest = rows.select_for_update().filter(pk__in=[account.pk for account in stored.values()])
        stored = {account.id: account for account in accounts_of(latest)}
    for tag, key in subjects.keys() - stored.keys():
        # An old snapshot may lack the row, and MySQL takes keys that differ only in case for one.
        (account,) = accounts_of(primary(UsageAccount).select_for_update().filter(tag=tag, limit_key=key))
        stored[tag, key] = stored.setdefault(account.id, account)
    return {each: stored[each] for each in sorted(subjects)}


def update_accounts(changes: Iterable[tuple[Account, Mapping[str, Any]]]) -> None:
    """Sets the same columns of several accounts, each to values of its own, in one statement."""
    rows = [
        {"tag": account.tag, "limit_key": account.limit_key, "subject": account.subject, **values}
        for account, values in sorted(changes, key=lambda each: each[0].id)
    ]
    upsert(UsageAccount, rows, ACCOUNT_ID, list(rows[0])[3:] if rows else ())


def save_checkpoints(checkpoints: Iterable[tuple[Any, int, Spent]]) -> None:
    """Each is an account's pk, a time, and the credits that it had spent by then."""
    rows = [
        Checkpoint(account_id=pk, end=end, credits_spent=[*spent.items()]) for pk, end, spent in checkpoints
    ]
    replace_rows(rows, ["account_id", "end"], ["credits_spent"])


def _add(worker: str, take: Callable[[Receipt], Amounts]) -> Accounts:
    """The receipt stays locked meanwhile, so a batch and its journal cannot both be added."""
    written: Accounts = {}
    with write_transaction():
        replace_rows([Receipt(worker=worker, written_at=clock.now())], ["worker"], ["written_at"])
        receipt = primary(Receipt).select_for_update().get(worker=worker)
        uses = still_pending(parse_uses(take(receipt).items()), take=True)
        receipt.save(update_fields=["last_batch", "recovered"])
        by_id = group_by(with_true_terms(uses), lambda use: use.entry.account_id)
        for ids in in_batches(sorted(by_id)):
            accounts = lock_accounts({each: by_id[each][0].entry.subject for each in ids})
            uses_by_pk: dict[int | None, list[Use]] = {}
            for each, account in accounts.items():
                uses_by_pk.setdefault(account.pk, []).extend(by_id[each])
            _add_to_accounts(list({each.pk: each for each in accounts.values()}.values()), uses_by_pk)
            written |= accounts
    return written


def _add_to_accounts(accounts: Sequence[Account], uses: Mapping[int | None, list[Use]]) -> None:
    """Most use only adds to the total and to a line of its day. For the rest, the whole period is read."""
    since = {pk: min([use.entry.terms.period_start for use in some]) for pk, some in uses.items()}
    checkpoints = [each for account in accounts for each in _add_to_total(account, uses[account.pk])]
    changed = [account for account in accounts if not account.total]
    added = [account for account in accounts if account.total]
    today = start_of_day(local_day(min((uses[account.pk][0].entry.at for account in added), default=0)))
    for account in added:
        account.read_from = today
    read_from_start(added, lock=True)
    read_lines(changed, since, lock=True)

    rows = []
    for account in accounts:
        stored = set(account.lines)
        for use in uses[account.pk]:
            account.add(use)
            account.had_stale_use |= use.was_stale
        rows += [(line.pk, _row(account, line)) for line in account.lines if line not in stored]
    upsert(
        UsageLine,
        [{"id": pk, **row} for pk, row in rows if pk],
        ["id"],
        ["at", "sequence", "used", "refunded"],
    )
    upsert(UsageLine, [row for pk, row in rows if not pk])

    if changed:  # use that comes late changes the bill from its period on
        primary(Checkpoint).filter(
            by_account({each.pk: since[each.pk] for each in changed}, "end__gt")
        ).delete()
    save_checkpoints(checkpoints + _checkpoints(changed))
    update_accounts((account, _new_values(account, since[account.pk])) for account in accounts)


def _add_to_total(account: Account, uses: Sequence[Use]) -> list[tuple[Any, int, Spent]]:
    """Leaves it no total if some use does more than add. Returns the checkpoint that a new month can have."""
    before = total = account.total
    for use in uses:
        total = total and total.plus(use)
    account.total, terms = total, uses[-1].entry.terms
    if not (before and total) or total.terms_id == before.terms_id:
        return []
    account.allowance = terms.amount
    is_due = (
        terms.is_monthly
        or terms.period_start // CHECKPOINTS_APART > (before.ends_at - 1) // CHECKPOINTS_APART
    )
    return [(account.pk, terms.period_start, {})] if before.ends_at and is_due else []


def _new_values(account: Account, since: int) -> dict[str, Any]:
    """An account that has no total gets one from its lines, and has no allowance until bill() has run."""
    latest = account.lines[-1]
    allowance = account.allowance or latest.terms.amount
    if not account.total:
        account.total, account.allowance = _total_of(account), None
    return {
        "payer": account.payer,
        "stated_until": min(account.stated_until, since),
        "total": json.dumps(account.total),
        "allowance": account.allowance,
        "share": account.total.used / max(allowance, 1),
        "share_until": latest.terms.period_end,
    }


def _total_of(account: Account) -> Total:
    lines, latest = account.lines, account.lines[-1]
    books = Books.of(account, latest)
    # Credits outlast a period, and so does what is owed where the amount is 0.
    lasts = any(each.terms.grants or not (each.terms.amount or each.paid_by) for each in lines)
    ends_at = MAX_VALUE if lasts or account.credits_spent else max(each.terms.period_end for each in lines)
    counts = books.present.counts_from, books.used, books.refunded
    return Total(latest.counter, latest.terms.id, *counts, ends_at, latest.at)


def _checkpoints(accounts: Iterable[Account]) -> list[tuple[Any, int, Spent]]:
    """So that the bill need not start from a customer's first line."""
    due = [
        (account, latest.terms.period_start)
        for account in accounts
        if not (latest := account.lines[-1]).paid_by
        and account.lines[0].at < latest.terms.period_start - CHECKPOINTS_APART
    ]
    read_grants([account for account, _ in due])
    return [
        (account.pk, *checkpoint) for account, moment in due if (checkpoint := account.checkpoint(moment))
    ]


def _row(account: Account, line: Line) -> dict[str, Any]:
    row = line._asdict()
    del row["pk"]
    row.update(row.pop("terms")._asdict(), account_id=account.pk)
    return row
