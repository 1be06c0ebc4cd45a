"""Where counters live. base.py has the contract, config.py chooses a store, and this module calls it.

The store also tells workers of edits, and Redis keeps a copy of the rules for a worker that starts while
the database is down. While the store is down, workers read rules and plans again every 5 seconds instead. A
worker that starts while both are down has no stored rules until either is back.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter

from django.core.exceptions import ImproperlyConfigured

from ..conf import conf
from ..core import environment
from ..core.errors import StoreError
from ..core.operations import Journal, Operations, Reply
from ..signals import store_recovered
from .base import Store
from .config import (
    can_count_in_database,
    clear_cached_stores,
    clear_chosen_store,
    database_store,
    get_store,
    memory_store,
    redis_store,
    store_kind,
)
from .database.connections import pause_all, resume_all
from .memory import MemoryStore

__all__ = [
    "Run",
    "Store",
    "backup_for_logins",
    "clear_cached_stores",
    "clear_chosen_store",
    "clear_memory",
    "connect",
    "failure",
    "fallback",
    "get_store",
    "redis_store",
    "run",
    "run_for_login",
    "run_on_fallback",
    "run_without_fallback",
    "store_kind",
]

Run = Callable[[Operations, Journal | None], Reply]  # any of the three run functions below

fallback = MemoryStore()  # where this worker counts while the store is down


def run(operations: Operations, journal: Journal | None = None) -> Reply:
    """Raises StoreError only if the store fails and ON_STORE_FAILURE is not "local"."""
    recorder = environment.recorder
    began = perf_counter() if recorder else 0.0
    try:
        return get_store().run(operations, journal)
    except StoreError:
        if conf().on_store_failure != "local":
            raise
        return run_on_fallback(operations)
    finally:
        if recorder:
            recorder.store_called(perf_counter() - began)


def run_without_fallback(operations: Operations, journal: Journal | None = None) -> Reply:
    """For reading and clearing counters. The fallback would mislead: it has only this worker's counts."""
    return get_store().run(operations, journal)


def run_on_fallback(operations: Operations, journal: Journal | None = None) -> Reply:
    return fallback.run(operations)._replace(from_fallback=True)


def run_for_login(operations: Operations) -> tuple[Reply, Store]:
    """As run(), but the database counts while Redis is down.

    If each worker counted alone, an attacker would get the allowed guesses once for each worker. This also
    returns the store that answered, because the attempt must be ended in the same store.
    """
    try:
        return get_store().run(operations), get_store()
    except StoreError:
        if conf().on_store_failure != "local":
            raise
    if store := backup_for_logins():
        with suppress(StoreError):  # the database is down too
            return store.run(operations), store
    return fallback.run(operations), fallback


def backup_for_logins() -> Store | None:
    """Where logins are counted while Redis is down."""
    if store_kind() == "redis" and conf().on_store_failure == "local" and can_count_in_database():
        with suppress(ImproperlyConfigured):  # this kind of database cannot hold counters
            return database_store()
    return None


def connect() -> None:
    store_recovered.connect(fallback.clear_quotas)
    os.register_at_fork(before=pause_all, after_in_parent=resume_all)


def failure() -> str:
    """Why the store cannot do all of its jobs just now, or "" if it can."""
    try:
        get_store().check()
    except (StoreError, ImproperlyConfigured) as error:
        return str(error) or type(error).__name__
    return ""


def clear_memory() -> None:
    """Empties the stores that live in this process."""
    memory_store.clear()
    fallback.clear()
