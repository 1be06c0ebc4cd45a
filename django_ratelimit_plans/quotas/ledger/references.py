"""References: the caller's own ids, which keep a payment or a task from being counted twice.

A charge with a reference is its row, which commits with the caller's transaction and holds the amount. After
the commit it is also counted and noted like any other. Whichever of the two reaches the ledger first is
added, and clears the row. So a process that dies just after the commit loses nothing.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any
from uuid import UUID

from django.db import IntegrityError

from ...core import clock
from ...db.queries import write_transaction
from ...db.rows import in_batches
from ...models import ChargeReference
from ...models.base import primary
from .pending import Amounts, PendingUsage

MAX_LENGTH = 255
PENDING = "references-1"  # the id under which those rows' lines go beside the journals'


def clean_reference(reference: Any) -> str:
    is_id = isinstance(reference, str | int | UUID) and not isinstance(reference, bool)
    text = str(reference) if is_id else ""
    if not (text.strip() and text.isprintable() and len(text) <= MAX_LENGTH):
        raise ValueError("A reference is a line of 1 to 255 characters, such as the id of a payment.")
    return text.strip()


def hash_of(*parts: str) -> str:
    """MariaDB would ignore the case of the text itself. Stored grants have it, so it must never change."""
    return sha256("\n".join(parts).encode()).hexdigest()


def is_first_charge(once: str, tag: str, lines: Amounts) -> bool:
    """Of several calls at once, one gets True."""
    pending = {"pending_since": clock.now(), "tag": tag, "lines": lines} if lines else {}
    try:
        with write_transaction():
            primary(ChargeReference).create(once=once, at=clock.now(), **pending)
    except IntegrityError:
        return False
    return True


def pending_charges(**conditions: Any) -> dict[str, Amounts]:
    """The lines of the charges that are not yet in the ledger, as one journal, if there are any."""
    rows = primary(ChargeReference).filter(pending_since__gt=0, **conditions).values_list("lines", flat=True)
    lines = {line: amount for each in rows for line, amount in each.items()}
    return {PENDING: lines} if lines else {}


def still_pending(uses: Sequence[PendingUsage], *, take: bool = False) -> list[PendingUsage]:
    """Leaves out the charges that the ledger has already, and a second note of one.

    With `take`, it clears the rows of the others, which the caller must add in the same transaction.
    """
    pending: set[str] = set()
    for some in in_batches(sorted({use.reference for use in uses} - {""})):
        rows = primary(ChargeReference).filter(once__in=some, pending_since__isnull=False).order_by("once")
        found = list((rows.select_for_update() if take else rows).values_list("once", flat=True))
        pending.update(found)
        if take:
            rows.filter(once__in=found).update(pending_since=None, tag=None, lines=None)
    # Of two notes of a charge, the one with the store's answer comes last, and is kept.
    noted = sorted((use for use in uses if use.reference in pending), key=lambda use: use.last_reset_at)
    charges = {(use.reference, use.tag, use.counter): use for use in noted}
    return [*(use for use in uses if not use.reference), *charges.values()]
