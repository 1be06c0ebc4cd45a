"""Plugging stored rules into the limiter and the models' signals."""

from ..limiter import seams
from . import changes, renaming, selection
from .revisions import recording


def connect() -> None:
    seams.stored_limits = selection
    changes.connect()
    renaming.connect()
    recording.connect()
