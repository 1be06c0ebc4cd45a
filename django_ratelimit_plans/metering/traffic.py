"""Gathering each limit's traffic into one row for each plan and day. limiter/observing.py feeds it."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from heapq import nlargest
from operator import itemgetter
from typing import Any

from ..core.traffic import NEAREST, TrafficKey
from ..db.buffer import Buffer
from ..db.queries import write_transaction
from ..db.rows import add_to_rows
from ..db.times import QUARTER_HOUR, local_day
from ..models import LimitTraffic

Slot = tuple[TrafficKey, int]  # with the start of a quarter of an hour
_HISTOGRAMS = ("positions", "peaks", "refunds", "refused_costs")


class Traffic:
    """What a LimitTraffic row holds, in a form that can be added to."""

    def __init__(self) -> None:
        self.positions: defaultdict[int, int] = defaultdict(int)
        # A window that rises from 3 to 4 takes one from bin 3 and adds one to bin 4. So one worker's counts
        # can be negative, but in the sum of all workers' each window is left in the bin of its peak.
        self.peaks: defaultdict[int, int] = defaultdict(int)
        self.refunds: defaultdict[int, int] = defaultdict(int)
        self.refused_costs: defaultdict[int, int] = defaultdict(int)
        self.nearest: dict[str, int] = {}
        self.nearest_from = 0  # a subject must have come to more than this to be among them

    @classmethod
    def of_row(cls, row: LimitTraffic) -> "Traffic":
        traffic = cls()
        for name in (*_HISTOGRAMS, "nearest"):
            getattr(traffic, name).update(getattr(row, name))
        return traffic

    def put_in(self, row: LimitTraffic) -> None:
        for name in _HISTOGRAMS:
            setattr(row, name, sorted((each, count) for each, count in getattr(self, name).items() if count))
        row.nearest = self.ranking()

    def add(self, other: "Traffic") -> None:
        for name in _HISTOGRAMS:
            own = getattr(self, name)
            for each, count in getattr(other, name).items():
                own[each] += count
        for subject_id, used in other.nearest.items():
            self.note_subject(subject_id, used)

    def note_subject(self, subject_id: str, used: int) -> None:
        if used > self.nearest.get(subject_id, self.nearest_from):
            self.nearest[subject_id] = used
            if len(self.nearest) > 2 * NEAREST:
                self.nearest = dict(self.ranking())
                self.nearest_from = min(self.nearest.values())

    def ranking(self) -> list[tuple[str, int]]:
        return nlargest(NEAREST, self.nearest.items(), key=itemgetter(1))


class TrafficLog(Buffer[Slot, Traffic]):
    name = "limits' traffic"
    interval = 10_000
    max_size = 5000
    is_waited_for = False

    def slot(self, key: TrafficKey, moment: int) -> Traffic:
        """Call it, and change what it returns, under the lock. If the buffer is full, that is lost."""
        slot = key, moment - moment % QUARTER_HOUR
        traffic = self.pending.get(slot)
        if traffic is None:
            traffic = Traffic()
            if len(self.pending) < self.max_size:
                self.pending[slot] = traffic
        return traffic

    def unwritten(self) -> dict[tuple[TrafficKey, date], Traffic]:
        with self.lock:
            return _by_day(self.pending.items())

    def merge(self, kept: Traffic, newer: Traffic) -> None:
        kept.add(newer)

    def write(self, items: dict[Slot, Traffic]) -> dict[Slot, Traffic]:
        by_day = _by_day(items.items())

        def add(row: LimitTraffic, values: Any) -> None:
            traffic = Traffic.of_row(row)
            traffic.add(by_day[key_of(row), row.day])
            traffic.put_in(row)

        blanks = [LimitTraffic(**key._asdict(), day=day) for key, day in by_day]
        with write_transaction():
            add_to_rows(blanks, [*TrafficKey._fields, "day"], [*_HISTOGRAMS, "nearest"], add)
        return {}


traffic_log = TrafficLog()


def key_of(row: LimitTraffic) -> TrafficKey:
    return TrafficKey(row.limit_id, row.plan, row.form, row.amount)


def _by_day(items: Iterable[tuple[Slot, Traffic]]) -> dict[tuple[TrafficKey, date], Traffic]:
    by_day: defaultdict[tuple[TrafficKey, date], Traffic] = defaultdict(Traffic)
    for (key, moment), traffic in items:
        by_day[key, local_day(moment)].add(traffic)
    return by_day
