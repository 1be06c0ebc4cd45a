"""The quota usage that this worker has yet to add to the ledger.

Each call to the store does three things here: join() gets the open batch, note_for() gets the note (a
PendingUsage as text) that its usage goes under, and leave() adds the amounts. About every 5 seconds the
writer calls write(), which closes the batch and hands it to ledger/writing.py.
"""

import secrets
import time
from collections.abc import Callable, Collection, Iterable
from itertools import count, islice
from typing import NamedTuple

from ..core.bounded import BoundedDict
from ..core.operations import REFUND, CounterResult, journal_line
from ..db.buffer import Buffer
from ..db.times import QUARTER_HOUR
from ..db.writer import writer
from ..limiter.check import Check
from .ledger import writing
from .ledger.groups import OTHER, group_of
from .ledger.ledgers import Ledgers
from .ledger.pending import (
    MAX_LINES,
    Amounts,
    PendingUsage,
    TermsSource,
    note_again,
    note_of,
    refund_note,
    with_group,
)

MAX_COUNTERS = 50_000  # in one batch
MAX_ANSWERS = 20_000  # in `last_answers`
# A note covers one second of usage, so that an edit or a period's end falls between two notes. Past this
# many in a batch, which takes an outage of the database, a note covers a quarter of an hour.
MAX_SHORT_NOTES = 50_000


# What a call to the store adds to a batch: a check, the note of its usage, the counter's `last_reset_at`,
# and the amount. An item with no note has no usage, and only has its counter synced after the next write.
BatchItem = tuple[Check, str, int, int]


class OpenNote(NamedTuple):
    """A note under which further usage may go, from `at` to `until`. Reusing it keeps a batch small."""

    identity: object  # what further usage must have in common with it
    quota_amount: int  # what its terms allow
    at: int
    until: int
    note: str


class Batch:
    """A few seconds of one worker's pending usage. The store has a copy, the journal with `journal_id`."""

    def __init__(self, worker: str, number: int) -> None:
        self.worker, self.number, self.journal_id = worker, number, f"{worker}-{number}"
        self.amounts: dict[str, dict[tuple[str, int], int]] = {}  # by tag, and then by note and last_reset_at
        self.checks: dict[str, Check] = {}  # the latest on each counter, which is synced after the write
        self.open_notes: dict[tuple[str, str], list[OpenNote]] = {}  # the latest, in order, by tag and quota
        self.note_count = 0
        self.groups: set[tuple[str, str]] = set()  # each with its tag
        self.refused: set[str] = set()  # the keys of the counters that have run out for a caller
        self.calls_in_flight = 0  # calls to the store that may still add to the batch's journal
        self.saw_outage = False  # then its journal may have calls that were given up on

    def as_journal(self, tags: Collection[str] | None = None) -> Amounts:
        """The batch's usage in the form that its journal has, for some tags or for all."""
        wanted = self.amounts if tags is None else self.amounts.keys() & tags
        return {journal_line(*line): amount for tag in wanted for line, amount in self.amounts[tag].items()}


class Batches(Buffer[int, Batch]):
    """This worker's batches. There are at most two: one being written, and one that is open."""

    name = "quota usage"
    interval = 5000
    max_size = 3  # more than there can be, so that the buffer never counts as full

    def __init__(self) -> None:
        super().__init__()
        self.after_write: Callable[[Batch, Ledgers], None] = lambda *_: None  # wiring.py sets it

    def reset(self) -> None:
        super().reset()
        self.worker = ""  # it is drawn at the first use, so that no copy of an idle process shares it
        self._numbers, self._sequence = count(1), count(1)
        self._open: Batch | None = None
        self._unwritten: list[Batch] = []
        # By a counter's key: the id of its terms, and what the store last answered under them.
        self.last_answers: dict[str, tuple[int, CounterResult]] = {}
        self.noticed: BoundedDict[tuple[object, ...], bool] = BoundedDict(50_000)  # thresholds that have rows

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

    def leave(self, batch: Batch, items: Iterable[BatchItem] = ()) -> None:
        """Ends a call that join() began, and adds its usage to the batch."""
        has_dropped = False
        with self.lock:
            batch.calls_in_flight -= 1
            for check, note, last_reset_at, amount in items:
                is_new = check.store_key not in batch.checks
                if is_new and len(batch.checks) >= MAX_COUNTERS:
                    has_dropped = has_dropped or bool(note)
                    continue
                if is_new or not check.is_late:
                    batch.checks[check.store_key] = check
                if note:
                    amounts = batch.amounts.setdefault(check.tag, {})
                    amounts[note, last_reset_at] = amounts.get((note, last_reset_at), 0) + amount
        if has_dropped:
            self.report_full()
        elif len(batch.checks) > MAX_COUNTERS // 2 and len(self._unwritten) == 1:
            self.hurry()

    def write_again(self) -> None:
        """Has the writer make another pass, even if nothing more is used. An empty batch does that."""
        self.leave(self.join())

    def note_for(self, batch: Batch, check: Check) -> str:
        """The note for the check's usage: an open one with the same terms and time, or else a new one.

        A late check, such as a refund, keeps the time and terms of its charge, so both go on the same
        usage line.
        """
        if check.is_late and check.note:
            return refund_note(check.note) if check.operation.action == REFUND else check.note
        note, group = self._open_note(batch, check), "" if check.note else group_of_check(check)
        if group and (check.tag, group) not in batch.groups:
            # A tag that differs with every call must not fill the memory while the database is down.
            if len(batch.groups) >= MAX_COUNTERS:
                return with_group(OTHER, note)
            batch.groups.add((check.tag, group))
        return with_group(group, note)

    def _open_note(self, batch: Batch, check: Check) -> str:
        limit, now = check.limit.stands_in_for or check.limit, check.decided_at
        terms, own_note = limit.terms, check.note  # only a charge with a reference comes with a note
        assert terms is not None
        identity = own_note or (
            check.limit.counter,
            terms,
            limit.plan,
            limit.own,
            check.subject_id,
            check.context.versions,
        )
        # The order of two counters' usage matters only where they draw on the same credits.
        key = check.tag, limit.limit_key if terms.grants else limit.counter
        with self.lock:
            earlier = batch.open_notes.get(key) or []
            # Usage normally continues only the latest note, which keeps its order. If terms alternate so fast
            # that there are MAX_LINES notes, it may join an earlier one. It never moves ahead of usage that
            # had a smaller amount, since that usage could then become overage.
            for found in earlier[-1:] if len(earlier) < MAX_LINES else reversed(earlier):
                if found.at <= now < found.until and found.identity == identity:
                    return found.note
                if found.quota_amount < terms.amount:
                    break
            batch.note_count += 1
            span = 1000 if batch.note_count < MAX_SHORT_NOTES else QUARTER_HOUR
            until = now - now % span + span
            if earlier and earlier[-1].identity == identity:
                note = note_again(earlier[-1].note, now, next(self._sequence), until)
            else:
                note = own_note or note_of(self.pending_usage_of(check, until))
            if earlier or len(batch.open_notes) < MAX_COUNTERS:
                # The notes of a second that has passed can take no more usage, so they are dropped.
                running = earlier if earlier and now < earlier[0].until else ()
                batch.open_notes[key] = [*running, OpenNote(identity, terms.amount, now, until, note)]
            return note

    def pending_usage_of(self, check: Check, until: int = 0) -> PendingUsage:
        """Describes the check's usage, with no amount yet: whose it is, when, and under which terms."""
        limit, (now, payer, _, query, versions) = check.limit.stands_in_for or check.limit, check.context
        rule, source = limit.rule, None
        assert limit.terms is not None
        if payer and versions and not rule.shadow:
            source = TermsSource(
                payer.id,
                payer.plan and str(payer.plan),
                rule.name if rule.is_replaceable else "",
                query.with_plans,
                rule.follows_billing_day,
                rule.is_stored,
                None if check.limit.stands_in_for else versions,
            )
        payer_id = payer.id if payer and check.subject_id not in ("", payer.id) else ""
        return PendingUsage(
            tag=check.tag,
            counter=limit.counter,
            subject=check.subject_id,
            limit_key=limit.limit_key,
            at=now,
            sequence=next(self._sequence),
            terms=limit.terms,
            source=source,
            plan=limit.plan,
            payer=payer_id,
            own=limit.own,
            until=until,
        )

    def unwritten(self, tags: Collection[str] | None = None) -> dict[str, Amounts]:
        """This worker's batches, by journal id. If one has just been written, its receipt says so."""
        writer.notice_fork()
        with self.lock:
            return {batch.journal_id: lines for batch in self._unwritten if (lines := batch.as_journal(tags))}

    def write(self, items: dict[int, Batch]) -> dict[int, Batch]:
        """Writes the batches in order, and returns those that must wait for the writer's next pass."""
        if (excess := len(self.last_answers) - MAX_ANSWERS) > 0:
            self.last_answers = dict(islice(self.last_answers.copy().items(), excess, None))
        for number, batch in sorted(items.items()):
            if not self._close(batch):
                return items
            has_lines = batch.amounts or batch.saw_outage
            written = writing.add_batch(batch.worker, number, batch.as_journal()) if has_lines else {}
            with self.lock:
                self._unwritten = [each for each in self._unwritten if each is not batch]
            self.after_write(batch, written)
            del items[number]
        return {}

    def _close(self, batch: Batch) -> bool:
        """Stops new calls from joining the batch. Returns False if one is still in it after a second."""
        with self.lock:
            if self._open is batch:
                self._open = None
        deadline = time.monotonic() + 1
        while batch.calls_in_flight and time.monotonic() < deadline:
            time.sleep(0.001)
        return not batch.calls_in_flight


def group_of_check(check: Check) -> str:
    """The check's tags, and the key or else the user who is spending an organisation's allowance."""
    members = check.context.members
    if not (check.subject_id and (members or check.usage_tags)):
        return ""
    is_shared = members and check.owner is check.context.subject
    return group_of(check.usage_tags, members[0].id if is_shared else "")


batches = Batches()
