"""Connects the writer to requests, forks and the end of a worker.

uvicorn and Celery stop a worker without running Python's exit handlers, so each needs a hook of its own that
writes what is pending.
"""

import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

from django.core.signals import request_finished, request_started
from django.db.backends.signals import connection_created

from . import background
from .writer import STOP_TIMEOUT, writer


def connect() -> None:
    os.register_at_fork(
        before=writer.before_fork, after_in_parent=writer.after_fork, after_in_child=writer.notice_fork
    )
    connection_created.connect(background.note_connection)
    request_started.connect(writer.begin_request)
    request_finished.connect(writer.write_due)
    watch_uvicorn()
    if "celery" in sys.modules:  # as it is in any Celery worker by the time that Django is set up
        from celery import signals

        signals.worker_process_shutdown.connect(writer.stop)


def watch_uvicorn() -> None:
    """Wraps uvicorn's SIGTERM handler, so that pending items are written before the process dies.

    After a graceful stop, uvicorn kills itself with the signal that asked for it. Its handler may be
    installed only after the app has loaded, so the middleware calls this function once more.
    """
    handler: Any = signal.getsignal(signal.SIGTERM)
    if not getattr(handler, "__module__", "").startswith("uvicorn."):
        return

    def write_and_stop(number: int, frame: object) -> None:
        handler(number, frame)
        # A signal handler may have interrupted code that holds the writer's lock, so a thread takes it.
        thread = threading.Thread(target=writer.stop_batching, daemon=True)
        thread.start()
        thread.join(STOP_TIMEOUT)

    with suppress(ValueError):  # this is not the main thread
        signal.signal(signal.SIGTERM, write_and_stop)
