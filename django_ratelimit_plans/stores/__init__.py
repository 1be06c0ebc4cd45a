"""Where counters live. base.py has the contract, config.py chooses a store, and this module calls it."""

from collections.abc import Callable
from time import perf_counter

from django.core.exceptions import ImproperlyConfigured

from ..conf import conf
from ..core import metrics
from ..core.errors import StoreError
from ..core.operations import Operations, Reply, counter_key
from .base import PROBE, Store
from .config import forget_settings, get_store, in_memory, memory_store
from .memory import MemoryStore

__all__ = [
    "Run",
    "Store",
    "clear_memory",
    "failure",
    "fallback",
    "forget_settings",
    "get_store",
    "in_memory",
    "run",
    "run_on_fallback",
    "run_without_fallback",
]

Run = Callable[[Operations], Reply]  # any of the three run functions below

fallback = MemoryStore()  # where this worker counts while Redis is down


def run(operations: Operations) -> Reply:
    """Raises StoreError only if the store fails and ON_STORE_FAILURE is not "local"."""
    recorder = metrics.recorder
    began = perf_counter() if recorder else 0.0
    try:
        return get_store().run(operations)
    except StoreError as error:
        if conf().on_store_failure != "local":
            raise
        return run_on_fallback(operations)._replace(in_doubt=error.in_doubt)
    finally:
        if recorder:
            recorder.store_called(perf_counter() - began)


def run_without_fallback(operations: Operations) -> Reply:
    """For reading and clearing counters. The fallback would mislead: it has only this worker's counts."""
    return get_store().run(operations)


def run_on_fallback(operations: Operations) -> Reply:
    return fallback.run(operations)._replace(from_fallback=True)


def failure() -> str:
    """Why the store cannot count just now, or "" if it can."""
    try:
        get_store().run({counter_key("probe", ""): PROBE})
    except (StoreError, ImproperlyConfigured) as error:
        return str(error) or type(error).__name__
    return ""


def clear_memory() -> None:
    """Empties the stores that live in this process."""
    memory_store.clear()
    fallback.clear()
