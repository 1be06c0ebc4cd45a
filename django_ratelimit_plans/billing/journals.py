"""Taking in the store's journals, which have what workers have admitted and not yet written."""

import logging
from collections.abc import Collection

from .. import stores
from ..core.errors import StoreError
from ..db.queries import SafeQuery
from .batches import batches
from .entries import Amounts, tag_of
from .ledger import add_journals, add_old_rows

logger = logging.getLogger("django_ratelimit_plans")

# A journal that has been open for this long is taken to be a dead worker's. If it is not, no harm is done.
ABANDONED_AFTER = 10_000

_query = SafeQuery("Cannot add the latest usage to the ledger, so history may lack the last seconds.")


def recover_journals(own_worker: str = "") -> bool:
    """Adds the journals that dead workers have left. Returns whether there are others, which may be next."""
    store, has_others = stores.get_store(), False
    for journal in store.open_journals():
        if own_worker and journal.id.startswith(own_worker) and journal.age < ABANDONED_AFTER:
            continue
        if journal.age >= ABANDONED_AFTER:
            if amounts := store.read_journal(journal.id):
                add_journals({journal.id: amounts})
            store.delete_journal(journal.id)
        else:
            has_others = True
    return has_others


def take_in_journals(tags: Collection[str] | None = None) -> bool:
    """Makes the ledger current, for those tags or for all. Returns False if it may not be.

    Nothing is deleted, so nothing is lost if the caller's transaction is rolled back.
    """
    journals: dict[str, Amounts] = {}
    try:
        store, is_current = stores.get_store(), True
        for journal in store.open_journals():
            lines = store.read_journal(journal.id).items()
            if amounts := {line: amount for line, amount in lines if tags is None or tag_of(line) in tags}:
                journals[journal.id] = amounts
    except StoreError as error:
        logger.warning("The store cannot be reached, so history may lack the last seconds: %s", error)
        is_current = False
    return write_now(tags, journals) and is_current


def write_now(tags: Collection[str] | None, journals: dict[str, Amounts] | None = None) -> bool:
    """Adds this worker's own use of those tags, and the journals. Returns False if it cannot."""
    own = {batch.journal_id: amounts for batch, amounts in batches.unwritten(tags).items()}

    def add() -> bool:
        add_old_rows()
        add_journals({**(journals or {}), **own})
        return True

    return bool(_query.run(add))
