"""What depends on where the app is running: in production or in a project's tests, and in which process.

`current` is the production environment until isolation.py replaces it as a test begins. That is the one place
at which a project's tests are isolated from each other.
"""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Writer(Protocol):
    def write_in_background(self) -> None: ...

    def write_here(self) -> None: ...


class Environment:
    key_namespace = ""  # goes into the name of every Redis key
    may_open_connections = True  # to the database; if not, memory takes the place of the database store

    def cache_time(self, now: int) -> int:
        """The time by which cached rules grow old."""
        return now

    def connection_for_rules(self, connection: Any) -> Any:
        """The connection whose uncommitted edits to the rules this thread sees."""
        return connection

    def may_query(self) -> bool:
        return True

    def around_queries(self) -> AbstractContextManager[None]:
        return nullcontext()

    def after_commit(self, job: Callable[[], None], on_commit: Callable[[Callable[[], None]], None]) -> None:
        """Runs the job once the transaction commits. `on_commit` is Django's, which core/ may not import."""
        on_commit(job)

    def run_writer(self, writer: Writer) -> None:
        writer.write_in_background()


current = Environment()


# None, or an object whose store_called(seconds) is told how long each call to the store has taken.
# contrib/otel.py sets it.
recorder: Any = None


def per_process(make: Callable[[], T]) -> Callable[[], T]:
    """Returns a function that calls `make` on its first use in each process, and then repeats the result.

    A fork is noticed by comparing process ids, because uWSGI forks without running Python's hooks. A child
    keeps its parent's value alive without using it, so that garbage collection closes no shared connection.
    """
    values: list[T] = []
    locks: dict[int, threading.Lock] = {}  # one for each process, as a fork may copy a lock while it is held
    pid = 0

    def get() -> T:
        nonlocal pid
        if pid != os.getpid():
            with locks.setdefault(os.getpid(), threading.Lock()):
                if pid != os.getpid():
                    values.append(make())
                    pid = os.getpid()
        return values[-1]

    return get
