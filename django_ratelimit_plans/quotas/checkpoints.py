"""Writing each quota counter's history and checkpoint. limiter/counting.py reads them back."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any

from django.db import router, transaction
from django.dispatch import receiver

from ..core import clock
from ..core.steps import CLEAR, LOOK, QUOTA, REFUND, RESUME, Reading, Reply
from ..core.text import printable
from ..limiter.counting import Check, in_shared_store, quota_counted
from ..models import QuotaUsage
from ..models.buffers import Buffer, add_to_rows
from ..models.times import local_day
from ..stores import StoreError

INTERVAL = 5000
MOST_PENDING = 50_000


@dataclass(slots=True)
class Entry:
    check: Check
    day: date
    used: int
    # The counter's total covers every worker's traffic, so one worker's write checkpoints them all.
    checkpoint: Reading | None


class Checkpoints(Buffer[Entry]):
    quiet = INTERVAL / 1000
    _written_at = 0

    def due(self) -> bool:
        if 0 <= clock.now() - self._written_at < INTERVAL:
            return False
        self._written_at = clock.now()
        return True

    def discard(self) -> None:
        super().discard()
        self._written_at = 0

    def merge(self, kept: Entry, newer: Entry) -> None:
        kept.used += newer.used
        if newer.checkpoint and (not kept.checkpoint or _order(newer.checkpoint) >= _order(kept.checkpoint)):
            kept.check, kept.checkpoint = newer.check, newer.checkpoint

    def write(self, items: Sequence[Entry]) -> None:
        entries = {(entry.check.step.key, entry.day): entry for entry in items}
        blanks = [
            QuotaUsage(
                key=key, day=day, name=printable(entry.check.rule.name, 100), subject=_owner(entry.check)
            )
            for (key, day), entry in entries.items()
        ]

        def add(row: QuotaUsage, key: Any) -> None:
            entry = entries[key]
            row.used += entry.used
            if not entry.checkpoint or entry.checkpoint.at < row.stamp:
                return
            if entry.checkpoint.mark >= row.mark or entry.check.step.action == CLEAR:
                row.total, row.stamp, row.mark = (
                    entry.checkpoint.used,
                    entry.checkpoint.at,
                    entry.checkpoint.mark,
                )
            elif entry.checkpoint.at > row.stamp:
                _catch_up(entry, row)

        add_to_rows(blanks, ["key", "day"], ["used", "total", "stamp", "mark"], add)


checkpoints = Checkpoints()


@receiver(quota_counted)
def record(checks: Sequence[Check], reply: Reply, **kwargs: object) -> None:
    if reply.local and not reply.in_doubt:
        return  # arrears.py brings these to Redis, and they are recorded then
    for check in checks:
        step, reading = check.step, check.reading
        if step.meter.algorithm != QUOTA or (step.action <= LOOK and not check.took):
            continue
        used = -step.cost if step.action == REFUND else check.took
        # A counter that has not been resumed knows only part of its total.
        entry = Entry(
            check, local_day(reading.at), used, reading if reading.mark and not reply.local else None
        )
        if step.action == CLEAR or not step.cost:
            _write_now(entry)
            continue
        with checkpoints.lock:
            if len(checkpoints.pending) < MOST_PENDING or (step.key, entry.day) in checkpoints.pending:
                checkpoints.add((step.key, entry.day), entry)


def _write_now(entry: Entry) -> None:
    """A reset or a new billing day, which must not be undone by a checkpoint from before it."""
    with checkpoints.lock:
        if earlier := checkpoints.pending.get((entry.check.step.key, entry.day)):
            earlier.checkpoint = None
    with transaction.atomic(router.db_for_write(QuotaUsage)):
        checkpoints.write([entry])


def _catch_up(entry: Entry, row: QuotaUsage) -> None:
    """Later, yet with fewer writes: Redis has come back from an old snapshot or a lagging replica."""
    step = entry.check.step._replace(action=RESUME, cost=max(row.total + entry.used, 0), at=row.mark)
    with suppress(StoreError):  # the next checkpoint finds the same thing
        in_shared_store([step])


def _owner(check: Check) -> str:
    return check.owner.id if check.owner else ""


def _order(reading: Reading) -> tuple[int, int]:
    return reading.at, reading.mark
