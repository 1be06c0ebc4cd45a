"""Adding batches and journals to the usage lines, each amount exactly once, and pruning old lines.

A worker writes its own batch with add_batch(). If it seems to have died, another worker writes the store's
copy with add_journal(). Both lock and update the first worker's Receipt in the transaction that adds the
usage, so each adds only what the other has not.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from django.db import connections
from django.db.models import Exists, Min, OuterRef, Value
from django.db.models.functions import Least

from ... import models
from ...billing.bill import Spent, UsageLine
from ...core import clock
from ...core.algorithms import MAX_VALUE
from ...core.bounded import BATCH_SIZE, in_batches
from ...core.rates import DAY
from ...db.queries import write_transaction
from ...db.retention import USAGE_DAYS, Forgotten
from ...db.rows import group_by, in_pages, replace_rows, upsert
from ...db.times import local_day, start_of_day
from ...models import Checkpoint, Receipt, UsageAccount
from ...models.base import primary
from .group_rows import lock_groups, save_groups
from .groups import member_of, without_member
from .ledgers import (
    CHECKPOINTS_APART,
    Ledgers,
    RecordedUsage,
    Total,
    UsageLedger,
    by_account,
    ledgers_of,
    load_lines,
    needed_from,
    read_grants,
    read_lines,
    summary_time,
)
from .pending import Amounts, PendingUsage, parse_journals
from .references import PENDING, still_pending
from .stale_terms import Edits

ACCOUNT_ID = ("tag", "limit_key")
_EMPTY_TOTAL = json.dumps(Total())

# An account's pk, a time, the credits spent, and any summary. models.Checkpoint describes them.
NewCheckpoint = tuple[Any, int, Spent, dict[str, Any] | None]


def add_batch(worker: str, batch: int, amounts: Amounts) -> Ledgers:
    """Adds a worker's own batch, and returns the ledgers that have changed.

    A second call adds nothing. That makes it safe to retry, since a commit that seemed to fail may have
    worked.
    """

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
        # PENDING is no real journal. Its charges come from ChargeReference rows, which prevent duplicates
        # themselves, so the receipt need not list them.
        if (new := not_yet_added(receipt, int(batch), amounts)) and journal != PENDING:
            receipt.recovered.setdefault(batch, {}).update({line: amounts[line] for line in new})
        return new

    _add(worker, take)


def not_yet_added(receipt: Receipt, batch: int, amounts: Amounts) -> Amounts:
    """The part of a journal that the receipt does not cover.

    A journal line's amount only grows, so a smaller one than the receipt has comes from an older read.
    """
    added = receipt.recovered.get(str(batch), {})
    return {
        line: amount - added.get(line, 0)
        for line, amount in (amounts.items() if batch > receipt.last_batch else ())
        if line not in added or abs(amount) > abs(added[line])
    }


def with_true_terms(usages: Sequence[PendingUsage]) -> list[PendingUsage]:
    """Gives each usage the terms of its time, and sorts by time. A charge comes before its refund."""
    found = filter(None, map(Edits(usages).applied_to, usages)) if usages else ()
    return sorted(found, key=lambda usage: (usage.at, usage.sequence, usage.amount < 0, usage.last_reset_at))


def bill_again_from(since: int, pks: Sequence[Any]) -> None:
    """Discards what was worked out from the accounts' bills, which have changed from `since` on.

    Call it when a bill changes without new usage, as after a correction.
    """
    primary(Checkpoint).filter(account__in=pks, end__gt=since).delete()
    stated_until = Least("stated_until", Value(since))
    primary(UsageAccount).filter(pk__in=pks).update(stated_until=stated_until, total=None, allowance=None)


def lock_accounts(subjects: Mapping[tuple[str, str], str]) -> Ledgers:
    """Locks the accounts until the commit, and creates those that are missing.

    `subjects` has each account's subject by its tag and limit key. Locks are taken in sorted order, so
    that two workers do not deadlock.
    """
    blanks = [
        {"tag": tag, "limit_key": key, "subject": subject, "total": _EMPTY_TOTAL}
        for (tag, key), subject in sorted(subjects.items())
    ]
    upsert(UsageAccount, blanks, ACCOUNT_ID, ["tag"])
    rows = primary(UsageAccount).filter(tag__in={tag for tag, _ in subjects})
    stored = {ledger.id: ledger for ledger in ledgers_of(rows) if ledger.id in subjects}
    if len(connections[rows.db].atomic_blocks) > 1:  # the caller's own transaction may see an old snapshot
        latest = rows.select_for_update().filter(pk__in=[ledger.pk for ledger in stored.values()])
        stored = {ledger.id: ledger for ledger in ledgers_of(latest)}
    for tag, key in subjects.keys() - stored.keys():
        # An old snapshot may lack the row, and MySQL takes keys that differ only in case for one.
        (ledger,) = ledgers_of(primary(UsageAccount).select_for_update().filter(tag=tag, limit_key=key))
        stored[tag, key] = stored.setdefault(ledger.id, ledger)
    return {each: stored[each] for each in sorted(subjects)}


def update_accounts(changes: Iterable[tuple[UsageLedger, Mapping[str, Any]]]) -> None:
    """Sets the same columns of several accounts, each to values of its own, in one statement."""
    rows = [
        {"tag": ledger.tag, "limit_key": ledger.limit_key, "subject": ledger.subject, **values}
        for ledger, values in sorted(changes, key=lambda each: each[0].id)
    ]
    upsert(
        UsageAccount,
        rows,
        ACCOUNT_ID,
        [name for row in rows[:1] for name in row if name not in (*ACCOUNT_ID, "subject")],
    )


def save_checkpoints(checkpoints: Iterable[NewCheckpoint]) -> None:
    """Stores the checkpoints. Of two with the same account and time, the later one wins."""
    rows = {
        (pk, end): Checkpoint(account_id=pk, end=end, credits_spent=[*spent.items()], summary=summary)
        for pk, end, spent, summary in checkpoints
    }
    replace_rows(list(rows.values()), ["account_id", "end"], ["credits_spent", "summary"])


def _add(worker: str, take: Callable[[Receipt], Amounts]) -> Ledgers:
    """Adds the amounts that `take` returns, given the worker's receipt, which `take` also updates.

    The receipt stays locked until the commit, so a batch and its journal cannot both be added.
    """
    written: Ledgers = {}
    with write_transaction():
        replace_rows([Receipt(worker=worker, written_at=clock.now())], ["worker"], ["written_at"])
        receipt = primary(Receipt).select_for_update().get(worker=worker)
        usages = still_pending(parse_journals(take(receipt)), take=True)
        receipt.save(update_fields=["last_batch", "recovered"])
        by_id = group_by(with_true_terms(usages), lambda usage: usage.account_id)
        for ids in in_batches(sorted(by_id)):
            ledgers = lock_accounts({each: by_id[each][0].subject for each in ids})
            usages_by_pk: dict[int | None, list[PendingUsage]] = {}
            for each, ledger in ledgers.items():
                usages_by_pk.setdefault(ledger.pk, []).extend(by_id[each])
            _add_to_accounts(list({each.pk: each for each in ledgers.values()}.values()), usages_by_pk)
            written |= ledgers
    return written


def _add_to_accounts(ledgers: Sequence[UsageLedger], usages: Mapping[int | None, list[PendingUsage]]) -> None:
    """Writes usage, which is by account pk, to the lines and rows of the locked accounts.

    Most usage only adds to the account's total and to a line of its day, so only that day is read.
    For any other usage, the lines are read from a checkpoint and the total is worked out again. In a long
    period they are also read once a month, to make the next checkpoint.
    """
    since = {pk: min([needed_from(usage.terms, usage.at) for usage in some]) for pk, some in usages.items()}
    checkpoints = [each for ledger in ledgers for each in _add_to_total(ledger, usages[ledger.pk])]
    by_need = group_by(ledgers, lambda ledger: _only_adds(ledger, usages[ledger.pk]))
    needs_one_day, needs_all_lines = by_need[True], by_need[False]
    first_day = start_of_day(local_day(min((usages[ledger.pk][0].at for ledger in needs_one_day), default=0)))
    for ledger in needs_one_day:
        ledger.read_from = first_day
    load_lines(needs_one_day, lock=True)
    periods = {each.pk: {usage.terms.period_start for usage in usages[each.pk]} for each in needs_all_lines}
    read_lines(needs_all_lines, since, periods, lock=True)

    if grouped := [ledger for ledger in ledgers if any(usage.group for usage in usages[ledger.pk])]:
        _prepare_groups(grouped, usages)
    rows = []
    for ledger in ledgers:
        stored = set(ledger.lines)
        for usage in usages[ledger.pk]:
            ledger.add(usage)
            ledger.had_stale_terms |= usage.was_stale
        rows += [(line.pk, _row(ledger, line)) for line in ledger.lines if line not in stored]
    upsert(
        models.UsageLine,
        [{"id": pk, **row} for pk, row in rows if pk > 0],
        ["id"],
        ["at", "sequence", "used", "refunded"],
    )
    upsert(models.UsageLine, [row for pk, row in rows if pk < 0])
    if grouped:
        save_groups(grouped)

    if needs_all_lines:  # usage that comes late changes the bill from there on
        primary(Checkpoint).filter(
            by_account({each.pk: each.read_from for each in needs_all_lines}, "end__gt")
        ).delete()
    save_checkpoints([*checkpoints, *_checkpoints(needs_all_lines)])
    update_accounts((ledger, _new_values(ledger, since[ledger.pk])) for ledger in ledgers)


def _prepare_groups(grouped: Sequence[UsageLedger], usages: Mapping[int | None, list[PendingUsage]]) -> None:
    """Reads the ledgers' groups. Usage loses its member if they, or their organisation, are forgotten."""
    lock_groups(grouped, local_day(min(usages[ledger.pk][0].at for ledger in grouped)))
    members = {usage.group: member_of(usage.group) for ledger in grouped for usage in usages[ledger.pk]}
    organisations = [ledger.subject for ledger in grouped] if any(members.values()) else []
    forgotten = Forgotten([*organisations, *members.values()])
    for ledger in grouped:
        for index, usage in enumerate(usages[ledger.pk]):
            if forgotten.since(usage.at, ledger.subject, members[usage.group]):
                usages[ledger.pk][index] = usage._replace(group=without_member(usage.group))


def _only_adds(ledger: UsageLedger, usages: Sequence[PendingUsage]) -> bool:
    """Whether the usage has gone into the total, and neither changes a summary nor makes a new one due."""
    times = {summary_time(usage.terms, usage.at) for usage in usages if usage.terms.is_long}
    return ledger.total is not None and times <= {ledger.total.summed_until}


def _add_to_total(ledger: UsageLedger, usages: Sequence[PendingUsage]) -> list[NewCheckpoint]:
    """Adds the usage to the ledger's total, or sets the total to None if the lines must be read.

    Returns a list with one checkpoint if a new period has begun and one is due, or else an empty list.
    """
    before = total = ledger.total
    for usage in usages:
        total = total and total.plus(usage)
    ledger.total, terms = total, usages[-1].terms
    if not (before and total) or total.terms_id == before.terms_id:
        return []
    ledger.allowance = terms.amount
    is_due = (
        terms.is_monthly
        or terms.period_start // CHECKPOINTS_APART > (before.ends_at - 1) // CHECKPOINTS_APART
    )
    return [(ledger.pk, terms.period_start, {}, None)] if before.ends_at and is_due else []


def _new_values(ledger: UsageLedger, since: int) -> dict[str, Any]:
    """The new columns of the account's row.

    An account with no total gets one from its lines, and has no allowance until after_write.py runs
    bill().
    """
    latest = ledger.lines[-1]
    allowance = ledger.allowance or latest.terms.amount
    if not ledger.total:
        ledger.total, ledger.allowance = _total_of(ledger), None
    if latest.terms.is_long:
        ledger.total = ledger.total._replace(summed_until=summary_time(latest.terms, latest.at))
    return {
        "payer": ledger.payer,
        "stated_until": min(ledger.stated_until, since),
        "total": json.dumps(ledger.total),
        "allowance": ledger.allowance,
        "share": ledger.total.used / max(allowance, 1),
        "share_until": latest.terms.period_end,
    }


def _total_of(ledger: UsageLedger) -> Total:
    lines, latest = ledger.lines, ledger.lines[-1]
    recorded_usage = RecordedUsage.of(ledger, latest)
    # Credits outlast a period, and so does what is owed where the amount is 0.
    lasts = any(each.terms.grants or not (each.terms.amount or each.paid_by) for each in lines)
    ends_at = MAX_VALUE if lasts or ledger.credits_spent else max(each.terms.period_end for each in lines)
    return Total(
        counter=latest.counter,
        terms_id=latest.terms.id,
        last_reset_at=recorded_usage.present.last_reset_at,
        used=recorded_usage.used,
        refunded=recorded_usage.refunded,
        ends_at=ends_at,
        changed_at=latest.at,
    )


def _checkpoints(ledgers: Iterable[UsageLedger]) -> Iterator[NewCheckpoint]:
    """New checkpoints for ledgers with old lines, so that a bill need not start from the very first line."""
    due = []
    for ledger in (each for each in ledgers if not each.lines[-1].paid_by):
        first, latest = ledger.lines[0], ledger.lines[-1]
        if not any(line.terms.is_long for line in ledger.lines):
            if first.at < latest.terms.period_start - CHECKPOINTS_APART:
                due.append((ledger, latest.terms.period_start, False))
        elif max(first.at, ledger.read_from) < (moment := summary_time(latest.terms, latest.at)):
            due.append((ledger, moment, True))
    read_grants([ledger for ledger, _, _ in due])
    for ledger, moment, is_long in due:
        if is_long and (summary := ledger.summary(moment)):
            yield ledger.pk, moment, *summary
        elif (checkpoint := ledger.checkpoint(moment)) and checkpoint[0] > ledger.read_from:
            yield ledger.pk, *checkpoint, None


def _row(ledger: UsageLedger, line: UsageLine) -> dict[str, Any]:
    row = line._asdict()
    del row["pk"]
    row.update(row.pop("terms")._asdict(), **row.pop("own")._asdict(), account_id=ledger.pk)
    return row


def prune_lines() -> int:
    """Deletes old usage lines, in whole periods, and returns how many.

    A checkpoint keeps what they had spent of credits, so that no balance changes.
    """
    cutoff, deleted = clock.now() - USAGE_DAYS * DAY * 1000, 0
    old_lines = primary(models.UsageLine).filter(
        account=OuterRef("pk"), at__lt=cutoff, period_end__lte=cutoff
    )
    for pks in in_pages(primary(UsageAccount).filter(Exists(old_lines)), BATCH_SIZE // 4):
        with write_transaction():
            deleted += _prune(pks, cutoff)
    return deleted


def _prune(pks: list[int], cutoff: int) -> int:
    """Prunes some accounts, going by their lines and grants from before the cutoff.

    An account that had an unpaid debt at the cutoff keeps its lines, since a later grant may pay it.
    """
    ledgers = ledgers_of(
        primary(UsageAccount).select_for_update().filter(pk__in=pks).order_by("tag", "limit_key")
    )
    read_lines(ledgers, dict.fromkeys(pks, 0), until=cutoff)
    read_grants(ledgers)
    for ledger in ledgers:
        ledger.grants = [grant for grant in ledger.grants if grant.at < cutoff]
    # After an anchor has moved, old lines may count in a period whose own lines all come after the cutoff.
    kept = primary(models.UsageLine).filter(account__in=pks, at__gte=cutoff, period_start__lt=cutoff)
    moments: dict[int | None, int] = dict.fromkeys(pks, cutoff)
    moments.update(kept.values_list("account").annotate(Min("period_start")))
    checkpoints = {each.pk: found for each in ledgers if (found := each.checkpoint(moments[each.pk]))}
    ends = {pk: end for pk, (end, _) in checkpoints.items()}
    lines = primary(models.UsageLine).filter(by_account(ends, "at__lt"))
    primary(models.UsageGroup).filter(line__in=lines).delete()
    deleted: int = lines.delete()[0]
    primary(Checkpoint).filter(by_account(ends, "end__lte")).delete()
    save_checkpoints((pk, 0, spent, None) for pk, (_, spent) in checkpoints.items() if spent)
    without_credits = [pk for pk, (_, spent) in checkpoints.items() if not spent]
    primary(UsageAccount).filter(pk__in=without_credits, usageline=None).delete()
    return deleted
