"""The quota usage that this worker has yet to add to the ledger."""

import secrets
import time
from contextlib import suppress
from itertools import islice

from .. import stores
from ..core.errors import StoreError
from ..core.operations import CounterResult, Operation
from ..db.buffer import Buffer
from . import ledger
from .events import Account, Entry, Quota, QuotaEvent
from .thresholds import thresholds

# A journal that has been open for this long is taken to be a dead worker's. If it is not, no harm is done.
ABANDONED_AFTER = 10_000
MAX_ACCOUNTS = 50_000  # in one batch
RESUME_SIZE = 100  # counters in one call to the store


class Batch:
    def __init__(self, worker: str, number: int) -> None:
        self.journal_id = ledger.journal_id(worker, number)
        self.entries: dict[str, dict[Account, Entry]] = {}  # by counter key
        self.counters: dict[str, tuple[Quota, Operation]] = {}  # to raise to the ledger's totals afterwards
        self.users = 0  # calls to the store that are writing to its journal
        self.may_be_in_ledger = False
        self.saw_outage = False  # then its journal may have calls that were given up on


class Batches(Buffer[int, Batch]):
    """There are at most two: one that has been closed to be written, and one that is open."""

    name = "quota usage"
    interval = 5000
    max_size = 3

    def reset(self) -> None:
        super().reset()
        self._worker = secrets.token_hex(8)
        self._numbered = 0
        ledger.forget_totals()
        self._open: Batch | None = None
        self._unwritten: list[Batch] = []

    def join(self) -> Batch:
        """The open batch, which is not written until leave() has been called."""
        with self.lock:
            if self._open is None:
                self._numbered += 1
                self._open = self.pending[self._numbered] = Batch(self._worker, self._numbered)
                self._unwritten.append(self._open)
            self._open.users += 1
            return self._open

    def leave(self, batch: Batch) -> None:
        with self.lock:
            batch.users -= 1

    def record(
        self, batch: Batch, event: QuotaEvent, account: Account | None = None, amount: int = 0
    ) -> None:
        """With no account, it only has the counter compared with the ledger."""
        key = event.quota.key
        with self.lock:
            has_room = key in batch.counters or len(batch.counters) < MAX_ACCOUNTS
            if has_room:
                batch.counters[key] = event.quota, event.operation
            if has_room and account:
                accounts = batch.entries.setdefault(key, {})
                entry = accounts.get(account) or accounts.setdefault(account, Entry())
                entry.add(amount, event.result, event.operation.charged_at)
        if account and not has_room:
            self.report_full()

    def unwritten(self, key: str, *, with_attempted: bool = False) -> list[tuple[Account, Entry]]:
        """What the ledger certainly does not have yet, and if asked, what a failed write may have added."""
        with self.lock:
            batches = [batch for batch in self._unwritten if with_attempted or not batch.may_be_in_ledger]
            return [item for batch in batches for item in batch.entries.get(key, {}).items()]

    def is_due(self) -> bool:
        is_filling = self._open and len(self._unwritten) == 1 and len(self._open.counters) > MAX_ACCOUNTS // 2
        return bool(is_filling) or super().is_due()

    def merge(self, kept: Batch, newer: Batch) -> None:
        """No two batches have one number."""

    def write(self, items: dict[int, Batch]) -> dict[int, Batch]:
        for number, batch in sorted(items.items()):
            if not self._close(batch):
                return items
            if batch.entries or batch.saw_outage:
                batch.may_be_in_ledger = True
                entries = {
                    account: entry for each in batch.entries.values() for account, entry in each.items()
                }
                ledger.add_batch(self._worker, number, entries)
            self._follow_up(batch)
            with self.lock:
                self._unwritten.remove(items.pop(number))
        with suppress(StoreError):  # the journals keep
            if recover_journals(self._worker):
                self.leave(self.join())  # an empty batch has the writer come back for them
        return {}

    def _close(self, batch: Batch) -> bool:
        """Returns False if a call to the store is still using it."""
        with self.lock:
            if self._open is batch:
                self._open = None
        deadline = time.monotonic() + 1
        while batch.users and time.monotonic() < deadline:
            time.sleep(0.001)
        return not batch.users

    def _follow_up(self, batch: Batch) -> None:
        """Deletes the batch's journal, and raises its counters to the ledger's totals."""
        with suppress(StoreError):  # whoever finds the journal later sees from the receipt that it is done
            if batch.may_be_in_ledger:
                stores.get_store().delete_journal(batch.journal_id)
        totals = ledger.read_totals(quota for quota, _ in batch.counters.values())
        counters = iter(batch.counters.items())
        while some := dict(islice(counters, RESUME_SIZE)):
            resumes = {
                key: ledger.resume_operation(operation, totals[key]) for key, (_, operation) in some.items()
            }
            try:
                results = stores.run_without_fallback(resumes).results
            except StoreError:
                # Meanwhile the fallback learns what other workers have used. The store's turn comes later.
                stores.run_on_fallback(resumes)
                self._compare_later(list(some.values()))
                continue
            events = [QuotaEvent(*each, result) for each, result in zip(some.values(), results, strict=True)]
            for event in events if batch.saw_outage else ():  # no request has seen these totals
                thresholds.watch(event)
            ledger.save_shares(events)

    def _compare_later(self, counters: list[tuple[Quota, Operation]]) -> None:
        batch = self.join()
        batch.saw_outage = True
        for quota, operation in counters:
            if quota.key not in batch.counters and len(batch.counters) < MAX_ACCOUNTS // 2:
                self.record(batch, QuotaEvent(quota, operation, CounterResult(0, 0, 0)))
        self.leave(batch)


batches = Batches()


def recover_journals(own_worker: str = "") -> bool:
    """Adds the journals that dead workers have left. Returns whether there are others, which may be next."""
    store, has_others = stores.get_store(), False
    for journal in store.open_journals():
        if journal.age >= ABANDONED_AFTER:
            if amounts := store.read_journal(journal.id):
                ledger.add_journal(journal.id, amounts, journal.opened_at)
            store.delete_journal(journal.id)
        elif not (own_worker and journal.id.startswith(own_worker)):
            has_others = True
    return has_others
