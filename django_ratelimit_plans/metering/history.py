"""Writing what each quota counter used on each day, along with the checkpoint that it can resume from."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from django.db import transaction

from .. import stores
from ..core.errors import StoreError
from ..core.operations import ASKING_ACTIONS, CLEAR, RESUME, CounterResult
from ..core.text import printable
from ..db.buffer import Buffer
from ..db.queries import app_alias
from ..db.rows import add_to_rows
from ..db.times import local_day
from ..models import QuotaUsage
from .events import QuotaEvent

CounterDay = tuple[str, date]


@dataclass(slots=True)
class DayUsage:
    event: QuotaEvent
    used: int
    # The counter's total covers every worker's traffic, so any one worker's checkpoint serves them all.
    checkpoint: CounterResult | None


class History(Buffer[CounterDay, DayUsage]):
    name = "quota usage"
    interval = 5000
    max_size = 50_000

    def record(self, event: QuotaEvent, *, from_fallback: bool = False) -> None:
        operation, result, amount = event.operation, event.result, event.amount
        if operation.action in ASKING_ACTIONS and not amount:
            return
        # The fallback, and a counter that has not been resumed, know only part of the total.
        knows_total = result.version and not from_fallback
        key = (event.quota.key, local_day(result.at))
        usage = DayUsage(event, amount, result if knows_total else None)
        if amount:
            self.add(key, usage)
            return
        # This is a reset or a new billing day. It is written now, so that no older checkpoint can undo it.
        with self.lock:
            if earlier := self.pending.get(key):
                earlier.checkpoint = None
        self.write({key: usage})

    def merge(self, kept: DayUsage, newer: DayUsage) -> None:
        kept.used += newer.used
        old, new = kept.checkpoint, newer.checkpoint
        if new and (not old or (new.at, new.version) >= (old.at, old.version)):
            kept.event, kept.checkpoint = newer.event, new

    def write(self, items: dict[CounterDay, DayUsage]) -> dict[CounterDay, DayUsage]:
        blanks = [_blank_row(day, usage.event) for (_, day), usage in items.items()]
        with transaction.atomic(app_alias()):
            add_to_rows(
                blanks,
                ["key", "day"],
                ["used", "total", "stamp", "mark"],
                lambda row, key: _add(row, items[key]),
            )
        return {}


history = History()


def _blank_row(day: date, event: QuotaEvent) -> QuotaUsage:
    quota = event.quota
    subject_id = quota.owner.id if quota.owner else ""
    return QuotaUsage(key=quota.key, day=day, name=printable(quota.name, 100), subject=subject_id)


def _add(row: QuotaUsage, usage: DayUsage) -> None:
    row.used += usage.used
    checkpoint, operation = usage.checkpoint, usage.event.operation
    if not checkpoint or checkpoint.at < row.stamp:
        return
    if checkpoint.version >= row.mark or operation.action == CLEAR:
        row.total, row.stamp, row.mark = checkpoint.used, checkpoint.at, checkpoint.version
    elif checkpoint.at > row.stamp:
        # A later checkpoint with a lower version: Redis came back from an old snapshot or a lagging replica.
        catch_up = operation._replace(action=RESUME, cost=max(row.total + usage.used, 0), version=row.mark)
        with suppress(StoreError):  # the next checkpoint will find the same gap
            stores.run_without_fallback({row.key: catch_up})
