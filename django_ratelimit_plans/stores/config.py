"""Which store the settings choose. A new kind of store gets its branch in store_kind() and get_store()."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from inspect import iscoroutinefunction
from typing import Any, Literal

from django.conf import settings
from django.core.cache import DEFAULT_CACHE_ALIAS, caches
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, router
from django.utils.module_loading import import_string

from ..conf import conf
from ..core import environment
from ..models import Counter
from .base import Store
from .database.connections import close_all
from .database.store import DatabaseStore
from .memory import MemoryStore
from .redis.store import RedisStore
from .redis.topology import LIBRARIES, Topology

_LOCMEM = "django.core.cache.backends.locmem.LocMemCache"
_DJANGO_REDIS = "django_redis.cache.RedisCache"
_DJANGO_VALKEY = "django_valkey.base.BaseValkeyCache"
_BUILT_IN_REDIS = "django.core.cache.backends.redis.RedisCache"

# The memory store outlives a change of settings, as Redis's counters would.
memory_store = MemoryStore()


@cache
def get_store() -> Store:
    """Connects to nothing. Raises ImproperlyConfigured if the settings cannot give a working store."""
    kind = store_kind()
    return redis_store() if kind == "redis" else database_store() if kind == "database" else memory_store


@cache
def store_kind() -> Literal["redis", "database", "memory"]:
    backend = "" if conf().redis_client else _cache_backend()
    if conf().redis_client or backend == _BUILT_IN_REDIS:
        return "redis"
    has_client = backend in (_DJANGO_REDIS, _DJANGO_VALKEY)
    is_sharded = has_client and hasattr(getattr(caches[_alias()], "client", None), "get_server_name")
    if has_client and not is_sharded:
        return "redis"
    if conf().cache and backend != _LOCMEM:
        raise ImproperlyConfigured(
            f"The cache {_alias()!r} cannot hold counters. In RATELIMIT_PLANS['CACHE'], name one that is "
            "Django's Redis backend, or django-redis or django-valkey without sharding. "
            "Or leave it out to use the database."
        )
    return "memory" if conf().single_process or not can_count_in_database() else "database"


def can_count_in_database() -> bool:
    """An SQLite database that is itself in memory belongs to one process, and has no place for a file."""
    connection: Any = connections[router.db_for_write(Counter)]
    is_in_memory = connection.vendor == "sqlite" and connection.is_in_memory_db()
    return environment.current.may_open_connections and not is_in_memory


@cache
def database_store() -> DatabaseStore:
    return DatabaseStore(router.db_for_write(Counter))


def clear_chosen_store() -> None:
    get_store.cache_clear()
    redis_store.cache_clear()
    store_kind.cache_clear()


def clear_cached_stores() -> None:
    clear_chosen_store()
    close_all()
    database_store.cache_clear()
    _topology.cache_clear()


@cache
def redis_store() -> RedisStore:
    topology, namespace = _topology(), environment.current.key_namespace
    return RedisStore(topology, f"{topology.prefix}{namespace}:" if namespace else topology.prefix)


@cache
def _topology() -> Topology:
    """Holds the connections. It is cached apart from the store, so that each test can reuse them."""
    # Django's own backend imports redis-py only when it is first used.
    needs_redis_py = not conf().redis_client and _cache_backend() == _BUILT_IN_REDIS
    if not any(map(find_spec, ["redis"] if needs_redis_py else LIBRARIES)):
        raise ImproperlyConfigured("No module named 'redis'. Install django-ratelimit-plans[redis].")
    key_prefix = settings.CACHES[_alias()].get("KEY_PREFIX")
    prefix = f"{key_prefix}:rl:" if key_prefix else "rl:"
    return Topology(conf().redis_client or _client_of_cache(), conf().store_timeout, prefix)


def _client_of_cache() -> Callable[[], Any]:
    backend: Any = caches[_alias()]
    if _cache_backend() == _BUILT_IN_REDIS:
        return lambda: backend._cache.get_client(write=True)  # Django has no public way to its client
    if iscoroutinefunction(backend.client.get_client):
        return lambda: _pool_of_async_cache(backend.client)
    return lambda: backend.client.get_client(write=True)


def _pool_of_async_cache(client: Any) -> Any:
    """django-valkey's async client has to be awaited, but a pool, which has all the options, does not."""
    factory = client.connection_factory
    return factory.get_connection_pool(factory.make_connection_params(client._server[0]))


def _alias() -> str:
    return conf().cache or DEFAULT_CACHE_ALIAS


def _cache_backend() -> str:
    """Which of the backends that we know the cache is, or is a subclass of."""
    path = settings.CACHES[_alias()]["BACKEND"]
    try:
        ancestry = {f"{kind.__module__}.{kind.__name__}" for kind in import_string(path).__mro__}
    except ImportError as error:
        raise ImproperlyConfigured(f"The cache backend {path!r} cannot be imported: {error}.") from error
    known = (_LOCMEM, _DJANGO_REDIS, _DJANGO_VALKEY, _BUILT_IN_REDIS)
    return next((name for name in known if name in ancestry), "")
