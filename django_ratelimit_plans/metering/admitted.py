"""Counting admitted requests, which the overview shows beside refusals."""

from collections import Counter
from typing import Any

from ..db.buffer import Buffer
from ..db.queries import write_transaction
from ..db.tallies import add_counts
from ..db.times import SPANS, span_start, to_datetime
from .known_subjects import Count


class AdmittedRequests(Buffer[int, Count]):
    """By the start of the minute."""

    name = "admitted requests"
    interval = 10_000
    max_size = 10_000
    is_waited_for = False

    def count(self, now: int) -> None:
        minute = now - now % 60_000
        with self.lock:
            if kept := self.pending.get(minute):
                kept.requests += 1
                return
        self.add(minute, Count(1))

    def merge(self, kept: Count, newer: Count) -> None:
        kept.requests += newer.requests

    def write(self, items: dict[int, Count]) -> dict[int, Count]:
        counts: Counter[tuple[Any, ...]] = Counter()
        for minute, each in items.items():
            for span in SPANS:
                counts["admitted", span, span_start(to_datetime(minute), span), "", False] += each.requests
        with write_transaction():
            add_counts(counts, labels={})
        return {}


admitted_requests = AdmittedRequests()
