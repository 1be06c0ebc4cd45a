"""Buffer: items of one kind that wait in memory for the writer."""

import operator
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from ..core import clock
from ..core.errors import logger
from .queries import SafeQuery

K = TypeVar("K")
V = TypeVar("V")


class Buffer(Generic[K, V]):
    """Holds items by key until the writer calls flush(). A subclass defines write().

    A buffer is written once in each `interval` milliseconds, but may run ahead of that pace by `burst`
    writes.
    """

    name: str  # for log lines
    interval: int
    burst = 0
    retry_after = 2000
    max_size: int
    # On a host that freezes threads between requests, whether a request waits for a write that is due.
    is_waited_for = True
    # Combines two items that have the same key. The default is `+=`.
    merge: Callable[[V, V], V] = operator.iadd

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Drops what is pending."""
        self.pending: dict[K, V] = {}
        self.lock = threading.Lock()
        # Jobs that must run after a write, such as sending a signal. They may be slow.
        self.follow_ups: list[Callable[[], object]] = []
        self._next_write = 0  # when the next write is due, not counting any burst
        self.has_failed = False  # whether the last write failed
        self._full = False
        self._query = SafeQuery(f"Cannot write {self.name}; the rows are kept in memory for later.")

    def write(self, items: dict[K, V]) -> dict[K, V]:
        """Writes the items, and returns those that must be tried again. If it raises, all are tried again."""
        raise NotImplementedError

    def add(self, key: K, item: V) -> bool:
        """Returns False if there was no room."""
        with self.lock:
            kept = self.pending.get(key)
            if kept is not None or len(self.pending) < self.max_size:
                self.pending[key] = item if kept is None else self.merge(kept, item)
                return True
        self.report_full()
        return False

    def start(self, key: K, item: V) -> V:
        """Adds the first item under a key and returns it. The caller must hold `lock`.

        If the buffer is full, the item is returned but not kept.
        """
        if len(self.pending) < self.max_size:
            self.pending[key] = item
        return item

    def report_full(self) -> None:
        """Logs that items are being dropped, once until the buffer has next been written."""
        was_full, self._full = self._full, True
        if not was_full:
            logger.error("The buffer of %s is full, so new items are dropped.", self.name)

    def hurry(self) -> None:
        """Makes a write due now, unless the last one has failed."""
        if not self.has_failed:
            self._next_write = 0

    def is_due(self) -> bool:
        ahead = self._next_write - clock.now()
        allowed = self.burst * self.interval
        clock_went_back = ahead > allowed + max(self.interval, self.retry_after)
        return ahead <= allowed or clock_went_back

    def flush(self) -> None:
        """Writes what is pending, in this thread. What fails is kept."""
        with self.lock:
            taken, self.pending = self.pending, {}
        if not taken:
            return
        now, allowed = clock.now(), self.burst * self.interval
        self._next_write = min(max(self._next_write, now), now + allowed) + self.interval
        unwritten = self._query.run(lambda: self.write(taken))
        if unwritten is None:
            unwritten = taken
        self.has_failed = bool(unwritten)
        if not unwritten:
            self._full = False
            return
        self._next_write = clock.now() + allowed + self.retry_after
        with self.lock:
            for key, newer in self.pending.items():
                unwritten[key] = self.merge(unwritten[key], newer) if key in unwritten else newer
            self.pending = unwritten
