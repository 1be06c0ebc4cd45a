"""The store that the settings choose."""

import secrets
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from time import perf_counter
from typing import Any

from django.conf import settings
from django.core.cache import caches
from django.core.exceptions import ImproperlyConfigured
from django.dispatch import Signal, receiver
from django.utils.module_loading import import_string

from .. import testcase
from ..conf import conf
from ..core.steps import Reply, Step
from .base import PROBE, Store, StoreError
from .memory import MemoryStore

__all__ = ["Store", "StoreError", "failure", "get_store", "in_memory", "memory", "run", "verify"]

# The store itself when the cache is LocMemCache, and the stand-in during a Redis outage.
memory = MemoryStore()

called = Signal()  # with `seconds`, for metrics

# Taken as the app loads, because test runners turn DEBUG off afterwards.
_DEBUG = settings.DEBUG
_TEST_RUN, _test_numbers, _test_namespace = secrets.token_hex(4), count(), ""

_LOCMEM = "django.core.cache.backends.locmem.LocMemCache"
_DJANGO_REDIS = "django_redis.cache.RedisCache"
_BUILT_IN_REDIS = "django.core.cache.backends.redis.RedisCache"


def get_store() -> Store:
    testcase.follow()
    return _store()


def run(steps: Sequence[Step]) -> Reply:
    """Raises StoreError only if Redis fails and ON_STORE_FAILURE is not "local"."""
    began = perf_counter()
    try:
        return get_store().run(steps)
    except StoreError as error:
        if conf().on_store_failure != "local":
            raise
        return memory.run(steps)._replace(local=True, in_doubt=error.in_doubt)
    finally:
        if called.receivers:
            called.send(None, seconds=perf_counter() - began)


@cache
def in_memory() -> bool:
    return not conf().redis_client and _backend() == _LOCMEM


def failure() -> str:
    """Why the store cannot count just now, or nothing if it can."""
    try:
        get_store().run([PROBE])
    except (StoreError, ImproperlyConfigured) as error:
        return str(error) or type(error).__name__
    return ""


def verify() -> None:
    """Raises ImproperlyConfigured if the settings cannot give a working store. Connects to nothing."""
    _store()


def forget() -> None:
    for cached in (_store, _topology, in_memory):
        cached.cache_clear()


@cache
def _store() -> Store:
    if not in_memory():
        topology = _topology()
        from .redis import RedisStore

        prefix = settings.CACHES[conf().cache].get("KEY_PREFIX")
        return RedisStore(
            topology, ":".join(filter(None, [prefix, "rl", testcase.worker(), _test_namespace])) + ":"
        )
    if conf().enabled and not (_DEBUG or conf().single_process):
        raise ImproperlyConfigured(
            f"The cache {conf().cache!r} is a LocMemCache, so each worker would count alone. Point it at "
            "Redis, or set RATELIMIT_PLANS['SINGLE_PROCESS'] = True if the site runs as one process."
        )
    return memory


@cache
def _topology() -> Any:
    make_client = conf().redis_client or _client_of_cache()
    try:
        from .topology import Topology
    except ImportError as error:
        raise ImproperlyConfigured(f"{error}. Install django-ratelimit-plans[redis].") from error
    return Topology(make_client, conf().store_timeout)


def _client_of_cache() -> Callable[[], Any]:
    alias = conf().cache
    backend: Any = caches[alias]
    if _backend() == _BUILT_IN_REDIS:
        return lambda: backend._cache.get_client(write=True)  # Django has no public way to it
    if _backend() != _DJANGO_REDIS or hasattr(backend.client, "get_server_name"):  # that is its ShardClient
        raise ImproperlyConfigured(
            f"The cache {alias!r} cannot hold counters: it must be Django's Redis backend, django-redis "
            "(without sharding) or LocMemCache. Add such a cache and name it in RATELIMIT_PLANS['CACHE']."
        )
    return lambda: backend.client.get_client(write=True)


def _backend() -> str:
    path = settings.CACHES[conf().cache]["BACKEND"]
    try:
        ancestry = {f"{kind.__module__}.{kind.__name__}" for kind in import_string(path).__mro__}
    except ImportError as error:
        raise ImproperlyConfigured(f"The cache backend {path!r} cannot be imported: {error}.") from error
    return next((known for known in (_LOCMEM, _DJANGO_REDIS, _BUILT_IN_REDIS) if known in ancestry), "")


@receiver(testcase.changed)
def _start_afresh(**kwargs: object) -> None:
    # New names rather than deleting: nobody has asked us to remove anything from this Redis.
    global _test_namespace
    _test_namespace = f"{_TEST_RUN}-{next(_test_numbers)}"
    _store.cache_clear()
    memory.clear()
