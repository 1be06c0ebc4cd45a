"""The writer: one thread that writes violations and usage, on a connection of its own.

A view's rollback therefore undoes none of them, and a request does not wait for a write. The thread runs
only while something is pending, because one started with the app would not survive gunicorn's --preload. It
looks for work once a second, which is called a tick.

In two cases a request that ends while a write is due does wait briefly. A serverless host freezes threads
between requests, which shows as a tick that comes far too late. And on SQLite, once views have kept the
writer out, it would hardly ever find a gap between them by itself.

The connection is closed after each write. While the database is down, a write is tried again every 2
seconds.
"""

import atexit
import math
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from operator import attrgetter
from queue import Empty, Queue
from time import monotonic, time
from typing import Any

from django.db import connections

from ..core import environment
from ..core.errors import logger
from .background import BackgroundWrites
from .buffer import Buffer
from .queries import after_commit, app_alias, current_transaction, in_own_thread

# In seconds:
MAX_WAIT = 1.0  # how long a finished request waits for a write, on a host that freezes threads
TICK = 1.0  # how often the thread looks for work by itself
FROZEN_AFTER = 1.0  # a tick that is this late means that the thread was frozen
FROZEN_FOR = 300.0  # how long that is remembered. A machine that has only stalled once is then trusted again
LINGER = 2.0  # how long an idle thread lasts
KEEP_OPEN = 0.05  # how long it keeps its connection, which a view may need
STOP_TIMEOUT = 5.0  # how long an exiting process waits for a write that is under way

# What the thread is sent: an event to set once it has written what is due, or None to make it end.
Inbox = Queue[threading.Event | None]

_pending = attrgetter("pending")


class Writer:
    is_ending = False  # True while stop() is running the last follow-ups

    def __init__(self) -> None:
        self._buffers: list[Buffer[Any, Any]] = []
        # A forked child must drop its copy of what was pending, which its parent writes. uWSGI forks without
        # running Python's hooks, so notice_fork() is also called before usage is noted or written.
        self.notice_fork = environment.per_process(self._reset)
        self.notice_fork()

    def _reset(self) -> None:
        """Gives this process a writer with no thread and nothing pending."""
        self.discard()
        self._lock = threading.Lock()
        self._writing = threading.RLock()  # this kind can be released only by the thread that holds it
        self._inbox: Inbox | None = None  # None while there is no thread
        self._thread: threading.Thread | None = None
        self._followers: list[threading.Thread] = []  # the threads that are running follow-ups
        self._busy_since = self._frozen_until = 0.0
        self._next_tick = math.inf
        self._requests = 0  # how many are being served
        self._stopping = self._has_served = self._is_kept_out = False

    def add(self, *buffers: Buffer[Any, Any]) -> None:
        self._buffers += buffers

    def before_fork(self) -> None:
        """Waits for a write to end. A child forked in the middle of one would find SQLite locked for good."""
        self._writing.acquire(timeout=MAX_WAIT)

    def after_fork(self) -> None:
        with suppress(RuntimeError):  # the write did not end in time
            self._writing.release()

    def begin_request(self, **signal_arguments: object) -> None:
        self.notice_fork()
        self._requests += 1
        self._has_served = True

    def write_due(self, signal: object = None, **signal_arguments: object) -> None:
        """Runs as each request finishes. Code that adds to a buffer outside a request calls it too."""
        if signal:
            self._requests = self._requests - 1 if self._requests > 0 else 0
        if self._inbox is None or self._stopping:
            if any(map(_pending, self._buffers)):
                environment.current.run_writer(self)
        elif self._is_kept_out or self._host_freezes_threads():
            if self._is_write_due():
                environment.current.run_writer(self)
            # After its last request the process may be frozen, and with it a write that holds locks.
            elif self._busy_since and signal and not self._requests and self._is_worth_waiting_for():
                self._wait_for_write()

    def write_after_commit(self) -> None:
        """As write_due(), for a caller whose open transaction may hold a lock that the write needs."""
        after_commit(self.write_due)

    def write_in_background(self) -> None:
        self.notice_fork()
        # A caller inside a transaction never waits for the write, so ask again once it has committed.
        if in_transaction := current_transaction():
            self.write_after_commit()
        if (uwsgi := sys.modules.get("uwsgi")) and uwsgi.worker_id() == 0:
            # uWSGI's master may fork at any moment, and gives no warning, so it must keep no thread.
            if not in_transaction:
                in_own_thread(self.stop)
            return
        # A process that is forked for one job, as RQ's are, ends without running exit handlers.
        may_be_one_job = self._thread is None and not self._has_served
        must_wait = self._stopping or (
            (may_be_one_job or self._is_kept_out or self._host_freezes_threads()) and self._is_write_due()
        )
        with self._lock:
            is_new, inbox = self._inbox is None, self._inbox or Queue()
            self._inbox = inbox
        # The lock is released first: under gevent, starting a thread while holding an unpatched lock hangs.
        if is_new:
            self._start(inbox)
        if must_wait and self._is_worth_waiting_for():
            self._wait_for_write()

    def stop_batching(self) -> None:
        """Makes every write at once from here on, for a process that may be killed at any moment."""
        self._stopping = True
        self._wait_for_write()  # a write may be under way, even if nothing is pending
        self.write_due()

    def write_here(self) -> None:
        """Writes in the caller's thread and transaction. Buffers that may burst are not held back."""
        _flush(buffer for buffer in self._buffers if buffer.burst or buffer.is_due())
        _call(self._take_follow_ups())

    def stop(self, **signal_arguments: object) -> None:
        """Ends the thread and writes everything that is pending. Runs as the process exits."""
        self.notice_fork()
        with self._lock:
            inbox, thread, self._inbox = self._inbox, self._thread, None
        if inbox and thread:
            inbox.put(None)
            thread.join(STOP_TIMEOUT)
            if thread.is_alive() and self._busy_since:
                logger.error("The database is not answering, so pending violations and usage are lost.")
                return
        with BackgroundWrites(at_exit=True).watching():
            _flush(self._buffers)
        self.is_ending = True
        _call(self._take_follow_ups())
        self.is_ending = False
        for follower in self._followers:
            follower.join(STOP_TIMEOUT)
        for buffer in self._buffers:
            if buffer.has_failed:
                logger.error("Stopping without having written the pending %s.", buffer.name)

    def discard(self) -> None:
        for buffer in self._buffers:
            buffer.reset()

    def _is_write_due(self) -> bool:
        """Whether a write is due in any buffer that requests wait for."""
        return any(each.pending and each.is_waited_for and each.is_due() for each in self._buffers)

    def _host_freezes_threads(self) -> bool:
        """Whether a tick has recently come far too late.

        This goes by the wall clock, since a monotonic one may stand still while the process is frozen.
        """
        now = time()
        if now > self._next_tick + FROZEN_AFTER:
            self._frozen_until = now + FROZEN_FOR
        return now < self._frozen_until

    def _sleep(self, inbox: Inbox, seconds: float) -> list[threading.Event | None]:
        """Waits up to `seconds` for a message, and returns all that have come, so one write serves
        them all.
        """
        self._next_tick, messages = time() + seconds, []
        with suppress(Empty):
            messages.append(inbox.get(timeout=seconds))
        self._host_freezes_threads()  # this notes a late tick
        self._next_tick = math.inf  # a slow write is no sign of freezing
        return messages + [inbox.get() for _ in range(inbox.qsize())]

    def _wait_for_write(self) -> None:
        if inbox := self._inbox:
            inbox.put(written := threading.Event())
            written.wait(STOP_TIMEOUT if self._stopping else MAX_WAIT)

    def _take_follow_ups(self) -> list[Callable[[], object]]:
        taken = []
        for buffer in self._buffers:
            taken += buffer.follow_ups
            buffer.follow_ups = []
        return taken

    def _follow_up(self, waiting: list[threading.Event]) -> None:
        """Follow-ups get a thread of their own, so that a slow one holds up no write."""
        follow_ups, answers = self._take_follow_ups(), [written.set for written in waiting]
        if follow_ups:
            calls = [*follow_ups, self._close_connections, *answers]
            follower = threading.Thread(target=_call, args=[calls], name="ratelimit-follow-up", daemon=True)
            with suppress(RuntimeError):  # an exiting process can start no thread
                follower.start()
                self._followers = [each for each in self._followers if each.is_alive()] + [follower]
                return
        _call([*follow_ups, *answers])

    def _is_worth_waiting_for(self) -> bool:
        """False if the writer is stuck, or if the caller's transaction may hold a lock that the
        write needs.
        """
        is_stuck = self._busy_since and monotonic() - self._busy_since > MAX_WAIT
        return not is_stuck and not current_transaction()

    def _start(self, inbox: Inbox) -> None:
        thread = threading.Thread(target=self._run, args=[inbox], name="ratelimit-writer", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            logger.exception("Cannot start the thread that writes violations and usage.")
            self._inbox = None
            return
        self._thread = thread
        atexit.unregister(self._stop_at_exit)
        atexit.register(self._stop_at_exit)

    def _stop_at_exit(self) -> None:
        # uWSGI's signal handlers exit at once, even in a worker that is exiting and has yet to write. That
        # happens if the server stops while a worker is being recycled, or if systemd signals every process.
        if "uwsgi" in sys.modules and threading.current_thread() is threading.main_thread():
            for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_IGN)
        self.stop()

    def _run(self, inbox: Inbox) -> None:
        last_needed, writes = monotonic(), BackgroundWrites()
        try:
            while monotonic() - last_needed < LINGER or not self._retire(inbox):
                if not (messages := self._sleep(inbox, KEEP_OPEN)):
                    self._close_connections()
                    messages = self._sleep(inbox, TICK)
                if messages or any(map(_pending, self._buffers)):
                    last_needed = monotonic()
                self._write(writes)
                self._follow_up(list(filter(None, messages)))
                if None in messages:
                    return
        finally:
            self._close_connections()

    def _write(self, writes: BackgroundWrites) -> None:
        def due() -> Iterator[Buffer[Any, Any]]:
            return (each for each in self._buffers if each.pending and (self._stopping or each.is_due()))

        with self._writing:
            self._busy_since = monotonic()
            self._is_kept_out = (is_due := any(due())) and not (self._stopping or writes.may_begin())
            if is_due and not self._is_kept_out:
                with writes.watching():
                    _flush(due())
            # An SQLite connection that is open across a fork can lose writes.
            if connections[app_alias()].vendor == "sqlite":
                self._close_connections()
            self._busy_since = 0.0

    def _close_connections(self) -> None:
        with self._writing:  # so that no fork comes while SQLite holds a lock of its own
            connections.close_all()

    def _retire(self, inbox: Inbox) -> bool:
        """Gives up the inbox if there is no work, and returns whether the thread may end.

        This happens under the lock, so that whoever adds an item afterwards starts a new thread.
        """
        with self._lock:
            if not inbox.empty() or any(map(_pending, self._buffers)):
                return False
            if self._inbox is inbox:
                self._inbox = None
            return True


def _flush(buffers: Iterable[Buffer[Any, Any]]) -> None:
    for buffer in buffers:
        buffer.flush()


def _call(functions: Iterable[Callable[[], object]]) -> None:
    for function in functions:
        function()


writer = Writer()
