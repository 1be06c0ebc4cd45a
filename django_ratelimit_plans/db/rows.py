"""Adding to rows that other workers may be adding to at the same moment."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date
from itertools import chain
from typing import Any, TypeVar

from django.db import connections, models
from django.db.models.constants import OnConflict

from ..core.bounded import BATCH_SIZE, in_batches
from ..models.base import primary

M = TypeVar("M", bound=models.Model)
T = TypeVar("T")


def in_pages(rows: Any, size: int, column: str = "pk", after: Any = 0) -> Iterator[list[Any]]:
    """Yields the rows' values of one column in order, with a query for each page.

    Each page starts after the last value of the one before, so the caller may change or delete its rows.
    """
    values = rows.order_by(column).values_list(column, flat=True)
    while page := list(values.filter(**{f"{column}__gt": after})[:size]):
        yield page
        after = page[-1]


def group_by(items: Iterable[T], key: Callable[[T], Any]) -> defaultdict[Any, list[T]]:
    """Unlike itertools.groupby(), it takes the items in any order. Each group keeps that order."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def add_to_rows(
    blanks: Iterable[M], unique: Sequence[str], changing: Sequence[str], add: Callable[[M, Any], None]
) -> None:
    """Inserts the blank rows that are missing, calls `add(row, key)` on each stored row, and saves them.

    `key` is the row's values for the `unique` fields. Call this inside write_transaction(). It takes three
    statements a batch on any database. The first one locks the rows, in the same order in every worker.
    """

    def key(row: M) -> tuple[Any, ...]:
        return tuple(getattr(row, name) for name in unique)

    for batch in in_batches(sorted(blanks, key=key)):
        replace_rows(batch, unique, unique[-1:])
        table, keys = primary(type(batch[0])), {key(row) for row in batch}
        candidates = table.filter(**{f"{name}__in": {getattr(row, name) for row in batch} for name in unique})
        # With one unique field, the candidates are exactly the rows that were locked above. A locking read
        # gives their latest values, even if the transaction has an older snapshot.
        if len(unique) == 1:
            candidates = candidates.select_for_update()
        rows = [row for row in candidates if key(row) in keys]
        for row in rows:
            add(row, key(row))
        replace_rows(rows, unique, changing)


def replace_rows(rows: Iterable[M], unique: Sequence[str], changing: Sequence[str]) -> None:
    """Inserts the rows, or overwrites the stored ones. Every worker does so in the same order."""
    ordered = sorted(rows, key=lambda row: [getattr(row, name) for name in unique])
    if ordered:
        table = primary(type(ordered[0]))
        target = unique if connections[table.db].features.supports_update_conflicts_with_target else None
        table.bulk_create(
            ordered, BATCH_SIZE, update_conflicts=True, unique_fields=target, update_fields=changing
        )


def upsert(
    model: Any, rows: Sequence[Mapping[str, Any]], unique: Sequence[str] = (), changing: Sequence[str] = ()
) -> None:
    """As replace_rows(), in a tenth of the time, for tables that get a row for every active customer.

    The rows are written in the order given, and are locked until the commit. Each has the same columns,
    whose values are numbers, texts or days. With no `unique` columns, they are only inserted.
    """
    if not rows:
        return
    connection, columns = connections[primary(model).db], list(rows[0])
    table, *quoted = map(connection.ops.quote_name, [model._meta.db_table, *columns])
    insert = f"INSERT INTO {table} ({', '.join(quoted)})"
    conflict = connection.ops.on_conflict_suffix_sql(
        [], OnConflict.UPDATE if unique else None, changing, unique
    )
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            # PostgreSQL's drivers take far longer over many parameters than over one that holds JSON.
            source = f"SELECT {', '.join(quoted)} FROM json_populate_recordset(NULL::{table}, %s)"
            cursor.execute(
                f"{insert} {source} {conflict}", [json.dumps(rows, ensure_ascii=False, default=str)]
            )
            return
        values = [[str(each) if isinstance(each, date) else each for each in row.values()] for row in rows]
        places = f"({', '.join(['%s'] * len(columns))})"
        if connection.vendor == "mysql":  # its driver would send this form of the statement once for each row
            values, places = [[*chain(*values)]], ", ".join([places] * len(rows))
        cursor.executemany(f"{insert} VALUES {places} {conflict}", values)
