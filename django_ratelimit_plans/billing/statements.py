"""Reading statements, and marking them as invoiced. closing.py makes them."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async

from .. import models
from ..db.queries import write_transaction
from ..db.times import to_aware
from ..models.base import primary
from ..rules.keys import NamesByKey
from .closing import close_periods
from .references import clean_reference

ROWS_AT_ONCE = 500


@dataclass(slots=True)
class Statement:
    id: int
    subject: str
    name: str
    start: datetime
    end: datetime  # the first moment of the next period
    plan: str | None
    used: int
    included: int
    credits: int
    overage: int
    adjustment: int
    # The overage and the adjustment, by the plan that they were used under.
    due_by_plan: dict[str | None, int]
    invoice: str | None  # the reference that it was marked with

    def mark_invoiced(self, reference: Any) -> bool:
        """Returns False if it has that mark already. Another mark is an error: there are two invoices."""
        reference, row = clean_reference(reference), primary(models.Statement).filter(pk=self.id)
        with write_transaction():
            is_first = bool(row.filter(invoice="").update(invoice=reference))
            self.invoice = row.select_for_update().get().invoice
        if self.invoice != reference:
            raise ValueError(f"Statement {self.id} has been invoiced as {self.invoice!r} already.")
        return is_first

    async def amark_invoiced(self, reference: Any) -> bool:
        return await sync_to_async(self.mark_invoiced)(reference)


def statements(subject_id: str | None, invoiced: bool | None) -> Iterator[Statement]:
    """Closes at once, and reads as it is iterated."""
    close_periods(subject_id)
    rows = primary(models.Statement).filter(**({"subject": subject_id} if subject_id else {}))
    if invoiced is not None:
        rows = rows.exclude(invoice="") if invoiced else rows.filter(invoice="")
    return map(partial(_public, NamesByKey()), _oldest_first(rows.order_by("start", "pk")))


def invoice_of(statement: Statement) -> str:
    """As it is now. It is empty if there is none."""
    reference: str = primary(models.Statement).values_list("invoice", flat=True).get(pk=statement.id)
    return reference


def _oldest_first(rows: Any) -> Iterator[models.Statement]:
    """Most statements of a month have one start. Each query follows an index, which one with OR would not."""
    some = list(rows[:ROWS_AT_ONCE])
    while some:
        yield from some
        last = some[-1]
        same_start, later = rows.filter(start=last.start, pk__gt=last.pk), rows.filter(start__gt=last.start)
        some = list(same_start[:ROWS_AT_ONCE]) or list(later[:ROWS_AT_ONCE])


def _public(names: NamesByKey, row: models.Statement) -> Statement:
    figures = (row.used, row.included, row.credits, row.overage, row.adjustment)
    times = to_aware(row.start), to_aware(row.end)
    due = {plan or None: amount for plan, amount in row.due_by_plan.items()}
    return Statement(
        row.pk,
        row.subject,
        names[row.limit_key],
        *times,
        row.plan or None,
        *figures,
        due,
        row.invoice or None,
    )
