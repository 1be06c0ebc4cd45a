"""Connections of the store's own, so that its transactions are no part of a view's.

They are not taken from Django's connection pool: views that each held one and waited for a second would
empty it. On SQLite they lead to a file of its own, so that counting never takes the project's write lock.
"""

import os
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakSet

from django import db
from django.core.exceptions import ImproperlyConfigured, SynchronousOnlyOperation

from ...core.errors import StoreError
from .dialects import DIALECTS, SQLITE_SET_UP
from .semaphore import FairSemaphore

T = TypeVar("T")

MAX_WAIT = 10  # seconds, for a free connection or for SQLite's write lock
TRIES = 8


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


class Connections:
    def __init__(self, alias: str) -> None:
        self._alias = alias
        vendor = db.connections[alias].vendor
        if vendor not in DIALECTS:
            raise ImproperlyConfigured(
                f"Counters cannot be kept in a {vendor} database. Point the cache at Redis."
            )
        self.dialect = DIALECTS[vendor]
        self._idle_by_process: dict[int, list[Any]] = {}
        self._free: dict[int, FairSemaphore] = {}  # by process id
        self._paused = threading.local()
        _instances.add(self)

    def transaction(self, job: Callable[[Transaction], T]) -> T:
        """Runs the job, again if it was certainly rolled back. Raises StoreError."""
        free = self._semaphore()
        if not free.acquire(timeout=MAX_WAIT):
            raise StoreError(f"No connection came free in {MAX_WAIT} seconds.")
        try:
            return self._with_retries(job)
        except SynchronousOnlyOperation:  # Django allows no query on the event loop
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(self._with_retries, job).result()
        except db.Error as error:
            raise StoreError(str(error).strip()) from error
        finally:
            free.release()

    def close(self) -> None:
        for connection in self._idle_by_process.pop(os.getpid(), ()):
            _close(connection)

    def pause(self) -> None:
        """Closes every connection once its transaction has ended, and starts no other until resume()."""
        free, deadline = self._semaphore(), time.monotonic() + 1
        taken = [
            free.acquire(timeout=max(deadline - time.monotonic(), 0)) for _ in range(self.dialect.connections)
        ]
        self._paused.count = sum(taken)
        self.close()

    def resume(self) -> None:
        for _ in range(vars(self._paused).pop("count", 0)):
            self._semaphore().release()

    @property
    def _idle(self) -> list[Any]:
        """uWSGI forks without running before_fork(). A child must not use or close its parent's."""
        return self._idle_by_process.setdefault(os.getpid(), [])

    def _semaphore(self) -> FairSemaphore:
        """It is made on first use, which comes after a fork and after gevent's patching."""
        pid = os.getpid()
        return self._free.get(pid) or self._free.setdefault(pid, FairSemaphore(self.dialect.connections))

    def _with_retries(self, job: Callable[[Transaction], T]) -> T:
        tries_left, deadline = TRIES, time.monotonic() + MAX_WAIT
        while True:
            connection, may_retry, tries_left = self._take(), False, tries_left - 1
            try:
                is_new = connection.connection is None
                with connection.cursor() as cursor:
                    may_retry = tries_left > 0  # not if connecting has failed
                    for sql in SQLITE_SET_UP if is_new and connection.vendor == "sqlite" else ():
                        cursor.execute(sql)
                    cursor.execute(self.dialect.begin)
                    result = job(transaction := Transaction(cursor))
                    may_retry = False  # a COMMIT that fails may have taken effect
                    cursor.execute("COMMIT" if transaction.has_written else self.dialect.end_unwritten)
            except (db.OperationalError, db.InterfaceError):  # a deadlock, or a connection that was dropped
                _close(connection)
                self.close()
                if not may_retry or time.monotonic() > deadline:
                    raise
                time.sleep(random.uniform(0, 0.02))
            except SynchronousOnlyOperation:
                self._idle.append(connection)
                raise
            except BaseException:
                _close(connection)
                raise
            else:
                self._idle.append(connection)
                return result

    def _take(self) -> Any:
        with suppress(IndexError):
            return self._idle.pop()
        theirs: Any = db.connections[self._alias]
        settings = {**theirs.settings_dict, "AUTOCOMMIT": True, "CONN_HEALTH_CHECKS": False}
        settings["OPTIONS"] = {name: value for name, value in settings["OPTIONS"].items() if name != "pool"}
        if theirs.vendor == "sqlite":
            file = str(settings["NAME"]).removeprefix("file:").partition("?")[0]
            settings.update(NAME=f"{file}-ratelimit", OPTIONS={"timeout": MAX_WAIT})
        elif theirs.vendor == "mysql":
            settings["OPTIONS"]["isolation_level"] = "read committed"  # the higher levels lock gaps too
        connection = type(theirs)(settings, self._alias)
        connection.inc_thread_sharing()
        return connection


def _close(connection: Any) -> None:
    with suppress(db.Error, SynchronousOnlyOperation):  # it is being thrown away
        connection.close()


def close_all() -> None:
    for each in list(_instances):
        each.close()


def before_fork() -> None:
    """A child must not share a connection, nor inherit SQLite's memory of a lock that the parent holds."""
    for each in list(_instances):
        each.pause()


def after_fork() -> None:
    for each in list(_instances):
        each.resume()


_instances: WeakSet[Connections] = WeakSet()
