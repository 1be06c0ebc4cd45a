"""The SQL that differs between databases. Django's ORM would take several times as long as the queries."""

from typing import NamedTuple

from ...models import Counter, IndexEntry, JournalLine

COUNTERS, INDEXES, JOURNALS = (model._meta.db_table for model in (Counter, IndexEntry, JournalLine))


class Dialect(NamedTuple):
    # In `set_up` and `begin`, {wait} is the seconds to wait for a lock. After {silence} seconds, the server
    # ends a transaction whose worker has frozen.
    set_up: list[str]  # for a new connection
    begin: str
    end_unwritten: str  # ends a transaction that has only locked rows
    now: str  # the server's time, in milliseconds
    on_conflict: str  # makes an INSERT update the row that has its id
    inserted: str  # in that clause, the value that the INSERT gave a column
    skip_locked: str  # makes a SELECT lock its rows, and pass over those that are locked

    def upsert(self, table: str, columns: str, row_count: int, changes: str) -> str:
        """In `changes`, {name} stands for the value that was given for that column."""
        names = columns.split(", ")
        rows = ", ".join([f"({placeholders(len(names))})"] * row_count)
        changes = changes.format(**{name: self.inserted.format(name) for name in names})
        return f"INSERT INTO {table} ({columns}) VALUES {rows} {self.on_conflict} {changes}"


_SQLITE_TABLES = {
    COUNTERS: "state TEXT NOT NULL",
    INDEXES: "name TEXT NOT NULL, entry TEXT NOT NULL",
    JOURNALS: "journal TEXT NOT NULL, note TEXT NOT NULL, amount INTEGER NOT NULL",
}
# No migration reaches SQLite's own file, so each connection sets it up. These mirror models/stores.py.
_SQLITE_SET_UP = [
    "PRAGMA journal_mode = WAL",
    "PRAGMA synchronous = NORMAL",
    *(
        f"CREATE TABLE IF NOT EXISTS {table} (id TEXT PRIMARY KEY, expires INTEGER NOT NULL, {columns})"
        for table, columns in _SQLITE_TABLES.items()
    ),
    *(
        f"CREATE INDEX IF NOT EXISTS {table}_{column} ON {table} ({column})"
        for table, column in [
            *((table, "expires") for table in _SQLITE_TABLES),
            (INDEXES, "name"),
            (JOURNALS, "journal"),
        ]
    ),
]

DIALECTS = {
    "postgresql": Dialect(
        set_up=[],  # a pooler may give each transaction another session
        begin="BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{wait}s'; "
        "SET LOCAL idle_in_transaction_session_timeout = '{silence}s'",
        end_unwritten="ROLLBACK",
        now="FLOOR(EXTRACT(EPOCH FROM clock_timestamp()) * 1000)",
        on_conflict="ON CONFLICT (id) DO UPDATE SET",
        inserted="excluded.{}",
        skip_locked=" FOR UPDATE SKIP LOCKED",
    ),
    "mysql": Dialect(
        set_up=["SET SESSION innodb_lock_wait_timeout = {wait}, wait_timeout = {silence}"],
        begin="BEGIN",
        end_unwritten="COMMIT",  # rolling back a new row would deadlock those who wait for it
        now="TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000",
        on_conflict="ON DUPLICATE KEY UPDATE",
        inserted="VALUES({})",
        skip_locked=" FOR UPDATE SKIP LOCKED",
    ),
    "sqlite": Dialect(
        set_up=_SQLITE_SET_UP,
        begin="BEGIN IMMEDIATE",
        end_unwritten="ROLLBACK",
        now="ROUND((julianday('now') - 2440587.5) * 86400000)",
        on_conflict="ON CONFLICT (id) DO UPDATE SET",
        inserted="excluded.{}",
        skip_locked="",
    ),
}


def is_deadlock(error: Exception) -> bool:
    cause = error.__cause__
    state = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)  # psycopg 3, and 2
    return state == "40P01" or error.args[:1] == (1213,)


def placeholders(count: int) -> str:
    return ", ".join(["%s"] * count)
