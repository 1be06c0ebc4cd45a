"""Gathering refusals into one row per limit, key and minute."""

import time
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from django.dispatch import receiver

from ..core import clock
from ..core.decision import Decision
from ..core.text import printable
from ..identity.address import client_address
from ..identity.subject import Subject, user_labels
from ..models import Violation
from ..models.buffers import Buffer, add_to_rows
from ..models.times import to_datetime
from ..signals import limit_exceeded
from .tallies import add_to_tallies

ROWS_A_MINUTE = 998  # and two overflow rows, enforced and shadow
MOST_PENDING = 10_000


@dataclass(slots=True)
class Entry:
    row: Violation
    count: int
    last_seen: int


class Allowance:
    """How often the log may be written: freely in ordinary traffic, and twice a second in a flood."""

    def __init__(self, burst: int) -> None:
        self._burst, self._spent_until = burst, 0.0

    def take(self) -> bool:
        now = time.monotonic()
        if self._spent_until > now + self._burst / 2:
            return False
        self._spent_until = max(self._spent_until, now) + 0.5
        return True


class Log(Buffer[Entry]):
    quiet = 0.05

    def __init__(self) -> None:
        super().__init__()
        self.discard()

    def discard(self) -> None:
        super().discard()
        self._minute = 0
        self._rows: dict[str, Violation] = {}  # this minute's, unsaved
        self._additions_seen = 0
        self._after_refusal, self._after_other = Allowance(200), Allowance(20)

    def due(self) -> bool:
        refused, self._additions_seen = self.additions != self._additions_seen, self.additions
        return (self._after_refusal if refused else self._after_other).take()

    def merge(self, kept: Entry, newer: Entry) -> None:
        kept.count, kept.last_seen = kept.count + newer.count, newer.last_seen

    def record(self, key: str, shadow: bool, count: int, describe: Callable[[], dict[str, str]]) -> None:
        """`describe()` gives the row's details, and is called only for a key's first refusal in a minute."""
        now = clock.now()
        with self.lock:
            if now // 60_000 != self._minute:
                self._minute, self._rows = now // 60_000, {}
            minute = self._minute
            if key not in self._rows and len(self._rows) >= ROWS_A_MINUTE:
                key, describe = f"overflow {shadow}", _overflow
            if len(self.pending) >= MOST_PENDING and (minute, key) not in self.pending:
                # The database has been away for long. Keep the total true, in rows that cannot multiply.
                key, describe, minute = f"overflow {shadow}", _overflow, next(iter(self.pending))[0]
            row = self._rows.get(key) if minute == self._minute else None
            if row is None:
                seen, start = to_datetime(now), to_datetime(minute * 60_000)
                row = Violation(
                    key_hash=key,
                    shadow=shadow,
                    minute=start,
                    first_seen=seen,
                    last_seen=seen,
                    count=0,
                    **describe(),
                )
                if minute == self._minute:
                    self._rows[key] = row
            self.add((minute, key), Entry(row, count, now))

    def write(self, items: Sequence[Entry]) -> None:
        nameless = [entry.row for entry in items if not entry.row.label]
        labels = user_labels(row.subject for row in nameless)  # a locked login does not look its account up
        for row in nameless:
            row.label = printable(labels.get(row.subject, ""), 190)
        entries = {(entry.row.minute, entry.row.key_hash): entry for entry in items}

        def add(row: Violation, key: Any) -> None:
            row.count += entries[key].count
            row.last_seen = max(row.last_seen, to_datetime(entries[key].last_seen))

        add_to_rows([copy(entry.row) for entry in items], ["minute", "key_hash"], ["count", "last_seen"], add)
        add_to_tallies([(entry.row, entry.count) for entry in items])


log = Log()


@receiver(limit_exceeded)
def record(
    request: Any,
    decision: Decision,
    subject: Subject,
    plan: str | None,
    endpoint: str,
    key_hash: str,
    shadow: bool,
    count: int = 1,
    **kwargs: object,
) -> None:
    def describe() -> dict[str, str]:
        return {
            "limit_name": printable(decision.name, 100),
            "endpoint": printable(endpoint, 100),
            "subject": subject.id,
            "label": printable(subject.label or "", 190),
            "plan": plan or "",
            "resolver_plan": printable(subject.plan or "", 50),
            **(_describe_request(request) if hasattr(request, "META") else {}),
        }

    log.record(key_hash, shadow, count, describe)


def _describe_request(request: Any) -> dict[str, str]:
    match = getattr(request, "resolver_match", None)
    # Never the path itself, which can hold a password-reset token.
    route = match.route if match else request.path_info[1:].partition("/")[0]
    return {
        "address": str(client_address(request.META) or ""),
        "method": printable(request.method or "", 10),
        "route": printable(f"/{route.removeprefix('^')}", 200),
    }


def _overflow() -> dict[str, str]:
    return {"limit_name": Violation.OVERFLOW}
