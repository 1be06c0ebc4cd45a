"""Running our queries beside a request instead of inside it.

A lane is a thread with a connection of its own, which lives only while there is work. So our queries stay
out of the view's transaction, and a request can stop waiting for a database that hangs.
"""

import logging
import os
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import nullcontext
from time import monotonic
from typing import Any, TypeVar

from django.db import connections, router, transaction

from .. import testcase
from .rules import Plan

logger = logging.getLogger("django_ratelimit_plans")

T = TypeVar("T")
LINGER = 2.0  # seconds that an idle lane keeps its connection
REST = 2.0  # seconds without new work after a failure
MOST_WAITING = 2000


def runs_inline() -> bool:
    """A test's rows, and an in-memory database, can be seen only through the caller's own connection."""
    connection: Any = connections[router.db_for_write(Plan)]
    return testcase.under_runner() or (connection.vendor == "sqlite" and connection.is_in_memory_db())


class Lane:
    """A job's result is None if it failed, was turned away, or has not finished in time."""

    def __init__(self, complaint: str) -> None:
        self._complaint = complaint
        self._lock = threading.Lock()
        self._jobs: queue.Queue[tuple[Callable[[], Any], Future[Any]]] | None = None
        self._pid = 0
        self._busy_since = 0.0
        self._failed_at = 0.0

    def run(self, job: Callable[[], T], patience: float) -> T | None:
        return self.result(self.submit(job), patience)

    def submit(self, job: Callable[[], T]) -> Future[T | None]:
        future: Future[T | None] = Future()
        if runs_inline():
            future.set_result(self.attempt(job))
            return future
        with self._lock:
            jobs = self._jobs if self._jobs and self._pid == os.getpid() else self._start()
            if jobs and jobs.qsize() < MOST_WAITING:
                jobs.put((job, future))
            else:
                future.set_result(None)
        return future

    def _start(self) -> "queue.Queue[Any] | None":
        self._jobs, self._pid, self._busy_since = queue.Queue(), os.getpid(), 0.0
        try:
            threading.Thread(target=self._work, args=[self._jobs], name="ratelimit-db", daemon=True).start()
        except RuntimeError:
            logger.exception("Cannot start a thread to reach the rate limit tables.")
            self._jobs = None
        return self._jobs

    def result(self, future: Future[T | None], patience: float) -> T | None:
        # Once one job has hung for that long, nobody else waits for it.
        hung_for = monotonic() - self._busy_since if self._busy_since else 0.0
        return future.result() if wait([future], max(patience - hung_for, 0.0)).done else None

    def finish(self) -> None:
        """Gives a running job a moment to end, as the process exits."""
        deadline = monotonic() + 5
        while self._busy_since and monotonic() < deadline:
            time.sleep(0.01)

    def attempt(self, job: Callable[[], T]) -> T | None:
        """Runs the job in this thread."""
        alias = router.db_for_write(Plan)
        try:
            # The savepoint keeps a failure from spoiling the caller's transaction.
            own = connections[alias].in_atomic_block and not testcase.follow()
            with transaction.atomic(alias) if own else nullcontext():
                result = job()
        except Exception:  # a test that forbids queries raises no DatabaseError
            if not self._failed_at:
                logger.exception(self._complaint)
            self._failed_at = monotonic()
            return None
        self._failed_at = 0.0
        return result

    def _work(self, jobs: "queue.Queue[tuple[Callable[[], Any], Future[Any]]]") -> None:
        while True:
            try:
                job, future = jobs.get(timeout=LINGER)
            except queue.Empty:
                with self._lock:
                    if not jobs.empty():
                        continue
                    self._jobs = None
                connections.close_all()
                return
            if self._failed_at and monotonic() - self._failed_at < REST:
                future.set_result(None)
                continue
            self._busy_since = monotonic()
            result = self.attempt(job)
            self._busy_since = 0.0
            future.set_result(result)
            if self._failed_at:
                connections.close_all()


# Two, so that a write held up by a lock does not hold up the rules.
reads = Lane("Cannot read the rate limit tables; the last good rules apply. Has `migrate` been run?")
writes = Lane("Cannot write to the rate limit tables; violations and usage are kept for later.")
