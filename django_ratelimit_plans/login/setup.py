"""Plugging login protection into the writer and the user model's signals. backends.py is its way in."""

from ..db.writer import writer
from . import passwords
from .unfinished import unfinished


def connect() -> None:
    writer.add(unfinished)
    passwords.connect()
