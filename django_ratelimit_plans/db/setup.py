"""Having the writer follow requests, forks and the worker's end."""

import os

from django.core.signals import request_finished, request_started
from django.db.backends.signals import connection_created

from . import background, shutdown
from .writer import writer


def connect() -> None:
    os.register_at_fork(
        before=writer.before_fork, after_in_parent=writer.after_fork, after_in_child=writer.notice_fork
    )
    connection_created.connect(background.note_connection)
    request_started.connect(writer.begin_request)
    request_finished.connect(writer.write_due)
    shutdown.connect()
