"""Usage that a worker of version 0.2.0 has left since `migrate`, in its own table or in a journal.

That version billed each charge as it was made, so its usage keeps the part that it was given.
"""

import json
from collections.abc import Callable
from datetime import date, timedelta

from ..core import clock
from ..core.terms import Terms
from ..db.queries import write_transaction
from ..db.rows import BATCH_SIZE
from ..db.times import start_of_day
from ..models import QuotaUsage
from ..models.base import primary
from .entries import Entry, Use


def take_old_rows(add: Callable[[list[Use]], None]) -> bool:
    """Moves some rows to the ledger. Returns False if there were none."""
    if not primary(QuotaUsage).exists():
        return False
    with write_transaction():
        rows = list(primary(QuotaUsage).select_for_update().order_by("key", "day")[:BATCH_SIZE])
        add([_use(row.key, row.day, row.subject, row.name, row.part, row.used) for row in rows])
        primary(QuotaUsage).filter(pk__in=[row.pk for row in rows]).delete()
    return bool(rows)


def parse_old_line(line: str, amount: int) -> Use | None:
    """None for a line that only moved a total."""
    key, day, _, _, subject, name, _, part = json.loads(line)
    return None if part == "none" else _use(key, date.fromisoformat(day), subject, name, part, amount)


def _use(key: str, day: date, subject: str, name: str, part: str, amount: int) -> Use:
    tag, _, counter = key.removeprefix("{").partition("}")
    is_past_amount = part in ("credits", "overage")  # each had a counter of its own, with one more letter
    start, end = start_of_day(day), start_of_day(day + timedelta(days=1))
    entry = Entry(
        tag,
        counter[:-1] if is_past_amount else counter,
        "" if part == "shadow" else subject,
        name,
        at=max(min(clock.now(), end - 1), start),
        sequence=0,
        terms=Terms(start, end, 0, False, 0),
        paid_by=part if is_past_amount else "included",
    )
    return Use(entry, 0, amount)
