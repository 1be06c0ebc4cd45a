"""Queries whose failure must not fail a request.

They run in the calling thread and on its connection, so they see its transaction and wait in no queue.
"""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any, TypeVar

from django.core.exceptions import SynchronousOnlyOperation
from django.db import connections, router, transaction

from ..core import environment
from ..models import Plan

logger = logging.getLogger("django_ratelimit_plans")

T = TypeVar("T")


def app_alias() -> str:
    """The database that holds this app's tables."""
    return router.db_for_write(Plan)


def current_transaction() -> object:
    """An object that stands for this thread's open transaction, or None."""
    connection: Any = connections[app_alias()]
    return connection.atomic_blocks[0] if connection.atomic_blocks else None


class SafeQuery:
    """Runs queries of one kind, and logs the first failure of each outage."""

    def __init__(self, failure_message: str) -> None:
        self._failure_message = failure_message
        self._failing = False

    def run(self, query: Callable[[], T]) -> T | None:
        """Returns None if the query fails."""
        try:
            with environment.current.around_queries():
                return self._attempt(query)
        except SynchronousOnlyOperation:
            # Async code has called a sync function of ours, and Django allows no query on the event loop.
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(self._run_and_close, query).result()

    def _attempt(self, query: Callable[[], T]) -> T | None:
        connection: Any = connections[app_alias()]
        try:
            # The savepoint keeps a failure from spoiling the caller's transaction.
            with transaction.atomic(connection.alias) if connection.in_atomic_block else nullcontext():
                result = query()
        except SynchronousOnlyOperation:
            raise
        except Exception:  # not only DatabaseError: a test case that forbids queries raises other errors
            if not self._failing:
                logger.exception(self._failure_message)
            self._failing = True
            if connection.errors_occurred and not connection.in_atomic_block:
                connection.close_if_unusable_or_obsolete()  # outside a request, nothing else would reconnect
            return None
        self._failing = False
        return result

    def _run_and_close(self, query: Callable[[], T]) -> T | None:
        try:
            return self.run(query)
        finally:
            connections.close_all()
