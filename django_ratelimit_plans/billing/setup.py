"""Plugging billing into the limiter, the writer and the models' signals."""

from ..limiter import counting
from . import billing_day, new_names, unread_terms
from .after_write import after_write
from .batches import batches
from .recording import run_with_quotas


def connect() -> None:
    counting.run_with_quotas = run_with_quotas
    batches.after_write = after_write
    billing_day.connect()
    new_names.connect()
    unread_terms.connect()
