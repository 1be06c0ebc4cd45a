"""Plugging billing into the limiter, the writer and the models' signals."""

from ..db.writer import writer
from ..limiter import seams
from ..rules import changes, renaming
from . import billing_day, corrections, joining
from .after_write import after_write
from .batches import batches
from .recording import run_with_quotas


def connect() -> None:
    seams.run_with_quotas = run_with_quotas
    batches.after_write = after_write
    writer.add(batches)
    changes.assignment_followers.append(billing_day.follow_assignment)
    corrections.connect()
    renaming.followers.append(joining.follow_new_name)
