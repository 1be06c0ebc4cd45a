"""Keeps background writes from making a view fail, or from blocking other workers.

On SQLite, a transaction that has read fails as soon as it writes if another is writing, whatever its
timeout. So a background write begins only when nobody is reading, and takes an exclusive lock. Views then
wait for a moment instead of failing.

On PostgreSQL and MySQL, a process that is frozen in the middle of a write would hold its locks for good. So
each background write sets timeouts on the server.

A database server ends a frozen transaction after about 5 seconds. On SQLite, a worker that is frozen while
it holds the lock stops the others. A background write can also still fail a view there in two cases. It
goes ahead after 10 seconds with no gap, or after two minutes of one transaction in its own process. And in
WAL mode it cannot see another worker's reads.
"""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakSet

from django.db import Error, OperationalError, connections

from .queries import app_alias, is_sqlite_file, write_transaction

# In seconds:
SERVER_TIMEOUT = 5  # to wait for a lock, and for the server to end a transaction that has gone silent
# How long to wait while one reader of SQLite follows another. After that the write goes ahead, or a busy
# site would record nothing.
PATIENCE = 10.0
# How long to wait for a single reader. This wait ends too, because a loop over an @atomic function looks
# like one long transaction.
LONG_PATIENCE = 120.0
PATIENCE_AT_EXIT = 1.0  # how long an exiting process waits for any reader
PAUSE = 0.02

_WRITES = ("INSERT", "UPDATE", "DELETE")
_SET_TIMEOUTS = {
    # After a SELECT of set_config(), the transaction could no longer choose its isolation level.
    "postgresql": "SET LOCAL lock_timeout = '{0}s'; SET LOCAL idle_in_transaction_session_timeout = '{0}s'",
    "mysql": "SET @ratelimit_lock_wait = @@innodb_lock_wait_timeout, @ratelimit_wait = @@wait_timeout, "
    "SESSION innodb_lock_wait_timeout = {0}, wait_timeout = {0}",
}
# PostgreSQL's timeouts end with the transaction. MySQL's would stay for whoever uses the connection next.
_RESTORE_MYSQL_TIMEOUTS = (
    "SET SESSION innodb_lock_wait_timeout = @ratelimit_lock_wait, wait_timeout = @ratelimit_wait"
)

_sqlite_connections: WeakSet[Any] = WeakSet()
_lock = threading.Lock()


def note_connection(connection: Any, **signal_arguments: object) -> None:
    if connection.vendor == "sqlite":
        with _lock:
            _sqlite_connections.add(connection)


class BackgroundWrites:
    """Applies those precautions to the connection of the thread that creates it."""

    def __init__(self, *, at_exit: bool = False) -> None:
        self._connection: Any = connections[app_alias()]
        self._is_file = is_sqlite_file(self._connection)
        self._at_exit = at_exit
        self._kept_out_since = 0.0
        self._open_since_then: set[object] = set()  # this process's transactions that are in the way
        self._has_timeouts_on: object = None  # the transaction or the session whose timeouts have been set

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Guards the queries in the block. A transaction that the caller has opened is left alone."""
        if self._connection.in_atomic_block:
            yield
            return
        try:
            with self._connection.execute_wrapper(self._on_sqlite if self._is_file else self._on_server):
                yield
        finally:
            self._kept_out_since = 0.0
            scope, self._has_timeouts_on = self._has_timeouts_on, None
            if scope is not None and scope is self._connection.connection:
                with suppress(Error), self._connection.cursor() as cursor:
                    cursor.execute(_RESTORE_MYSQL_TIMEOUTS)

    def may_begin(self) -> bool:
        """False if writing now would mean waiting for a view."""
        if not self._is_file:
            return True
        try:
            if is_free := self._try_to_begin():
                self._connection.connection.rollback()
        except (Error, sqlite3.Error):  # the write itself will report it
            return True
        return is_free or self._has_run_out_of_patience()

    def _on_server(self, execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any) -> Any:
        connection = self._connection
        blocks = connection.atomic_blocks
        scope = connection.connection if connection.vendor == "mysql" else blocks[0] if blocks else None
        if scope is None and connection.vendor == "postgresql" and sql.startswith(_WRITES):
            with write_transaction():  # only a transaction can have timeouts of its own
                return self._on_server(execute, sql, params, many, context)
        if scope is not None and scope is not self._has_timeouts_on and connection.vendor in _SET_TIMEOUTS:
            self._has_timeouts_on = scope
            execute(_SET_TIMEOUTS[connection.vendor].format(SERVER_TIMEOUT), None, False, context)
        return execute(sql, params, many, context)

    def _on_sqlite(self, execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any) -> Any:
        raw = self._connection.connection
        if raw.in_transaction or not sql.startswith(("BEGIN", *_WRITES)):
            return execute(sql, params, many, context)
        while not (is_open := self._try_to_begin()) and not self._has_run_out_of_patience():
            time.sleep(PAUSE)
        if not is_open:
            return execute(sql, params, many, context)
        if sql.startswith("BEGIN"):
            return None
        # A statement with RETURNING ends only once its rows have been read, so it cannot be committed here.
        # It runs in autocommit mode instead.
        if " RETURNING " in sql:
            raw.rollback()
            return execute(sql, params, many, context)
        with self._connection.wrap_database_errors, raw:  # commits the one statement, or rolls it back
            return execute(sql, params, many, context)

    def _try_to_begin(self) -> bool:
        """Begins an exclusive SQLite transaction, and returns False if a view is in the way.

        A view in this process is seen by its open transaction, and one in another process by its lock.
        """
        if self._open_transactions():
            return False
        own = self._connection
        own.ensure_connection()
        (timeout,) = own.connection.execute("PRAGMA busy_timeout").fetchone()
        # Do not wait for the lock: a waiting writer holds a lesser one, which can make a view fail.
        own.connection.execute("PRAGMA busy_timeout = 0")
        try:
            with own.wrap_database_errors:
                own.connection.execute("BEGIN EXCLUSIVE")
        except OperationalError as error:
            if "locked" not in str(error):
                raise
            return False
        finally:
            own.connection.execute(f"PRAGMA busy_timeout = {timeout}")
        return True

    def _open_transactions(self) -> set[object]:
        own = self._connection
        with _lock:
            others = [each for each in _sqlite_connections if each is not own and each.alias == own.alias]
        return {
            (each.connection, block) for each in others for block in each.atomic_blocks[:1] if each.connection
        }

    def _has_run_out_of_patience(self) -> bool:
        if not self._kept_out_since:
            self._kept_out_since, self._open_since_then = time.monotonic(), self._open_transactions()
        self._open_since_then &= self._open_transactions()
        patience = PATIENCE_AT_EXIT if self._at_exit else LONG_PATIENCE if self._open_since_then else PATIENCE
        return time.monotonic() - self._kept_out_since > patience
