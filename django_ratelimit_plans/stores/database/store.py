"""DatabaseStore, which runs the Python algorithms of core/ over locked rows."""

import json
import secrets
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, TypeVar

from ...core import clock
from ...core.algorithms import decide
from ...core.operations import Journal, OpenJournal, Operations, Reply, counter_key, journal_amounts
from ...core.text import digest
from ..base import JOURNAL_TTL, topics_since
from ..shared import RefusalCache, SharedStore
from .connections import Connections, Transaction
from .dialects import COUNTERS, INDEXES, JOURNALS, placeholders

T = TypeVar("T")

CHANGES_KEY = counter_key("changes", "")
NO_CHANGE = "none"  # the cursor before the first change
MAX_CHANGES = 100  # a worker that has missed more than this reloads everything
SWEEP_INTERVAL = 1000
SWEEP_SIZE = 500
# A row's `expires` is rounded up to this, so that most writes leave the index on it alone.
EXPIRY_STEP = 60_000
NEVER = 2**62


class DatabaseStore(SharedStore):
    def __init__(self, alias: str) -> None:
        super().__init__("The database store")
        self._connections = Connections(alias)
        self._dialect = self._connections.dialect
        self._swept_at = 0

    def publish_change(self, topic: str) -> None:
        def publish(transaction: Transaction) -> None:
            states, _ = self._lock(transaction, [CHANGES_KEY])
            changes = [f"{secrets.token_hex(8)} {topic}", *(states[CHANGES_KEY] or [NO_CHANGE])][:MAX_CHANGES]
            self._save(transaction, {CHANGES_KEY: (changes, NEVER)})

        self._transaction(publish)

    def changes_since(self, cursor: str) -> tuple[str, list[str] | None]:
        rows = self._read(f"SELECT state FROM {COUNTERS} WHERE id = %s", [CHANGES_KEY])
        return topics_since(cursor, json.loads(rows[0][0]) if rows else [NO_CHANGE])

    def index_add(self, index: str, entry: str, ttl: int) -> None:
        sql = self._dialect.upsert(INDEXES, "id, expires, name, entry", 1, "expires = {expires}")
        self._transaction(
            lambda each: each.write(sql, [digest(index, entry), self._now(each) + ttl, index, entry])
        )

    def index_remove(self, index: str, entry: str) -> None:
        self._transaction(
            lambda each: each.write(f"DELETE FROM {INDEXES} WHERE id = %s", [digest(index, entry)])
        )

    def index_list(self, index: str, count: int) -> list[str]:
        sql = f"SELECT entry FROM {INDEXES} WHERE name = %s AND expires > %s ORDER BY expires DESC LIMIT %s"
        return [
            entry
            for (entry,) in self._transaction(lambda each: each.read(sql, [index, self._now(each), count]))
        ]

    def open_journals(self) -> list[OpenJournal]:
        def find(transaction: Transaction) -> list[OpenJournal]:
            now = self._now(transaction)
            rows = transaction.read(
                f"SELECT journal, MIN(expires) - {JOURNAL_TTL} FROM {JOURNALS} GROUP BY journal"
            )
            return [OpenJournal(journal, int(opened_at), now - int(opened_at)) for journal, opened_at in rows]

        return self._transaction(find)

    def read_journal(self, journal_id: str) -> dict[str, int]:
        rows = self._read(f"SELECT note, amount FROM {JOURNALS} WHERE journal = %s", [journal_id])
        return {note: int(amount) for note, amount in rows}

    def delete_journal(self, journal_id: str) -> None:
        self._transaction(lambda each: each.write(f"DELETE FROM {JOURNALS} WHERE journal = %s", [journal_id]))

    def clear(self) -> None:
        def delete_all(transaction: Transaction) -> None:
            for table in (COUNTERS, INDEXES, JOURNALS):
                transaction.write(f"DELETE FROM {table}")

        self._refusals = RefusalCache()
        self._transaction(delete_all)

    def _decide(self, operations: Operations, journal: Journal | None) -> Reply:
        def run(transaction: Transaction) -> Reply:
            states, now = self._lock(transaction, operations)
            reply, writes = decide(operations, states, now)
            if writes:
                self._save(transaction, {key: (state, _row_expiry(state)) for key, state in writes.items()})
            if journal and (amounts := journal_amounts(journal, operations, reply)):
                self._add_to_journal(transaction, journal.id, amounts, now)
            return reply

        # Sweeping comes first, so that its failure cannot hide a charge that was made.
        if not 0 <= clock.now() - self._swept_at < SWEEP_INTERVAL:
            self._swept_at = clock.now()
            if self._connections.transaction(self._sweep):
                self._swept_at = 0
        return self._connections.transaction(run)

    def _lock(self, transaction: Transaction, keys: Iterable[str]) -> tuple[dict[str, Any], int]:
        """The counters' states, and the time once they are locked. Locking in order prevents deadlocks."""
        keys = sorted(keys)
        transaction.lock(
            self._dialect.upsert(COUNTERS, "id, expires, state", len(keys), f"expires = {COUNTERS}.expires"),
            [value for key in keys for value in (key, 0, "null")],
        )
        rows = transaction.read(
            f"SELECT id, state, {self._dialect.now} FROM {COUNTERS} WHERE id IN ({placeholders(len(keys))})",
            keys,
        )
        states = {key: _as_tuples(json.loads(state)) for key, state, _ in rows}
        return states, clock.frozen or max(int(now) for _, _, now in rows)

    def _save(self, transaction: Transaction, rows: dict[str, tuple[object, int]]) -> None:
        transaction.write(
            self._dialect.upsert(
                COUNTERS, "id, expires, state", len(rows), "expires = {expires}, state = {state}"
            ),
            [value for key, (state, expires) in rows.items() for value in (key, expires, json.dumps(state))],
        )

    def _add_to_journal(
        self, transaction: Transaction, journal_id: str, amounts: dict[str, int], now: int
    ) -> None:
        columns, change = "id, expires, journal, note, amount", f"amount = {JOURNALS}.amount + {{amount}}"
        rows = [
            (digest(journal_id, note), now + JOURNAL_TTL, journal_id, note, amount)
            for note, amount in amounts.items()
        ]
        transaction.write(self._dialect.upsert(JOURNALS, columns, len(rows), change), list(chain(*rows)))

    def _sweep(self, transaction: Transaction) -> bool:
        """Deletes some expired rows, and returns whether there may be more."""
        now, has_more = self._now(transaction), False
        for table in (COUNTERS, INDEXES, JOURNALS):
            find = f"SELECT id FROM {table} WHERE expires <= %s ORDER BY expires LIMIT {SWEEP_SIZE}"
            if ids := [key for (key,) in transaction.read(find + self._dialect.skip_locked, [now])]:
                transaction.write(f"DELETE FROM {table} WHERE id IN ({placeholders(len(ids))})", ids)
            has_more = has_more or len(ids) == SWEEP_SIZE
        return has_more

    def _now(self, transaction: Transaction) -> int:
        return clock.frozen or int(transaction.read(f"SELECT {self._dialect.now}")[0][0])

    def _read(self, sql: str, values: list[str]) -> list[tuple[Any, ...]]:
        return self._transaction(lambda each: each.read(sql, values))

    def _transaction(self, job: Callable[[Transaction], T]) -> T:
        with self._guarded():
            return self._connections.transaction(job)


def _row_expiry(state: Any) -> int:
    expires, *_ = state or (0,)
    return int(expires + -expires % EXPIRY_STEP)


def _as_tuples(value: Any) -> Any:
    """JSON has only lists, and the algorithms compare their entries with tuples."""
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
