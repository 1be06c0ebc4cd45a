"""Noticing a host project's tests, so that one test's rules and counters never reach the next."""

import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.core import mail
from django.db import connections
from django.dispatch import Signal

changed = Signal()  # another test is now running

_mail = vars(mail)
_current: tuple[Any, Any] | None = None  # the test's connection, and its transaction
_test: object = None
_lending = threading.RLock()


def under_runner() -> bool:
    # The outbox alone is quick to look for, but the locmem email backend makes one too.
    return "outbox" in _mail and hasattr(
        getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data"
    )


def follow() -> bool:
    """Whether a test that will be rolled back is running. Sends `changed` when any new test is."""
    global _current, _test
    if "outbox" not in _mail or not under_runner():
        return False
    found = _own_transaction()
    if found is None and _current and _current[1] in _current[0].atomic_blocks:
        return True  # another thread of the same test
    test = found or _running_test()
    is_new, _current, _test = test != _test, found, test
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


def _running_test() -> int | None:
    """A test without a transaction shows only on the stack."""
    run = sys.modules["unittest"].TestCase.run.__code__
    frames = traceback.walk_stack(sys._current_frames().get(threading.main_thread().ident or 0))
    return next((hash(frame.f_locals["self"]) for frame, _ in frames if frame.f_code is run), None)


def _own_transaction() -> tuple[Any, Any] | None:
    for connection in connections.all(initialized_only=True):
        for block in reversed(connection.atomic_blocks):
            if getattr(block, "_from_testcase", False):
                return connection, block
    return None
