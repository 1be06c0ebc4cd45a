"""Noticing a host project's tests, so that one test's rules and counters never reach the next."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.core import mail
from django.db import connections
from django.dispatch import Signal

changed = Signal()  # another test is now running

_mail = vars(mail)
_current: tuple[Any, Any] | None = None  # the test's connection, and its transaction
_outbox: object = None
_lending = threading.RLock()


def under_runner() -> bool:
    # The outbox alone is quick to look for, but the locmem email backend makes one too.
    return "outbox" in _mail and hasattr(
        getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data"
    )


def follow() -> bool:
    """Whether a test that will be rolled back is running. Sends `changed` when any new test is."""
    global _current, _outbox
    if "outbox" not in _mail or not under_runner():
        return False
    found = _own_transaction()
    if found is None and _current and _current[1] in _current[0].atomic_blocks:
        return True  # another thread of the same test
    # Django gives each test a new outbox, which is all that shows of a test without a transaction.
    is_new = found != _current or (found is None and _outbox is not None and _mail["outbox"] is not _outbox)
    _current, _outbox = found, _mail["outbox"]
    if is_new:
        changed.send(None)
    return found is not None


@contextmanager
def in_own_transaction() -> Iterator[None]:
    """Lends the test's connection to another thread, such as the one in which AsyncClient ends a request."""
    if not follow() or _current is None:
        yield
        return
    theirs = _current[0]
    with _lending:
        ours, connections[theirs.alias] = connections[theirs.alias], theirs
        theirs.inc_thread_sharing()
        try:
            yield
        finally:
            theirs.dec_thread_sharing()
            connections[theirs.alias] = ours


def worker() -> str:
    """Names this process among parallel test workers, which may share one Redis."""
    number = getattr(sys.modules.get("django.test.runner"), "_worker_id", 0)
    return os.environ.get("PYTEST_XDIST_WORKER") or (f"w{number}" if number else "")


def _own_transaction() -> tuple[Any, Any] | None:
    for connection in connections.all(initialized_only=True):
        for block in reversed(connection.atomic_blocks):
            if getattr(block, "_from_testcase", False):
                return connection, block
    return None
