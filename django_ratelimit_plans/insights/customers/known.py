"""Remembering what requests show of each customer, and what each member of an organisation sends."""

from collections import Counter
from typing import Any, NamedTuple

from ...core.bounded import BoundedDict
from ...core.subjects import Subject
from ...core.text import printable
from ...db.buffer import Buffer
from ...db.forgotten import Forgotten
from ...db.rows import add_to_rows, in_batches, upsert
from ...db.times import local_day
from ...models import KnownSubject, MemberUsage
from ...models.base import primary

# Milliseconds after which a worker compares a subject with its row again. Another may have changed that.
RECHECK_AFTER = 60_000


class Known(NamedTuple):
    """The columns of a KnownSubject."""

    subject: str
    label: str
    resolver_plan: str
    counted_as: str
    seen_at: int
    own_at: int


class Sighting(NamedTuple):
    subject: Subject
    counted_as: str
    at: int
    own_at: int  # when it last spent its own allowance, or 0


class KnownSubjects(Buffer[str, Sighting]):
    name = "customers"
    interval = 1000
    burst = 50
    max_size = 20_000
    merge = staticmethod(lambda older, newer: newer._replace(own_at=max(older.own_at, newer.own_at)))

    def reset(self) -> None:
        super().reset()
        self._noted: BoundedDict[str, Sighting] = BoundedDict(50_000)

    def note(self, subject: Subject, counted_as: str, now: int) -> None:
        last = self._noted.get(subject.id)
        if last and 0 <= now - last.at < RECHECK_AFTER and last[:2] == (subject, counted_as):
            return
        sighting = Sighting(subject, counted_as, now, 0 if counted_as else now)
        if self.add(subject.id, sighting):
            self._noted.put(subject.id, sighting)

    def write(self, items: dict[str, Sighting]) -> dict[str, Sighting]:
        """A row is written only if it has changed, as it does on a customer's first request of a day."""
        for ids in in_batches(sorted(items)):
            stored = {
                row[0]: Known._make(row)
                for row in primary(KnownSubject).filter(subject__in=ids).values_list(*Known._fields)
            }
            new = [row for each in ids if (row := _newer(items[each], stored.get(each)))]
            forgotten = Forgotten(each for row in new for each in (row.subject, row.counted_as))
            kept = [
                row._asdict() for row in new if not forgotten.since(row.seen_at, row.subject, row.counted_as)
            ]
            upsert(KnownSubject, kept, ["subject"], Known._fields[1:])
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


def _newer(latest: Sighting, stored: Known | None) -> Known | None:
    """None if the stored row says as much."""
    subject, counted_as, at, own_at = latest
    label, plan = printable(subject.label or "", 190), printable(subject.plan or "", 50).lower()
    if stored is None:
        return Known(subject.id, label, plan, counted_as, at, own_at)
    # A task may know only the id.
    row = Known(subject.id, label or stored.label, plan, counted_as, at, max(own_at, stored.own_at))
    return row if at >= stored.seen_at and _facts(row) != _facts(stored) else None


def _facts(row: Known) -> tuple[object, ...]:
    return row[:4], local_day(row.seen_at), local_day(row.own_at)
