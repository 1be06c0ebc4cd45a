"""Isolates a host project's tests, so that one test's rules and counters never reach the next.

As each test begins, begin_test() replaces core.environment.current. Under pytest it is called by
contrib/pytest_plugin.py, and under Django's runner by a wrapper around unittest's TestCase. No other module
asks whether a test is running, except for one system check.
"""

import secrets
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial, wraps
from typing import Any

from django.core import checks
from django.db import DEFAULT_DB_ALIAS, Error, connections
from django.db.models.signals import post_migrate

from . import stores
from .adapters.decision_point import decision_point
from .core import clock, environment
from .db.queries import app_alias
from .db.writer import writer
from .rules.cache import rule_cache

MAX_WAIT = 5  # seconds


class TestEnvironment(environment.Environment):
    may_open_connections = False  # they would be outside the test's transaction

    def __init__(self) -> None:
        # Tests get new key names, not an emptied Redis: parallel workers and a dev server may share it.
        self.key_namespace = f"test-{secrets.token_hex(6)}"
        self._app_connection = connections[app_alias()]
        self._connections = {connections[DEFAULT_DB_ALIAS], self._app_connection}
        self._lock = threading.RLock()

    def cache_time(self, now: int) -> int:
        """Only the fake clock ages the rules, so a test's query counts do not depend on how fast it runs."""
        return clock.frozen

    def connection_for_rules(self, connection: Any) -> Any:
        """A TestCase never commits, yet the threads that it starts must meet its rules."""
        return self._app_connection if self._app_connection.in_atomic_block else connection

    def may_query(self) -> bool:
        """A SimpleTestCase forbids queries, as does pytest-django for a test that asks for no database."""
        try:
            connections[app_alias()].cursor().close()
        except Error:  # the query itself will report it
            pass
        except Exception:  # noqa: BLE001 (a test's mock may raise anything)
            return False
        return True

    def after_commit(self, job: Callable[[], None], on_commit: Callable[[Callable[[], None]], None]) -> None:
        """A TestCase never commits, and may count the callbacks that wait for that."""
        job()

    def run_writer(self, writer: environment.Writer) -> None:
        """Rows go into the test's own transaction, where it can see them and they are rolled back."""
        with self.around_queries():
            if self.may_query():
                writer.write_here()

    @contextmanager
    def around_queries(self) -> Iterator[None]:
        with ExitStack() as undo:
            # Threads take turns, as they may share a connection. The wait is bounded, because the thread
            # whose turn it is may be running a signal's receiver that waits for this one.
            if self._lock.acquire(timeout=MAX_WAIT):
                undo.callback(self._lock.release)
            # Lend the test's connections to this thread. AsyncClient ends a request in a thread of its own.
            for lent in self._connections:
                if lent.in_atomic_block:
                    undo.callback(connections.__setitem__, lent.alias, connections[lent.alias])
                    connections[lent.alias] = lent
                    lent.inc_thread_sharing()
                    undo.callback(lent.dec_thread_sharing)
            # Keep our queries out of assertNumQueries(). In production they are cached or in another thread.
            for alias in {DEFAULT_DB_ALIAS, app_alias()}:
                own: Any = connections[alias]
                undo.callback(setattr, own, "queries_log", own.queries_log)
                undo.callback(setattr, own, "execute_wrappers", own.execute_wrappers)
                own.queries_log, own.execute_wrappers = deque(maxlen=own.queries_limit), []
            yield


def begin_test() -> None:
    environment.current = TestEnvironment()
    stores.clear_chosen_store()
    stores.clear_memory()
    writer.discard()
    rule_cache.clear()
    decision_point.cache_clear()  # a test may patch a view's throttles
    _wrap_test_cases()
    if servers := sys.modules.get("django.core.servers.basehttp"):
        servers.ThreadedWSGIServer.get_app = lambda server: partial(_finish_first, server.application)


def _finish_first(application: Callable[..., Any], *arguments: Any) -> Any:
    """Makes a live test server finish a request before it answers, as Django's test client does.

    Usage and violations are written as a request finishes. If the test had its answer by then, it would miss
    those rows, or would empty the tables in the middle of the write.
    """
    response = application(*arguments)
    if getattr(response, "streaming", True):  # its client has to wait for the connection to close
        return response
    with closing(response):
        return iter(list(response))


def connect() -> None:
    """Wraps the test classes as soon as they have been imported.

    `manage.py test` imports unittest only after the apps are ready. It then migrates and runs the system
    checks, so both of those try again.
    """
    _wrap_test_cases()
    post_migrate.connect(_wrap_test_cases)
    checks.register(_wrap_test_cases)


def _wrap_test_cases(**kwargs: Any) -> list[checks.CheckMessage]:
    """Does nothing until something else has imported unittest, so production never loads it."""
    case = getattr(sys.modules.get("unittest"), "TestCase", None)
    if case and not hasattr(case.run, "begins_test"):
        case.run = _beginning_test(case.run)
        case.setUpClass = classmethod(_beginning_test(case.setUpClass.__func__))  # for setUpTestData()
    # Hypothesis calls Django's _pre_setup() for each example, to give it a transaction of its own.
    case = getattr(sys.modules.get("django.test.testcases"), "SimpleTestCase", None)
    if case and not hasattr(case._pre_setup, "begins_test"):
        case._pre_setup = classmethod(_beginning_test(case._pre_setup.__func__))
    return []


def _beginning_test(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if _django_runner_is_active():
            begin_test()
        return method(*args, **kwargs)

    wrapper.begins_test = True  # type: ignore[attr-defined]
    return wrapper


def _django_runner_is_active() -> bool:
    """Whether setup_test_environment() has run. If not, a live site may be running a self-test."""
    return hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data")
