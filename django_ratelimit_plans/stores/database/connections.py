"""The database store's own connection, which keeps its transactions apart from a view's.

A worker has one such connection, and only while it is in use. It is not taken from Django's connection pool:
views that each held one connection and waited for a second would empty the pool. On SQLite it leads to a
file of its own, so that counting never takes the project's write lock.

A pooler such as PgBouncer can be emptied in that way too. It then keeps our first statement in its queue,
where no timeout of the server's applies, and the drivers have none. So a thread watches the connection, and
hangs up if a transaction takes too long to begin.

The connection is closed after 3 idle seconds.
"""

import random
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit
from weakref import WeakSet

from django import db
from django.core.exceptions import ImproperlyConfigured, SynchronousOnlyOperation

from ...conf import conf
from ...core.environment import per_process
from ...core.errors import StoreError
from .dialects import DIALECTS, is_deadlock

T = TypeVar("T")

# In seconds:
LEAST_LOCK_WAIT = 1  # a healthy database under load can take longer than Redis ever does
MAX_WAIT = 10  # how long a thread waits for its turn while those ahead of it are served
IDLE_TIME = 3  # after which the connection is closed
WATCH_INTERVAL = 0.1

TRIES = 8


class FairSemaphore:
    """A semaphore that serves threads in order. With Python's own, a busy thread can starve the others."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._waiting: deque[threading.Event] = deque()
        self._lock = threading.Lock()

    def acquire(self, timeout: float) -> bool:
        with self._lock:
            if self._count:
                self._count -= 1
                return True
            self._waiting.append(turn := threading.Event())
        try:
            turn.wait(timeout)
        except BaseException:  # such as gevent's timeout
            if self._stop_waiting(turn):
                self.release()
            raise
        return self._stop_waiting(turn)

    def release(self) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().set()
            else:
                self._count += 1

    def _stop_waiting(self, turn: threading.Event) -> bool:
        """Returns whether the turn had come."""
        with self._lock:
            if not turn.is_set():
                self._waiting.remove(turn)
            return turn.is_set()


class Transaction:
    """What a job is given. Unless the job calls write(), what it did may be rolled back."""

    def __init__(self, cursor: Any) -> None:
        self._cursor = cursor
        self.has_written = False

    def read(self, sql: str, values: Any = ()) -> list[tuple[Any, ...]]:
        self._cursor.execute(sql, values)
        return list(self._cursor.fetchall())

    def lock(self, sql: str, values: Any = ()) -> None:
        self._cursor.execute(sql, values)

    def write(self, sql: str, values: Any = ()) -> None:
        self._cursor.execute(sql, values)
        self.has_written = True


class _ProcessState:
    """The connection of one process, and the queue of threads that want it.

    uWSGI forks without running pause_all(), and a child must not use or close its parent's connection.
    """

    def __init__(self) -> None:
        self.turn = FairSemaphore(1)
        self.connection: Any = None
        self.used_at = self.failed_at = 0.0
        self.failure = ""
        self.beginning: object = None  # stands for the transaction that is waiting to begin, if any
        self.has_hung_up = False


class Connections:
    def __init__(self, alias: str) -> None:
        self._alias = alias
        vendor = db.connections[alias].vendor
        if vendor not in DIALECTS:
            raise ImproperlyConfigured(
                f"Counters cannot be kept in a {vendor} database. Point the cache at Redis."
            )
        self.dialect = DIALECTS[vendor]
        self._lock_wait = max(round(conf().store_timeout), LEAST_LOCK_WAIT)
        times = {"wait": self._lock_wait, "silence": max(2 * self._lock_wait, IDLE_TIME + 1)}
        self._begin = self.dialect.begin.format(**times)
        self._set_up = [sql.format(**times) for sql in self.dialect.set_up]
        # The state is made on first use, which comes after a fork and after gevent's patching.
        self._state = per_process(_ProcessState)
        self._paused = threading.local()
        _instances.add(self)

    def transaction(self, job: Callable[[Transaction], T]) -> T:
        """Runs the job in a transaction, and retries if that was certainly rolled back. Raises StoreError."""
        state, began = self._state(), time.monotonic()
        if not state.turn.acquire(timeout=MAX_WAIT + self._lock_wait):
            raise StoreError("The connection to the database did not come free.")
        try:
            # A failure while this thread was queueing counts as its own. Otherwise each thread in the queue
            # would wait for the same timeout in turn.
            if state.failed_at > began:
                raise StoreError(state.failure)
            try:
                return self._with_retries(state, job)
            except SynchronousOnlyOperation:  # Django allows no query on the event loop
                with ThreadPoolExecutor(1) as pool:
                    return pool.submit(self._with_retries, state, job).result()
        except db.Error as error:
            silence = f"There was no answer within {self._lock_wait} s. A pooler may have no free connection."
            state.failure = silence if state.has_hung_up else str(error).strip()
            state.failed_at = time.monotonic()
            raise StoreError(state.failure) from error
        finally:
            state.used_at = time.monotonic()
            state.turn.release()

    def pause(self) -> None:
        """Closes the connection once its transaction has ended, and starts no other until resume()."""
        state = self._state()
        if state.turn.acquire(timeout=1):
            self._paused.state = state
            _close(state)

    def resume(self) -> None:
        if state := vars(self._paused).pop("state", None):
            state.turn.release()

    def _with_retries(self, state: _ProcessState, job: Callable[[Transaction], T]) -> T:
        tries_left, deadline = TRIES, time.monotonic() + MAX_WAIT
        while True:
            may_retry, tries_left = False, tries_left - 1
            state.beginning, state.has_hung_up = object(), False
            connection = state.connection or self._connect(state)
            try:
                with connection.cursor() as cursor:
                    may_retry = tries_left > 0
                    self._start(cursor, deadline)
                    state.beginning = None
                    result = job(transaction := Transaction(cursor))
                    may_retry = False  # a COMMIT that fails may have taken effect
                    cursor.execute("COMMIT" if transaction.has_written else self.dialect.end_unwritten)
                    return result
            except SynchronousOnlyOperation:
                raise
            except db.Error as error:
                # A timeout is not tried again, as it would only be waited out once more.
                is_transient = is_deadlock(error) or (not state.has_hung_up and _was_dropped(connection))
                _close(state)
                if not (may_retry and is_transient) or time.monotonic() > deadline:
                    raise
                time.sleep(random.uniform(0, 0.02))
            except BaseException:
                _close(state)
                raise

    def _start(self, cursor: Any, deadline: float) -> None:
        """SQLite's lock has no queue, so a worker goes on waiting for as long as others are committing."""
        if cursor.db.vendor != "sqlite":
            cursor.execute(self._begin)
            return
        while True:
            version = cursor.execute("PRAGMA data_version").fetchone()
            try:
                cursor.execute(self._begin)
                return
            except db.OperationalError:
                if cursor.execute("PRAGMA data_version").fetchone() == version or time.monotonic() > deadline:
                    raise

    def _connect(self, state: _ProcessState) -> Any:
        theirs: Any = db.connections[self._alias]
        settings = {**theirs.settings_dict, "AUTOCOMMIT": True, "CONN_HEALTH_CHECKS": False}
        options = {name: value for name, value in settings["OPTIONS"].items() if name != "pool"}
        settings["OPTIONS"] = {"connect_timeout": max(self._lock_wait, 2), **options}
        if theirs.vendor == "sqlite":
            settings.update(NAME=side_file(settings["NAME"]), OPTIONS={"timeout": self._lock_wait})
        elif theirs.vendor == "mysql":
            settings["OPTIONS"]["isolation_level"] = "read committed"  # the higher levels lock gaps too
        connection = type(theirs)(settings, self._alias)
        connection.inc_thread_sharing()
        state.connection = connection
        try:
            if theirs.vendor != "sqlite":  # it starts first, as Django may send statements as it connects
                with suppress(RuntimeError):  # an exiting process can start no thread
                    threading.Thread(target=self._watch, args=[state, connection], daemon=True).start()
            connection.ensure_connection()
            _set_up(connection, self._set_up)
        except BaseException:
            _close(state)
            raise
        return connection

    def _watch(self, state: _ProcessState, connection: Any) -> None:
        """Hangs up on a transaction that does not begin, and closes the connection once it is idle.

        It adds up its own sleeps, since the clock also runs while this process is frozen or busy.
        """
        waited = 0.0
        while state.connection is connection:
            beginning = connection.connection and state.beginning  # connecting has a timeout of its own
            time.sleep(WATCH_INTERVAL)
            waited = waited + WATCH_INTERVAL if beginning and beginning is state.beginning else 0
            if waited >= self._lock_wait and connection.vendor == "postgresql":
                state.has_hung_up = True
                _hang_up(connection)
            _close_if_idle(state, connection)


def side_file(name: object) -> str:
    """The path of the store's own SQLite file, from the NAME of the project's database, which may
    be a URI.
    """
    text = str(name)
    return f"{unquote(urlsplit(text).path) if text.startswith('file:') else text}-ratelimit"


def _set_up(connection: Any, statements: list[str]) -> None:
    """Runs a new connection's statements, and retries while the database is locked.

    Workers that start together may find SQLite's new file locked, and its timeout does not cover that.
    """
    for tries_left in reversed(range(TRIES)):
        try:
            with connection.cursor() as cursor:
                for sql in statements:
                    cursor.execute(sql)
            return
        except db.OperationalError as error:
            if not (tries_left and "locked" in str(error)):
                raise
            time.sleep(random.uniform(0, 0.05))


def _was_dropped(connection: Any) -> bool:
    try:
        with connection.cursor() as cursor:
            cursor.execute("ROLLBACK")
    except db.Error:
        return bool(connection.vendor != "sqlite")
    return False


def _hang_up(connection: Any) -> None:
    """Makes the driver's wait end in an error. Closing a connection that another thread uses is not safe."""
    with (
        suppress(OSError, AttributeError, connection.Database.Error),  # it has been closed meanwhile
        socket.fromfd(connection.connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as duplicate,
    ):
        duplicate.shutdown(socket.SHUT_RDWR)


def _close_if_idle(state: _ProcessState, connection: Any) -> None:
    if time.monotonic() - state.used_at >= IDLE_TIME and state.turn.acquire(timeout=0):
        try:
            if state.connection is connection:
                _close(state)
        finally:
            state.turn.release()


def _close(state: _ProcessState) -> None:
    connection, state.connection = state.connection, None
    with suppress(db.Error, SynchronousOnlyOperation):  # it is being thrown away
        if connection:
            connection.close()


def pause_all() -> None:
    """Runs before a fork. A child must not share a connection, nor inherit SQLite's record of a lock."""
    for each in list(_instances):
        each.pause()


def resume_all() -> None:
    for each in list(_instances):
        each.resume()


def close_all() -> None:
    pause_all()
    resume_all()


_instances: WeakSet[Connections] = WeakSet()
