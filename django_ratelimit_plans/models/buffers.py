"""Rows that are gathered in memory and written together, after the response."""

import atexit
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

from django.core.signals import request_finished
from django.db import connections, models, router, transaction
from django.dispatch import receiver

from .. import testcase
from .base import primary
from .lanes import runs_inline, writes
from .rules import Plan

V = TypeVar("V")
M = TypeVar("M", bound=models.Model)

PATIENCE = 1.0
_buffers: list["Buffer[Any]"] = []


class Buffer(Generic[V]):
    """What fails to be written is kept for the next time."""

    quiet = 1.0  # a worker that gets no further request writes after this many seconds without news

    def __init__(self) -> None:
        self.pending: dict[Any, V] = {}
        self.lock = threading.Lock()
        self.additions = 0
        self._timer: threading.Thread | None = None
        _buffers.append(self)

    def due(self) -> bool:
        raise NotImplementedError

    def write(self, items: Sequence[V]) -> None:
        raise NotImplementedError

    def merge(self, kept: V, newer: V) -> None:
        raise NotImplementedError

    def add(self, key: object, item: V) -> None:
        """The caller holds the lock."""
        self.additions += 1
        if (kept := self.pending.setdefault(key, item)) is not item:
            self.merge(kept, item)

    def settle(self) -> None:
        if self.due():
            self.flush()
        if self.pending and not (self._timer and self._timer.is_alive()) and not runs_inline():
            # Best effort, for idle workers, and for uvicorn, which ends without running exit handlers.
            self._timer = threading.Thread(target=self._flush_when_quiet, name="ratelimit-flush", daemon=True)
            with suppress(RuntimeError):
                self._timer.start()
            atexit.unregister(self._flush_at_exit)
            atexit.register(self._flush_at_exit)

    def flush(self) -> None:
        with testcase.in_own_transaction():
            writes.run(self._drain, PATIENCE)

    def discard(self) -> None:
        self.pending = {}

    def _flush_when_quiet(self) -> None:
        seen = -1
        while seen != self.additions:
            seen = self.additions
            time.sleep(self.quiet)
            if seen == self.additions:
                self.flush()

    def _flush_at_exit(self) -> None:
        writes.finish()
        writes.attempt(self._drain)

    def _drain(self) -> None:
        with self.lock:
            taken, self.pending = self.pending, {}
        try:
            if taken:
                with transaction.atomic(router.db_for_write(Plan)):
                    self.write(list(taken.values()))
                taken = {}
        finally:
            with self.lock:
                for key, newer in self.pending.items() if taken else ():
                    if (kept := taken.setdefault(key, newer)) is not newer:
                        self.merge(kept, newer)
                self.pending = taken or self.pending


@receiver(request_finished)
def settle(**kwargs: object) -> None:
    for buffer in _buffers:
        if buffer.pending:
            buffer.settle()


@receiver(testcase.changed)
def discard(**kwargs: object) -> None:
    for buffer in _buffers:
        buffer.discard()


def add_to_rows(
    blanks: Iterable[M], unique: Sequence[str], changing: Sequence[str], add: Callable[[M, Any], None]
) -> None:
    """Inserts the blank rows that are missing, then calls `add(row, key)` on each and stores the result.

    Three statements a batch on any database. The first locks the rows, in the same order in every worker.
    """

    def key(row: M) -> tuple[Any, ...]:
        return tuple(getattr(row, name) for name in unique)

    ordered = sorted(blanks, key=key)
    for start in range(0, len(ordered), 400):
        batch = ordered[start : start + 400]
        table, keys = primary(type(batch[0])), {key(row) for row in batch}
        target = unique if connections[table.db].features.supports_update_conflicts_with_target else None
        table.bulk_create(batch, update_conflicts=True, unique_fields=target, update_fields=unique[-1:])
        near = table.filter(**{f"{name}__in": {getattr(row, name) for row in batch} for name in unique})
        rows = [row for row in near if key(row) in keys]
        for row in rows:
            add(row, key(row))
        table.bulk_create(rows, update_conflicts=True, unique_fields=target, update_fields=changing)
