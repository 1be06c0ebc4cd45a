"""References: the caller's own ids, which keep a payment or a task from being counted twice.

A charge with a reference first becomes a ChargeReference row, which commits with the caller's transaction
and holds the amount. After the commit it goes to the store and into a batch like any other charge.
Whichever copy reaches the ledger first is added, and clears the amount from the row. So a process that
dies just after the commit loses nothing.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any
from uuid import UUID

from django.db import IntegrityError

from ...core import clock
from ...core.bounded import in_batches
from ...db.queries import write_transaction
from ...models import ChargeReference
from ...models.base import primary
from .pending import Amounts, PendingUsage

MAX_LENGTH = 255
PENDING = "references-1"  # the journal id for the charges that ChargeReference rows hold


def clean_reference(reference: Any) -> str:
    is_id = isinstance(reference, str | int | UUID) and not isinstance(reference, bool)
    text = str(reference) if is_id else ""
    if not (text.strip() and text.isprintable() and len(text) <= MAX_LENGTH):
        raise ValueError("A reference is a line of 1 to 255 characters, such as the id of a payment.")
    return text.strip()


def hash_of(*parts: str) -> str:
    """The hash by which a reference is looked up, since MariaDB would ignore the case of the text itself.

    Stored rows hold this hash, so it must never change.
    """
    return sha256("\n".join(parts).encode()).hexdigest()


def is_first_charge(once: str, tag: str, lines: Amounts) -> bool:
    """Stores the reference with its journal lines. Only one call gets True, even of several at once."""
    pending = {"pending_since": clock.now(), "tag": tag, "lines": lines} if lines else {}
    try:
        with write_transaction():
            primary(ChargeReference).create(once=once, at=clock.now(), **pending)
    except IntegrityError:
        return False
    return True


def pending_charges(**conditions: Any) -> dict[str, Amounts]:
    """The referenced charges that are not yet in the ledger, as one journal. Empty if there are none."""
    rows = primary(ChargeReference).filter(pending_since__gt=0, **conditions).values_list("lines", flat=True)
    lines = {line: amount for each in rows for line, amount in each.items()}
    return {PENDING: lines} if lines else {}


def still_pending(usages: Sequence[PendingUsage], *, take: bool = False) -> list[PendingUsage]:
    """Drops referenced charges that the ledger already has, and second copies of one. Other usage stays.

    With `take`, the rows of the charges that remain are cleared. The caller must then add those charges to
    the ledger in the same transaction.
    """
    pending: set[str] = set()
    for some in in_batches(sorted({usage.reference for usage in usages} - {""})):
        rows = primary(ChargeReference).filter(once__in=some, pending_since__isnull=False).order_by("once")
        found = list((rows.select_for_update() if take else rows).values_list("once", flat=True))
        pending.update(found)
        if take:
            rows.filter(once__in=found).update(pending_since=None, tag=None, lines=None)
    # Of two copies of a charge, the one with the store's answer comes last, and is kept.
    referenced = sorted(
        (usage for usage in usages if usage.reference in pending), key=lambda usage: usage.last_reset_at
    )
    charges = {(usage.reference, usage.tag, usage.counter): usage for usage in referenced}
    return [*(usage for usage in usages if not usage.reference), *charges.values()]
