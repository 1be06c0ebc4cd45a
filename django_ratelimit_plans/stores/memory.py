"""The store inside one process: for SINGLE_PROCESS, for tests, and as the fallback in an outage."""

import threading
from heapq import nlargest

from ..core import clock
from ..core.algorithms import State, decide, is_live, is_locked
from ..core.bounded import BoundedDict
from ..core.operations import LOCKOUT, QUOTA, Journal, OpenJournal, Operation, Operations, Reply
from .base import INDEX_SIZE

TABLE_SIZE = 50_000


class MemoryStore:
    def __init__(self, size: int = TABLE_SIZE) -> None:
        self._lock = threading.Lock()
        # Separate tables, so that a flood of new counters cannot push a login lock out.
        self._counters: BoundedDict[str, State] = BoundedDict(size)
        self._quotas: BoundedDict[str, State] = BoundedDict(size)
        self._failures: BoundedDict[str, State] = BoundedDict(size)
        self._locks: BoundedDict[str, State] = BoundedDict(size)
        self._indexes: BoundedDict[str, BoundedDict[str, int]] = BoundedDict(size)

    def run(self, operations: Operations, journal: Journal | None = None) -> Reply:
        """Ignores the journal. A journal is meant to outlive the process, and memory cannot."""
        with self._lock:
            now = clock.now()
            states = {key: self._pop(key, operation) for key, operation in operations.items()}
            reply, writes = decide(operations, states, now)
            # Unchanged counters are put back too, so that a busy client is the last to be dropped.
            for key, state in (states | writes).items():
                if is_live(state, now):
                    self._table_for(operations[key], state, now).put(key, state)
            return reply

    def check(self) -> None:
        """Memory cannot fail."""

    def publish_change(self, topic: str) -> None:
        """Does nothing, as no other process shares this store."""

    def changes_since(self, cursor: str) -> tuple[str, list[str] | None]:
        # A management command may have changed the rules, and it has no way to tell this process.
        return cursor, None

    def index_add(self, index: str, entry: str, ttl: int) -> None:
        with self._lock:
            entries = self._indexes.put(index, self._indexes.get(index) or BoundedDict(INDEX_SIZE))
            entries.put(entry, clock.now() + ttl)

    def index_remove(self, index: str, entry: str) -> None:
        with self._lock:
            if index in self._indexes:
                self._indexes[index].pop(entry, None)

    def index_list(self, index: str, count: int) -> list[str]:
        with self._lock:
            entries = [(expires, entry) for entry, expires in (self._indexes.get(index) or {}).items()]
        return [entry for expires, entry in nlargest(count, entries) if expires > clock.now()]

    def open_journals(self) -> list[OpenJournal]:
        return []

    def read_journal(self, journal_id: str) -> dict[str, int]:
        return {}

    def delete_journal(self, journal_id: str) -> None:
        """There is none to delete."""

    def clear_quotas(self, **signal_arguments: object) -> None:
        """Called on the fallback when an outage ends, so that the next outage starts from the ledger."""
        with self._lock:
            self._quotas.clear()

    def clear(self) -> None:
        with self._lock:
            for table in (self._counters, self._quotas, self._failures, self._locks, self._indexes):
                table.clear()

    def _pop(self, key: str, operation: Operation) -> State:
        if operation.spec.algorithm != LOCKOUT:
            return self._table_for(operation, None, 0).pop(key, None)
        return self._failures.pop(key, None) or self._locks.pop(key, None)

    def _table_for(self, operation: Operation, state: State, now: int) -> BoundedDict[str, State]:
        if operation.spec.algorithm != LOCKOUT:
            return self._quotas if operation.spec.algorithm == QUOTA else self._counters
        return self._locks if is_locked(state, now) else self._failures
