"""Remembering what requests show of each customer, and what each member of an organisation sends."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..core.bounded import BoundedDict
from ..core.subjects import Subject
from ..core.text import printable
from ..db.buffer import Buffer
from ..db.queries import write_transaction
from ..db.rows import BATCH_SIZE, add_to_rows
from ..db.times import QUARTER_HOUR, local_day
from ..models import KnownSubject, MemberUsage
from ..models.base import primary

# Milliseconds after which a worker compares a subject with its row again. Another may have changed that.
RECHECK_AFTER = 60_000


class Sighting(NamedTuple):
    subject: Subject
    counted_as: str
    at: int


@dataclass(slots=True)
class Latest:
    sighting: Sighting
    own_at: int


class KnownSubjects(Buffer[str, Latest]):
    name = "customers"
    interval = 1000
    burst = 50
    max_size = 20_000

    def reset(self) -> None:
        super().reset()
        self._noted: BoundedDict[str, Sighting] = BoundedDict(50_000)

    def note(self, subject: Subject, counted_as: str, now: int) -> None:
        last = self._noted.get(subject.id)
        if last and 0 <= now - last.at < RECHECK_AFTER and last[:2] == (subject, counted_as):
            return
        sighting = Sighting(subject, counted_as, now)
        if self.add(subject.id, Latest(sighting, 0 if counted_as else now)):
            self._noted.put(subject.id, sighting)

    def forget(self, subject_id: str) -> None:
        self._noted.pop(subject_id, None)
        with self.lock:
            self.pending.pop(subject_id, None)

    def merge(self, kept: Latest, newer: Latest) -> None:
        kept.sighting, kept.own_at = newer.sighting, max(kept.own_at, newer.own_at)

    def write(self, items: dict[str, Latest]) -> dict[str, Latest]:
        rows, ids = {key: _row(each) for key, each in items.items()}, list(items)
        for start in range(0, len(ids), BATCH_SIZE):
            for stored in primary(KnownSubject).filter(subject__in=ids[start : start + BATCH_SIZE]):
                if row := rows.get(stored.subject):
                    row.own_at = max(row.own_at, stored.own_at)
                    row.label = row.label or stored.label  # a task may know only the id
                    if _facts(stored) == _facts(row):
                        del rows[stored.subject]

        def update(stored: KnownSubject, key: Any) -> None:
            if (row := rows[stored.subject]).seen_at >= stored.seen_at:
                for field in _FIELDS:
                    setattr(stored, field, getattr(row, field))

        if rows:
            with write_transaction():
                add_to_rows([KnownSubject(subject=key) for key in rows], ["subject"], _FIELDS, update)
        return {}


@dataclass(slots=True)
class Count:
    requests: int


class MemberRequests(Buffer[tuple[str, str, int], Count]):
    """By organisation, member and quarter of an hour."""

    name = "members' usage"
    interval = 5000
    max_size = 50_000

    def count(self, subject_id: str, member_id: str, now: int) -> None:
        self.add((subject_id, member_id, now - now % QUARTER_HOUR), Count(1))

    def merge(self, kept: Count, newer: Count) -> None:
        kept.requests += newer.requests

    def write(self, items: dict[tuple[str, str, int], Count]) -> dict[tuple[str, str, int], Count]:
        by_row: Counter[tuple[Any, ...]] = Counter()
        for (subject_id, member_id, at), each in items.items():
            by_row[subject_id, local_day(at), member_id] += each.requests

        def add(row: MemberUsage, key: Any) -> None:
            row.requests += by_row[key]

        with write_transaction():
            blanks = [MemberUsage(subject=subject, day=day, member=member) for subject, day, member in by_row]
            add_to_rows(blanks, ["subject", "day", "member"], ["requests"], add)
        return {}


known_subjects = KnownSubjects()
member_requests = MemberRequests()
_FIELDS = ["label", "resolver_plan", "counted_as", "seen_at", "own_at"]


def _row(latest: Latest) -> KnownSubject:
    subject, counted_as, at = latest.sighting
    label, plan = printable(subject.label or "", 190), printable(subject.plan or "", 50).lower()
    return KnownSubject(
        subject=subject.id,
        label=label,
        resolver_plan=plan,
        counted_as=counted_as,
        seen_at=at,
        own_at=latest.own_at,
    )


def _facts(row: KnownSubject) -> tuple[object, ...]:
    """The row is written only if one of these has changed."""
    return row.label, row.resolver_plan, row.counted_as, local_day(row.seen_at), local_day(row.own_at)
