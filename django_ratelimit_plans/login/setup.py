"""Plugging login protection into the writer and the user model's signals. backends.py is its way in."""

from ..db.writer import writer
from . import passwords
from .failures import failed_logins
from .unfinished import unfinished


def connect() -> None:
    writer.add(unfinished, failed_logins)
    passwords.connect()
