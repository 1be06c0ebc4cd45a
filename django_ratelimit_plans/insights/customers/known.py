"""Remembering what requests show of each customer, and what each member of an organisation sends."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from ...core.bounded import BoundedDict
from ...core.subjects import Subject
from ...core.text import printable
from ...db.buffer import Buffer
from ...db.forgotten import Forgotten
from ...db.queries import write_transaction
from ...db.rows import BATCH_SIZE, add_to_rows
from ...db.times import local_day
from ...models import KnownSubject, MemberUsage
from ...models.base import primary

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

    def __iadd__(self, newer: "Latest") -> Self:
        self.sighting, self.own_at = newer.sighting, max(self.own_at, newer.own_at)
        return self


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

    def write(self, items: dict[str, Latest]) -> dict[str, Latest]:
        forgotten = Forgotten([*items, *(each.sighting.counted_as for each in items.values())])
        rows = {
            key: _row(each)
            for key, each in items.items()
            if not forgotten.since(each.sighting.at, key, each.sighting.counted_as)
        }
        ids = list(rows)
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


def write_member_requests(counts: dict[tuple[str, str, int], int]) -> None:
    by_row: Counter[tuple[Any, ...]] = Counter()
    forgotten = Forgotten(each for key in counts for each in key[:2])
    for (subject_id, member_id, moment), requests in counts.items():
        if not forgotten.since(moment, subject_id, member_id):
            by_row[subject_id, local_day(moment), member_id] += requests

    def add(row: MemberUsage, key: Any) -> None:
        row.requests += by_row[key]

    blanks = [MemberUsage(subject=subject, day=day, member=member) for subject, day, member in by_row]
    add_to_rows(blanks, ["subject", "day", "member"], ["requests"], add)


known_subjects = KnownSubjects()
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
