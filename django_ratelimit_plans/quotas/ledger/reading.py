"""The store's journals, which have what workers have admitted and not yet written.

Reading accounts as they will be once the batches and journals that are on their way have been written.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ... import stores
from ...core import clock
from ...core.algorithms import MAX_VALUE
from ...models import ChargeReference, Receipt
from ...models.base import primary
from .ledgers import Ledgers, UsageLedger, ledgers_of, read_grants, read_lines
from .pending import Amounts, PendingUsage, parse_lines
from .references import pending_charges, still_pending
from .writing import add_journal, not_yet_added, with_true_terms

Journals = Mapping[str, Amounts]  # by id; a worker's batch has the same id as its journal


def read_ledgers(
    rows: Any, since: Callable[[UsageLedger], int], journals: Journals, blanks: Iterable[UsageLedger] = ()
) -> Ledgers:
    """Reads the rows' accounts from their last checkpoint up to `since`, with the journals and the grants.

    `blanks` stand in for accounts that are wanted even if they have had no use. Nothing is written or locked.
    Instead, a read that the write of one of those journals has overtaken is made again.
    """
    unwritten, read_with = _unwritten(journals), None
    while unwritten != read_with:
        stored = ledgers_of(rows.all())
        uses, first = with_true_terms(unwritten), dict[str, int]()
        for use in uses:  # use that comes late changes the bill from there on
            first[use.tag] = min(use.terms.period_start, first.get(use.tag, MAX_VALUE))
        read_lines(stored, {each.pk: min(since(each), first.get(each.tag, MAX_VALUE)) for each in stored})
        ledgers = {each.id: each for each in stored}
        for use in uses:
            blank = UsageLedger(None, *use.account_id, use.subject)
            ledgers.setdefault(blank.id, blank).add(use)
        unwritten, read_with = _unwritten(journals), unwritten
    ledgers = {each.id: each for each in blanks} | ledgers
    read_grants(list(ledgers.values()))
    return ledgers


def _unwritten(journals: Journals) -> list[PendingUsage]:
    ids = {journal: journal.rpartition("-") for journal in journals}
    receipts = primary(Receipt).in_bulk({worker for worker, _, _ in ids.values()}, field_name="worker")
    unwritten = [
        not_yet_added(receipts.get(worker) or Receipt(), int(batch), journals[journal])
        for journal, (worker, _, batch) in ids.items()
    ]
    return still_pending(parse_lines(*unwritten))


# A journal that has been open for this long is taken to be a dead worker's. If it is not, no harm is done.
ABANDONED_AFTER = 10_000


def recover_journals(own_worker: str = "") -> bool:
    """Adds the journals that dead workers have left. Returns whether there are others, which may be next."""
    store, has_others = stores.get_store(), False
    for journal in store.open_journals():
        if journal.age >= ABANDONED_AFTER:
            if amounts := store.read_journal(journal.id):
                add_journal(journal.id, amounts)
            store.delete_journal(journal.id)
        elif not (own_worker and journal.id.startswith(own_worker)):
            has_others = True
    return has_others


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
