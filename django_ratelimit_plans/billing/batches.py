"""The quota usage that this worker has yet to add to the ledger."""

import secrets
import time
from collections import deque
from collections.abc import Callable, Collection
from itertools import count

from ..core import clock
from ..core.bounded import BoundedDict
from ..core.operations import CounterResult, journal_line
from ..db.buffer import Buffer
from ..db.times import QUARTER_HOUR
from ..db.writer import writer
from ..limiter.check import Check
from . import ledger
from .entries import MAX_LINES, Amounts, Entry, Unread, note_of

MAX_COUNTERS = 50_000  # in one batch
MAX_EARLY_WRITES = 20  # in one interval


class Batch:
    def __init__(self, worker: str, number: int) -> None:
        self.worker, self.number, self.journal_id = worker, number, ledger.journal_id(worker, number)
        self.amounts: dict[str, Amounts] = {}  # by tag
        self.checks: dict[
            str, Check
        ] = {}  # the latest on each counter, which then catches up with the ledger
        self.entries: dict[tuple[str, str], list[tuple[object, Entry]]] = {}  # by tag and name, in order
        self.calls_in_flight = 0  # to the store, which may yet write to its journal
        self.saw_outage = False  # then its journal may have calls that were given up on


class Batches(Buffer[int, Batch]):
    """There are at most two: one that has been closed to be written, and one that is open."""

    name = "quota usage"
    interval = 5000
    max_size = 3

    def __init__(self) -> None:
        super().__init__()
        self.after_write: Callable[[Batch], None] = lambda batch: None  # setup.py sets it

    def reset(self) -> None:
        super().reset()
        self.worker = ""  # it is drawn at the first use, so that no copy of an idle process shares it
        self._numbers, self._sequence = count(1), count(1)
        self._open: Batch | None = None
        self._unwritten: list[Batch] = []
        self._early_writes: deque[int] = deque(maxlen=MAX_EARLY_WRITES)
        self._is_urgent = False
        # By a counter's key: the id of its terms, and what the store last answered under them.
        self.last_answers: BoundedDict[str, tuple[int, CounterResult]] = BoundedDict(20_000)
        self.noticed: BoundedDict[tuple[object, ...], bool] = BoundedDict(10_000)  # thresholds that have rows

    def join(self) -> Batch:
        """The open batch, which is not written until leave() has been called."""
        writer.notice_fork()
        with self.lock:
            if self._open is None:
                self.worker, number = self.worker or secrets.token_hex(8), next(self._numbers)
                self._open = self.pending[number] = Batch(self.worker, number)
                self._unwritten.append(self._open)
            self._open.calls_in_flight += 1
            return self._open

    def leave(self, batch: Batch) -> None:
        with self.lock:
            batch.calls_in_flight -= 1

    def entry_for(self, batch: Batch, check: Check) -> Entry:
        """The entry that this use continues, or a new one."""
        limit, rule, now = check.limit, check.rule, check.decided_at
        terms = (limit.guess or limit).terms
        assert terms is not None
        identity = (limit.counter, terms, now // QUARTER_HOUR, check.subject_id, check.payer)
        # The order of two counters' use matters only where they draw on the same credits.
        key = check.tag, rule.name if terms.grants else limit.counter
        with self.lock:
            earlier = batch.entries.get(key) or []
            for found, entry in earlier[-1:] if len(earlier) < MAX_LINES else reversed(earlier):
                if found == identity:
                    return entry
                if entry.terms.amount < terms.amount:
                    break
            entry = _new_entry(check, next(self._sequence))
            if earlier or len(batch.entries) < MAX_COUNTERS:
                batch.entries[key] = [*earlier, (identity, entry)]
            return entry

    def record(self, batch: Batch, check: Check, line: str = "", amount: int = 0) -> None:
        """With no line, it only has the counter catch up with the ledger after the next write."""
        with self.lock:
            has_room = check.store_key in batch.checks or len(batch.checks) < MAX_COUNTERS
            if has_room and (not check.is_late or check.store_key not in batch.checks):
                batch.checks[check.store_key] = check
            if has_room and line:
                amounts = batch.amounts.setdefault(check.tag, {})
                amounts[line] = amounts.get(line, 0) + amount
        if line and not has_room:
            self.report_full()

    def unwritten(self, tags: Collection[str] | None = None) -> dict[str, Amounts]:
        """By journal id. A receipt says which of it the ledger has after all."""
        writer.notice_fork()
        found: dict[str, Amounts] = {}
        with self.lock:
            for batch in self._unwritten:
                for tag in batch.amounts if tags is None else batch.amounts.keys() & tags:
                    found.setdefault(batch.journal_id, {}).update(batch.amounts[tag])
        return found

    def write_soon(self) -> None:
        """For a reset or a threshold. A flood of them waits for the usual write."""
        now, earlier = clock.now(), self._early_writes
        if len(earlier) < MAX_EARLY_WRITES or not 0 <= now - earlier[0] < self.interval:
            earlier.append(now)
            self._is_urgent = True

    def is_due(self) -> bool:
        is_filling = self._open and len(self._unwritten) == 1 and len(self._open.checks) > MAX_COUNTERS // 2
        return (bool(is_filling or self._is_urgent) and not self.has_failed) or super().is_due()

    def merge(self, kept: Batch, newer: Batch) -> None:
        """No two batches have one number."""

    def write(self, items: dict[int, Batch]) -> dict[int, Batch]:
        self._is_urgent = False
        for number, batch in sorted(items.items()):
            if not self._close(batch):
                return items
            if batch.amounts or batch.saw_outage:
                amounts = {line: amount for each in batch.amounts.values() for line, amount in each.items()}
                ledger.add_batch(batch.worker, number, amounts)
            self.after_write(batch)
            with self.lock:
                self._unwritten.remove(items.pop(number))
        return {}

    def _close(self, batch: Batch) -> bool:
        """Returns False if a call to the store is still using it."""
        with self.lock:
            if self._open is batch:
                self._open = None
        deadline = time.monotonic() + 1
        while batch.calls_in_flight and time.monotonic() < deadline:
            time.sleep(0.001)
        return not batch.calls_in_flight


batches = Batches()


def line_of(entry: Entry, result: CounterResult) -> str:
    return journal_line(note_of(entry), result)


def _new_entry(check: Check, sequence: int) -> Entry:
    limit, unread = check.limit.guess or check.limit, None
    rule = limit.rule
    if check.payer:
        unread = Unread(
            check.payer.id,
            check.payer.plan and str(check.payer.plan),
            rule.name if rule.is_replaceable else "",
            check.target.with_plans,
            rule.follows_billing_day,
        )
    assert limit.terms is not None
    subject_id, name = check.subject_id, rule.counter_name or rule.name
    return Entry(check.tag, limit.counter, subject_id, name, check.decided_at, sequence, limit.terms, unread)
