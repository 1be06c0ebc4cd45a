"""Adding batches and journals to the usage lines, each amount exactly once."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from typing import Any

from ..core import clock
from ..core.algorithms import MAX_VALUE
from ..db.queries import write_transaction
from ..db.rows import BATCH_SIZE, add_to_rows, insert_and_lock, replace_rows
from ..models import Checkpoint, Receipt, UsageAccount, UsageLine
from ..models.base import primary
from ..rules.revisions.listing import edit_times
from .accounts import (
    CHECKPOINTS_APART,
    Account,
    account_name,
    accounts_of,
    read_grants,
    read_lines,
    renamed_limits,
)
from .bill import LONGEST_DAY, Line
from .entries import Amounts, Use, parse_line
from .new_names import rename_accounts
from .unread_terms import fill_in


def journal_id(worker: str, batch: int) -> str:
    return f"{worker}-{batch}"


def add_batch(worker: str, batch: int, amounts: Amounts) -> None:
    """Adds a worker's own batch. Doing so twice adds it once, as a failed commit may have taken effect."""

    def take(receipt: Receipt) -> Amounts:
        if receipt.last_batch >= batch:
            return {}
        receipt.last_batch = batch
        # Subtract what recovery has added from the batch's journal. Where they differ, the worker is right.
        added = receipt.recovered.pop(str(batch), {})
        rest = {line: amounts.get(line, 0) - added.get(line, 0) for line in amounts.keys() | added.keys()}
        return {line: amount for line, amount in rest.items() if amount or line not in added}

    _add(worker, take)


def add_journal(journal: str, amounts: Amounts) -> None:
    """Adds the journal of a worker that seems to have died, as far as the ledger lacks it."""
    worker, _, batch = journal.rpartition("-")

    def take(receipt: Receipt) -> Amounts:
        if new := not_yet_added(receipt, int(batch), amounts):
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


def parse_uses(lines: Iterable[tuple[str, int]], renamed: Mapping[str, str]) -> list[Use]:
    """With their terms filled in, and in order. A charge comes before its refund."""
    parsed = (parse_line(line, amount) for line, amount in lines)
    uses = list(filter(None, (fill_in(use, renamed) for use in parsed if use)))
    if uses:
        edits = [0, *edit_times(min(use.entry.at for use in uses) - LONGEST_DAY), MAX_VALUE]
        places = (bisect_right(edits, use.entry.at) for use in uses)
        uses = [
            use._replace(between_edits=range(*edits[at - 1 : at + 1]))
            for use, at in zip(uses, places, strict=True)
        ]
    return sorted(uses, key=lambda use: (use.entry.at, use.entry.sequence, use.amount < 0, use.counts_from))


def _add(worker: str, take: Callable[[Receipt], Amounts]) -> None:
    """The receipt stays locked meanwhile, so a batch and its journal cannot both be added."""
    amounts: Amounts = {}

    def update(receipt: Receipt, key: Any) -> None:
        amounts.update(take(receipt))
        receipt.written_at = clock.now()

    with write_transaction():
        add_to_rows([Receipt(worker=worker)], ["worker"], ["last_batch", "recovered", "written_at"], update)
        renamed = renamed_limits()
        _add_uses(parse_uses(amounts.items(), renamed), renamed)
    # A limit that was renamed meanwhile may have missed the accounts that have just been made.
    for counter_name, name in renamed_limits().items() - renamed.items():
        rename_accounts(renamed.get(counter_name, counter_name), name)


def _add_uses(uses: Iterable[Use], renamed: Mapping[str, str]) -> None:
    by_account: dict[tuple[str, str], list[Use]] = {}
    for use in uses:
        entry = use.entry
        name = account_name(entry.subject, entry.name, entry.counter, renamed)
        by_account.setdefault((entry.tag, name), []).append(use)
    ordered = sorted(by_account.items())  # every worker locks them in the same order
    for start in range(0, len(ordered), BATCH_SIZE):
        _add_to_accounts(dict(ordered[start : start + BATCH_SIZE]))


def _add_to_accounts(by_account: Mapping[tuple[str, str], list[Use]]) -> None:
    pairs = _lock_accounts(by_account)
    accounts = [account for account, _ in pairs]
    since = {account.pk: min(use.entry.terms.period_start for use in uses) for account, uses in pairs}
    read_lines(accounts, since, lock=True)
    rows = []
    for account, uses in pairs:
        stored, payer = set(account.lines), account.payer
        for use in uses:
            account.add(use)
        if account.payer != payer:
            primary(UsageAccount).filter(pk=account.pk).update(payer=account.payer)
        rows += [_row(account, line) for line in account.lines if line not in stored]
    replace_rows([row for row in rows if row.pk], ["id"], ["at", "sequence", "used", "refunded"])
    primary(UsageLine).bulk_create([row for row in rows if not row.pk], BATCH_SIZE)

    bill_again_from(since, [account.pk for account in accounts if account.stated_until > since[account.pk]])
    _add_checkpoints(accounts)


def bill_again_from(since: Mapping[Any, int], stated: Iterable[Any] | None = None) -> None:
    """Use that comes late, or is corrected, changes each account's bill from that time on.

    `stated` has the accounts whose statements reach past it, where that is known.
    """
    for start, pks in groupby(sorted(since, key=since.__getitem__), since.__getitem__):
        primary(Checkpoint).filter(account__in=list(pks), end__gt=start).delete()
    for start, pks in groupby(
        sorted(since if stated is None else stated, key=since.__getitem__), since.__getitem__
    ):
        primary(UsageAccount).filter(pk__in=list(pks), stated_until__gt=start).update(stated_until=start)


def _lock_accounts(by_account: Mapping[tuple[str, str], list[Use]]) -> list[tuple[Account, list[Use]]]:
    blanks = [
        UsageAccount(tag=tag, name=name, subject=uses[0].entry.subject)
        for (tag, name), uses in by_account.items()
    ]
    table = insert_and_lock(blanks, ["tag", "name"])
    rows = table.filter(tag__in={tag for tag, _ in by_account})
    stored = {(account.tag, account.name): account for account in accounts_of(rows)}
    pairs: dict[int | None, tuple[Account, list[Use]]] = {}
    for (tag, name), uses in by_account.items():
        # An old snapshot may lack the row, and MySQL takes names that differ only in case for one.
        (account,) = (
            [stored[tag, name]]
            if (tag, name) in stored
            else accounts_of(table.select_for_update().filter(tag=tag, name=name))
        )
        pairs.setdefault(account.pk, (account, []))[1].extend(uses)
    return list(pairs.values())


def _add_checkpoints(accounts: Iterable[Account]) -> None:
    """So that the bill need not start from a customer's first line."""
    due = [
        (account, latest.terms.period_start)
        for account in accounts
        if account.lines
        and not (latest := account.lines[-1]).paid_by
        and account.lines[0].at < latest.terms.period_start - CHECKPOINTS_APART
    ]
    read_grants([account for account, _ in due])
    checkpoints = [
        Checkpoint(account_id=account.pk, end=checkpoint[0], credits_spent=[*checkpoint[1].items()])
        for account, moment in due
        if (checkpoint := account.checkpoint(moment))
    ]
    replace_rows(checkpoints, ["account_id", "end"], ["credits_spent"])


def _row(account: Account, line: Line) -> UsageLine:
    values = line._asdict()
    return UsageLine(account_id=account.pk, **values.pop("terms")._asdict(), **values)
