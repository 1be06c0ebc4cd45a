"""Adding to rows that other workers may be adding to at the same moment."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from django.db import connections, models

from ..models.base import primary

M = TypeVar("M", bound=models.Model)

BATCH_SIZE = 400


def add_to_rows(
    blanks: Iterable[M], unique: Sequence[str], changing: Sequence[str], add: Callable[[M, Any], None]
) -> None:
    """Inserts the blank rows that are missing, calls `add(row, key)` on each stored row, and saves them.

    `key` is the row's values for the `unique` fields. Call this inside write_transaction(). It takes three
    statements a batch on any database. The first one locks the rows, in the same order in every worker.
    """

    def key(row: M) -> tuple[Any, ...]:
        return tuple(getattr(row, name) for name in unique)

    ordered = sorted(blanks, key=key)
    for start in range(0, len(ordered), BATCH_SIZE):
        batch = ordered[start : start + BATCH_SIZE]
        table, keys = insert_and_lock(batch, unique), {key(row) for row in batch}
        candidates = table.filter(**{f"{name}__in": {getattr(row, name) for row in batch} for name in unique})
        if len(unique) == 1:  # then these are just the locked rows, and even an old snapshot must not be read
            candidates = candidates.select_for_update()
        rows = [row for row in candidates if key(row) in keys]
        for row in rows:
            add(row, key(row))
        replace_rows(rows, unique, changing)


def insert_and_lock(blanks: Sequence[M], unique: Sequence[str]) -> Any:
    """Inserts the rows that are missing, and locks them all until the commit. Returns their table."""
    replace_rows(blanks, unique, unique[-1:])
    return primary(type(blanks[0]))


def replace_rows(rows: Iterable[M], unique: Sequence[str], changing: Sequence[str]) -> None:
    """Inserts the rows, or overwrites the stored ones. Every worker does so in the same order."""
    ordered = sorted(rows, key=lambda row: [getattr(row, name) for name in unique])
    if ordered:
        table = primary(type(ordered[0]))
        target = unique if connections[table.db].features.supports_update_conflicts_with_target else None
        table.bulk_create(
            ordered, BATCH_SIZE, update_conflicts=True, unique_fields=target, update_fields=changing
        )
