"""The store's journals, which have what workers have admitted and not yet written."""

from .. import stores
from ..core import clock
from ..models import ChargeReference
from ..models.base import primary
from .entries import Amounts
from .ledger import add_journal
from .references import pending_charges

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
