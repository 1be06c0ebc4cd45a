"""Reading ledgers as they will be once pending usage is written, and recovering dead workers' usage.

Pending usage is in a worker's batch, in the store's journal of that batch, or in a charge's reference.

A worker that is metering recovers another's journal once that has been left for 10 seconds.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import date
from typing import Any

from ... import stores
from ...core import clock
from ...db.rows import group_by
from ...models import ChargeReference, Receipt
from ...models.base import primary
from .group_rows import read_groups
from .ledgers import Ledgers, UsageLedger, ledgers_of, needed_from, read_grants, read_lines
from .pending import Amounts, PendingUsage, parse_journals
from .references import pending_charges, still_pending
from .writing import add_journal, not_yet_added, with_true_terms

Journals = Mapping[str, Amounts]  # by id; a worker's batch has the same id as its journal
# A journal that has been open for this long is taken to be a dead worker's, though it may be a slow one's.
ABANDONED_AFTER = 10_000


def read_ledgers(
    rows: Any,
    since: Callable[[UsageLedger], int],
    journals: Journals,
    blanks: Iterable[UsageLedger] = (),
    periods: Mapping[tuple[str, str], Collection[int]] = {},
    group_days: tuple[date, date] | None = None,
) -> Ledgers:
    """Reads the accounts in `rows` with their lines and grants, and adds the journals' usage in memory.

    `since` gives the time from which a ledger's lines are needed. `blanks` stand in for accounts that are
    wanted even if they have no usage. `periods` is as in read_lines(), but by the ledger's id.
    `group_days` are the first and the last day whose groups are read too.

    Nothing is written or locked. If one of the journals is written during the read, its usage might be
    counted twice, so the read is made again.
    """
    unwritten, read_with = _unwritten(journals), None
    while unwritten != read_with:
        stored = ledgers_of(rows.all())
        usages, first, starts = with_true_terms(unwritten), {}, {}
        by_id = group_by(usages, lambda usage: usage.account_id)
        for each in stored:  # usage that comes late changes the bill from there on
            own = by_id[each.id]
            first[each.pk] = min([since(each), *(needed_from(usage.terms, usage.at) for usage in own)])
            starts[each.pk] = {*periods.get(each.id, ()), *(usage.terms.period_start for usage in own)}
        read_lines(stored, first, starts)
        ledgers = {each.id: each for each in stored}
        for usage in usages:
            ledgers.setdefault(usage.account_id, UsageLedger(None, *usage.account_id, usage.subject))
        if group_days:
            read_groups(list(ledgers.values()), *group_days)
        for usage in usages:
            ledgers[usage.account_id].add(usage)
        unwritten, read_with = _unwritten(journals), unwritten
    ledgers = {each.id: each for each in blanks} | ledgers
    read_grants(list(ledgers.values()))
    return ledgers


def _unwritten(journals: Journals) -> list[PendingUsage]:
    """The usage in the journals that the ledger still lacks, according to receipts and references."""
    ids = {journal: journal.rpartition("-") for journal in journals}
    receipts = primary(Receipt).in_bulk({worker for worker, _, _ in ids.values()}, field_name="worker")
    unwritten = [
        not_yet_added(receipts.get(worker) or Receipt(), int(batch), journals[journal])
        for journal, (worker, _, batch) in ids.items()
    ]
    return still_pending(parse_journals(*unwritten))


def recover_journals(own_worker: str = "") -> bool:
    """Adds the journals that dead workers have left to the ledger.

    Returns whether other workers still have journals. Those may yet need recovering or deleting, so the
    caller looks again.
    """
    store, has_others = stores.get_store(), False
    for journal in store.open_journals():
        if journal.age >= ABANDONED_AFTER and _recover(journal.id, store.read_journal(journal.id)):
            store.delete_journal(journal.id)
        elif not (own_worker and journal.id.startswith(own_worker)):
            has_others = True
    return has_others


def _recover(journal: str, amounts: Amounts) -> bool:
    """Adds what the ledger lacks of a journal, and returns whether the journal may be deleted.

    A slow worker may still be adding to it, and what it added around the deletion would be lost if it then
    died. So the journal stays until its worker has written the batch, or it has long had nothing new.
    """
    worker, _, batch = journal.rpartition("-")
    receipt = primary(Receipt).filter(worker=worker).first() or Receipt()
    if not_yet_added(receipt, int(batch), amounts):
        add_journal(journal, amounts)
        return False
    return bool(receipt.last_batch >= int(batch) or clock.now() - receipt.written_at >= ABANDONED_AFTER)


def recover_charges() -> bool:
    """Adds the charges that only their references hold. Returns whether any were waiting."""
    if not primary(ChargeReference).filter(pending_since__gt=0).exists():
        return False
    for journal, amounts in pending_charges(pending_since__lte=clock.now() - ABANDONED_AFTER).items():
        add_journal(journal, amounts)
    return True


def read_journals() -> dict[str, Amounts]:
    store = stores.get_store()
    return {journal.id: store.read_journal(journal.id) for journal in store.open_journals()}
