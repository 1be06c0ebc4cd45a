"""The quota usage that this worker has yet to add to the ledger."""

import os
import secrets
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from itertools import count, islice
from typing import NamedTuple

from ..core import clock
from ..core.bounded import BoundedDict
from ..core.operations import REFUND, CounterResult, journal_line
from ..db.buffer import Buffer
from ..db.times import QUARTER_HOUR
from ..db.writer import writer
from ..limiter.check import Check
from ..limiter.compiled import CompiledLimit
from ..limiter.store_call import StoreCall
from . import ledger
from .entries import MAX_LINES, Amounts, Entry, Unread, note_of

MAX_COUNTERS = 50_000  # in one batch
MAX_EARLY_WRITES = 20  # in one interval
MAX_ANSWERS = 20_000


# A check, the note of its entry, the counter's `counts_from`, and the amount.
# With no note, the counter only catches up with the ledger after the next write.
Noted = tuple[Check, str, int, int]


class OpenEntry(NamedTuple):
    """An entry that further use may continue."""

    identity: object  # what that use must have in common with it
    check: Check  # the latest that was filed in it. It stands for later requests that have the same limit.
    note: str


class Batch:
    def __init__(self, worker: str, number: int) -> None:
        self.worker, self.number, self.journal_id = worker, number, ledger.journal_id(worker, number)
        self.amounts: dict[str, dict[tuple[str, int], int]] = {}  # by tag, and then by note and counts_from
        self.checks: dict[str, Check] = {}  # the latest on each counter, which catches up after the write
        self.entries: dict[tuple[str, str], list[OpenEntry]] = {}  # by tag and _order_name(), in order
        self.refused: set[str] = set()  # the keys of the counters that have run out for a caller
        self.calls_in_flight = 0  # to the store, which may yet write to its journal
        self.saw_outage = False  # then its journal may have calls that were given up on

    def lines(self, tags: Collection[str] | None = None) -> Amounts:
        """As its journal has them."""
        wanted = self.amounts if tags is None else self.amounts.keys() & tags
        return {journal_line(*line): amount for tag in wanted for line, amount in self.amounts[tag].items()}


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
        # By a counter's key: the id of its terms, and what the store last answered under them.
        self.last_answers: dict[str, tuple[int, CounterResult]] = {}
        self.noticed: BoundedDict[tuple[object, ...], bool] = BoundedDict(10_000)  # thresholds that have rows

    def join(self) -> Batch:
        """The open batch, which is not written until leave() has been called."""
        if writer.pid != os.getpid():
            writer.notice_fork()
        with self.lock:
            if self._open is None:
                self.worker, number = self.worker or secrets.token_hex(8), next(self._numbers)
                self._open = self.pending[number] = Batch(self.worker, number)
                self._unwritten.append(self._open)
            self._open.calls_in_flight += 1
            return self._open

    def leave(self, batch: Batch, noted: Iterable[Noted] = ()) -> None:
        """Adds what the call has used."""
        has_dropped = False
        with self.lock:
            batch.calls_in_flight -= 1
            for check, note, counts_from, amount in noted:
                is_new = check.store_key not in batch.checks
                if is_new and len(batch.checks) >= MAX_COUNTERS:
                    has_dropped = has_dropped or bool(note)
                    continue
                if is_new or not check.is_late:
                    batch.checks[check.store_key] = check
                if note:
                    amounts = batch.amounts.setdefault(check.tag, {})
                    amounts[note, counts_from] = amounts.get((note, counts_from), 0) + amount
        if has_dropped:
            self.report_full()
        elif len(batch.checks) > MAX_COUNTERS // 2 and len(self._unwritten) == 1:
            self.hurry()

    def come_back(self) -> None:
        """Has the writer make another pass, even if nothing more is used. An empty batch does that."""
        self.leave(self.join())

    def open_entry(self, batch: Batch, check: Check) -> OpenEntry:
        """Gives the check the entry that its use continues, or a new one."""
        if check.is_late and check.entry:
            check.entry = check.entry._replace(is_refund=check.operation.action == REFUND)
            return OpenEntry(None, check, note_of(check.entry))
        limit = check.limit
        terms = (limit.stands_in_for or limit).terms
        assert terms is not None
        identity = (
            limit.counter,
            terms,
            limit.plan,
            limit.own,
            check.decided_at // QUARTER_HOUR,
            check.subject_id,
            check.unread_subject,
        )
        key = check.tag, _order_name(limit)
        with self.lock:
            earlier = batch.entries.get(key) or []
            for found in earlier[-1:] if len(earlier) < MAX_LINES else reversed(earlier):
                if found.identity == identity:
                    check.entry = found.check.entry
                    is_request = check.operation is limit.operation
                    opened = found._replace(check=check)
                    if is_request and found is earlier[-1]:
                        earlier[-1] = opened
                    return opened
                if found.check.entry.terms.amount < terms.amount:
                    break
            check.entry = _new_entry(check, next(self._sequence))
            opened = OpenEntry(identity, check, note_of(check.entry))
            if earlier or len(batch.entries) < MAX_COUNTERS:
                batch.entries[key] = [*earlier, opened]
            return opened

    def unwritten(self, tags: Collection[str] | None = None) -> dict[str, Amounts]:
        """By journal id. A receipt says which of it the ledger has after all."""
        writer.notice_fork()
        with self.lock:
            return {batch.journal_id: lines for batch in self._unwritten if (lines := batch.lines(tags))}

    def write_soon(self) -> None:
        """For a reset or a threshold. A flood of them waits for the usual write."""
        now, earlier = clock.now(), self._early_writes
        if len(earlier) < MAX_EARLY_WRITES or not 0 <= now - earlier[0] < self.interval:
            earlier.append(now)
            self.hurry()

    def write(self, items: dict[int, Batch]) -> dict[int, Batch]:
        if (excess := len(self.last_answers) - MAX_ANSWERS) > 0:
            self.last_answers = dict(islice(self.last_answers.copy().items(), excess, None))
        for number, batch in sorted(items.items()):
            if not self._close(batch):
                return items
            if batch.amounts or batch.saw_outage:
                ledger.add_batch(batch.worker, number, batch.lines())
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


def same_as_last(batch: Batch, call: StoreCall, index: int) -> OpenEntry | None:
    """The entry of the caller's last request, if this one is just like it. It then needs no Check."""
    if call.occasion is None:
        return None
    limit = call.limit_set.limits[index]
    earlier = batch.entries.get((call.tags[index], _order_name(limit)))
    if not earlier or limit.stands_in_for:
        return None
    last = earlier[-1].check
    is_in_time = last.decided_at // QUARTER_HOUR == call.occasion.now // QUARTER_HOUR
    return earlier[-1] if is_in_time and last.limit is limit and last.operation is limit.operation else None


@lru_cache(maxsize=4096)
def _order_name(limit: CompiledLimit) -> str:
    """The order of two counters' use matters only where they draw on the same credits."""
    terms = (limit.stands_in_for or limit).terms
    return limit.rule.name if terms and terms.grants else limit.counter


def _new_entry(check: Check, sequence: int) -> Entry:
    limit, unread = check.limit.stands_in_for or check.limit, None
    rule = limit.rule
    if check.unread_subject:
        unread = Unread(
            check.unread_subject.id,
            check.unread_subject.plan and str(check.unread_subject.plan),
            rule.name if rule.is_replaceable else "",
            check.target.with_plans,
            rule.follows_billing_day,
        )
    assert limit.terms is not None
    subject_id, name = check.subject_id, rule.counter_name or rule.name
    entry = Entry(check.tag, limit.counter, subject_id, name, check.decided_at, sequence, limit.terms, unread)
    payer = check.payer.id if subject_id and check.payer and check.payer.id != subject_id else ""
    return entry._replace(plan=limit.plan, payer=payer, **limit.own._asdict())
