"""Helpers for transactions and queries.

SafeQuery runs a query whose failure must not fail a request. The query runs in the calling thread and on its
connection, so it sees that thread's transaction and waits in no queue. PreparedQuery saves building the same
SQL again and again.

Our own transactions run at READ COMMITTED, whatever the project's default is. Our tables and the customers'
user rows are read from the database that takes their writes, so that grant() finds a user who signed up a
moment ago. A login's account and an API key are looked up wherever the project's authentication looks.
"""

import asyncio
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from contextvars import copy_context
from functools import lru_cache, partial
from typing import Any, TypeVar

from django.conf import settings
from django.core.exceptions import SynchronousOnlyOperation, ValidationError
from django.db import Error, IntegrityError, connections, router, transaction

from ..core import environment
from ..core.errors import logger
from ..models import Plan
from ..models.base import can_choose_level, read_committed

T = TypeVar("T")

# In seconds. The wait is short, because the caller's own transaction may hold the lock that is waited for.
SECOND_CONNECTION_TIMEOUT = 0.5


def app_alias() -> str:
    """The database that holds this app's tables."""
    return router.db_for_write(Plan)


@contextmanager
def write_transaction() -> Iterator[None]:
    """A transaction that reads and then writes.

    By default on SQLite, such a transaction fails at once if anyone else writes meanwhile. A transaction
    that writes first waits its turn, so this one begins with a write that changes nothing.

    Under MySQL's REPEATABLE READ it would read rows as they were before it locked them, so it asks for READ
    COMMITTED, as it does on PostgreSQL.
    """
    connection = connections[app_alias()]
    if connection.vendor == "mysql" and connection.get_autocommit():
        with connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")  # for one transaction
    with read_committed(app_alias()) if can_choose_level(app_alias()) else transaction.atomic(app_alias()):
        if connection.vendor == "sqlite":
            Plan.objects.using(app_alias()).filter(pk=0).update(slug="")
        yield


def write_despite_race(write: Callable[[], T]) -> T:
    """Runs `write` in a transaction, and once more if it conflicts with another insert.

    A webhook may arrive twice at once. The call that fails to insert finds the row on its second try.
    """
    with suppress(IntegrityError, ValidationError), write_transaction():
        return write()
    try:
        with write_transaction():
            return write()
    except ValidationError as error:
        raise ValueError(" ".join(error.messages)) from error


def current_transaction() -> object:
    """An object that stands for this thread's open transaction, or None."""
    connection: Any = connections[app_alias()]
    return connection.atomic_blocks[0] if connection.atomic_blocks else None


def after_commit(job: Callable[[], None], using: str | None = None) -> None:
    """Runs the job once the open transaction commits, or at once if there is none.

    `using` names the database, which by default is this app's.
    """
    environment.current.after_commit(job, partial(transaction.on_commit, using=using or app_alias()))


def is_sqlite_file(connection: Any) -> bool:
    return connection.vendor == "sqlite" and not connection.is_in_memory_db()


class CommitHook:
    """Tracks a callback that is about to be given to on_commit(), without keeping it alive."""

    def __init__(self, connection: Any, callback: Callable[[], object]) -> None:
        self._callback = weakref.ref(callback)
        # A rollback removes only the latest callbacks, so one that survives keeps its position.
        self._position = len(connection.run_on_commit)

    def is_pending(self, connection: Any) -> bool:
        """False once its transaction has committed, or its savepoint has been rolled back."""
        hooks = connection.run_on_commit
        return self._position < len(hooks) and hooks[self._position][1] is self._callback()


class SafeQuery:
    """Runs queries of one kind, and logs the first failure of each outage."""

    def __init__(self, failure_message: str) -> None:
        self._failure_message = failure_message
        self._failing = False

    def run(self, query: Callable[[], T]) -> T | None:
        """Returns None if the query fails."""
        try:
            with environment.current.around_queries():
                return self._attempt(query) if environment.current.may_query() else None
        except SynchronousOnlyOperation:
            # Async code has called a sync function of ours, and Django allows no query on the event loop.
            return in_own_thread(partial(self.run, query))

    def read(self, query: Callable[[], T]) -> T | None:
        """As run(), for a query that need not see what the caller's transaction has written.

        On SQLite, a transaction that has read can no longer wait for the write lock. Our read would make a
        view's first write fail with "database is locked", so it takes a second connection if it can.
        """
        connection: Any = connections[app_alias()]
        if (
            is_sqlite_file(connection)
            and connection.in_atomic_block
            and environment.current.may_open_connections
        ):
            with suppress(Exception), _second_connection(connection):  # run() reports a lasting failure
                return query()
        return self.run(query)

    def _attempt(self, query: Callable[[], T]) -> T | None:
        connection: Any = connections[app_alias()]
        was_connected = connection.connection is not None
        try:
            # The savepoint keeps a failure from spoiling the caller's transaction.
            with transaction.atomic(connection.alias) if connection.in_atomic_block else nullcontext():
                result = query()
        except SynchronousOnlyOperation:
            raise
        except Exception:  # not only DatabaseError: a driver or a router may raise anything
            may_be_dropped = was_connected and connection.errors_occurred and not connection.in_atomic_block
            if may_be_dropped and not connection.is_usable():  # as after a restart of the database
                with suppress(Error):
                    connection.close()
                return self._attempt(query)  # only once, as that attempt begins with no connection
            if not self._failing:
                logger.exception(self._failure_message)
            self._failing = True
            return None
        self._failing = False
        return result


def off_event_loop(job: Callable[[], T]) -> T:
    """Runs the job here, or in another thread if this one is running an event loop.

    Async code may call a sync function of ours that runs the project's own queries, which Django forbids on
    the loop.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return job()
    return in_own_thread(partial(copy_context().run, job))


def in_own_thread(job: Callable[[], T]) -> T:
    """Runs the job in a new thread and waits. The job has its own connections, outside any transaction."""

    def run_and_close() -> T:
        try:
            return job()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run_and_close).result()


@contextmanager
def _second_connection(first: Any) -> Iterator[None]:
    options = {**first.settings_dict["OPTIONS"], "timeout": SECOND_CONNECTION_TIMEOUT}
    connections[first.alias] = second = type(first)({**first.settings_dict, "OPTIONS": options}, first.alias)
    try:
        yield
    finally:
        connections[first.alias] = first
        second.close()


class PreparedQuery:
    """A query whose SQL is built once, because building it takes ten times as long as running it."""

    def __init__(self, build: Callable[..., Any]) -> None:
        """`build` takes texts to filter by, and returns a values_list() or a union of them."""
        self._build = build
        self._compiled = lru_cache(maxsize=128)(self._compile)

    def rows(self, *texts: str) -> list[Any]:
        connection = connections[app_alias()]
        sql, parameters, converters = self._compiled(connection.alias, len(texts), settings.USE_TZ)
        with connection.cursor() as cursor:
            cursor.execute(sql, [each if place is None else texts[place] for place, each in parameters])
            rows = [list(row) for row in cursor.fetchall()]
        for place, convert, column in converters:
            for row in rows:
                row[place] = convert(row[place], column, connection)
        return rows

    def _compile(self, alias: str, count: int, use_tz: bool) -> tuple[Any, ...]:
        """Builds the query with placeholder texts, and notes where each is among the parameters."""
        places = {f"stand-in {place}": place for place in range(count)}
        compiler = self._build(*places).query.get_compiler(alias)
        sql, parameters = compiler.as_sql()
        by_place = compiler.get_converters([column for column, *_ in compiler.select])
        converters = [(place, each, column) for place, (some, column) in by_place.items() for each in some]
        return sql, [(places.get(each), each) for each in parameters], converters
