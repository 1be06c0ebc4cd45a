"""Reading and writing the ledger's tables."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from typing import Any

from django.db import transaction

from ..core import clock
from ..core.bounded import BoundedDict
from ..core.operations import NEVER_RESET, RESUME, Operation
from ..core.text import printable
from ..db.queries import app_alias
from ..db.rows import BATCH_SIZE, add_to_rows, replace_rows
from ..models import Limit, QuotaShare, QuotaTotal, QuotaUsage, Receipt
from ..models.base import primary
from .events import NO_HISTORY, Account, Entry, Quota, QuotaEvent, account_in

Entries = Mapping[Account, Entry]

RECENT = 60_000
_last_read: BoundedDict[str, tuple[int, QuotaTotal]] = BoundedDict(20_000)


def journal_id(worker: str, batch: int) -> str:
    return f"{worker}-{batch}"


def add_batch(worker: str, batch: int, entries: Entries) -> None:
    """Adds a worker's own batch. Doing so twice adds it once, as a failed commit may have taken effect."""

    def add(receipt: Receipt, key: Any) -> None:
        if receipt.last_batch >= batch:
            return
        receipt.last_batch, receipt.written_at = batch, clock.now()
        # If this worker was taken for dead, part of the batch is there already. It knows better what it did.
        recovered = receipt.recovered.pop(str(batch), {})
        rest = dict(entries)
        for note, amount in recovered.items():
            rest[account_in(note)] = _less(rest.get(account_in(note), Entry()), amount)
        add_entries(rest)

    _with_receipt(worker, add)


def add_journal(journal: str, amounts: Mapping[str, int], opened_at: int) -> None:
    """Adds the journal of a worker that seems to have died, unless its batch is in the ledger already."""
    worker, _, batch = journal.rpartition("-")

    def add(receipt: Receipt, key: Any) -> None:
        if receipt.last_batch >= int(batch) or batch in receipt.recovered:
            return
        receipt.recovered[batch], receipt.written_at = dict(amounts), clock.now()
        add_entries(
            {
                account_in(note): Entry(amount, max(amount, 0), max(-amount, 0), 0, opened_at, opened_at)
                for note, amount in amounts.items()
            }
        )

    _with_receipt(worker, add)


def add_entries(entries: Entries) -> None:
    by_key: dict[str, list[tuple[Account, Entry]]] = {}
    by_day: dict[tuple[str, Any], int] = {}
    blank_days = {}
    renamed = dict(primary(Limit).exclude(counter_name="").values_list("counter_name", "name"))
    for account, entry in sorted(entries.items()):
        if entry.last_at:
            by_key.setdefault(account.key, []).append((account, entry))
        if entry.used and account.part != NO_HISTORY:
            day = (account.key, account.date)
            by_day[day] = by_day.get(day, 0) + entry.used
            blank_days[day] = QuotaUsage(
                key=account.key,
                day=account.date,
                subject=account.subject,
                name=printable(renamed.get(account.name, account.name), 100),
                part=account.part,
            )

    def add_to_total(total: QuotaTotal, key: Any) -> None:
        for account, entry in by_key[total.key]:
            _add_to_total(total, account, entry)

    def add_to_day(row: QuotaUsage, key: Any) -> None:
        row.used += by_day[key]

    with transaction.atomic(app_alias(), savepoint=False):
        totals = [QuotaTotal(key=key) for key in by_key]
        add_to_rows(totals, ["key"], ["used", "refunded", "written_at", "reset_at"], add_to_total)
        add_to_rows(blank_days.values(), ["key", "day"], ["used"], add_to_day)


def save_shares(events: Iterable[QuotaEvent]) -> None:
    rows = {
        quota.key: QuotaShare(
            key=quota.key,
            subject=quota.owner.id,
            share=result.used / max(operation.spec.amount, 1),
            period_end=result.at + result.reset,
        )
        for quota, operation, result in events
        if quota.owner and not quota.owner.anonymous and not quota.part
    }
    replace_rows(rows.values(), ["key"], ["share", "period_end"])


def read_totals(quotas: Iterable[Quota]) -> dict[str, QuotaTotal]:
    """A counter that the ledger does not know gets a blank total."""
    wanted, now = list(quotas), clock.now()
    keys = [key for quota in wanted for key in (quota.key, quota.former_key) if key]
    found: dict[str, QuotaTotal] = {}
    for start in range(0, len(keys), BATCH_SIZE):
        found.update(
            {row.key: row for row in primary(QuotaTotal).filter(key__in=keys[start : start + BATCH_SIZE])}
        )
    for quota in wanted:
        if quota.key not in found and (former := found.get(quota.former_key)):
            values = {name: getattr(former, name) for name in ("used", "refunded", "written_at", "reset_at")}
            found[quota.key], _ = primary(QuotaTotal).get_or_create(key=quota.key, defaults=values)
    for key, total in found.items():
        _last_read.put(key, (now, copy(total)))
    return {quota.key: found.get(quota.key) or QuotaTotal(key=quota.key) for quota in wanted}


def recent_total(key: str) -> QuotaTotal:
    """For when the ledger cannot be read. A total that is not recent may have been reset since."""
    read_at, total = _last_read.get(key) or (0, QuotaTotal())
    return copy(total) if 0 <= clock.now() - read_at < RECENT else QuotaTotal()


def forget_totals() -> None:
    _last_read.clear()


def resume_operation(
    operation: Operation, total: QuotaTotal, unwritten: Iterable[tuple[Account, Entry]] = ()
) -> Operation:
    """The operation that brings a counter up to the ledger. This worker has yet to add `unwritten`."""
    for account, entry in unwritten:
        _add_to_total(total, account, entry)
    return operation._replace(
        action=RESUME,
        cost=total.used,
        charged_at=total.written_at,
        ledger_refunded=total.refunded,
        ledger_reset_at=total.reset_at,
    )


def _add_to_total(total: QuotaTotal, account: Account, entry: Entry) -> None:
    """Does to the total what the entry's charges and refunds did to the counter.

    Entries arrive late and in any order, so one from before the total's period or last reset is left out.
    """
    if not entry.last_at or total.written_at >= account.period_end:
        return
    if total.written_at < account.period_start:
        total.used = total.refunded = 0
    total.written_at = min(max(total.written_at, entry.last_at, account.period_start), account.period_end - 1)
    reset_at = max(total.reset_at, NEVER_RESET)
    if entry.reset_at > reset_at:  # the entry brings news of a reset
        total.used, total.refunded, total.reset_at = 0, 0, entry.reset_at
    elif entry.reset_at < reset_at and entry.first_at <= reset_at:
        return  # it was used before the reset
    if not entry.reset_at and 0 < account.refunds_since < total.reset_at:
        return  # refunds from a journal, of charges that the reset has already given back
    refunded = min(entry.refunded, total.used + entry.charged)
    total.used, total.refunded = total.used + entry.charged - refunded, total.refunded + refunded


def _less(entry: Entry, amount: int) -> Entry:
    """The entry without an amount that the ledger already has from a journal. A negative one is refunds."""
    charged, refunded = max(entry.charged - max(amount, 0), 0), max(entry.refunded - max(-amount, 0), 0)
    return Entry(entry.used - amount, charged, refunded, entry.reset_at, entry.first_at, entry.last_at)


def _with_receipt(worker: str, change: Callable[[Receipt, Any], None]) -> None:
    """The receipt's row stays locked meanwhile, so a batch and its journal cannot both be added."""
    with transaction.atomic(app_alias()):
        add_to_rows([Receipt(worker=worker)], ["worker"], ["last_batch", "recovered", "written_at"], change)
