"""Which store the settings choose. A new kind of store gets its branch in store_kind() and get_store()."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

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

if TYPE_CHECKING:
    from .redis.topology import Topology

_LOCMEM = "django.core.cache.backends.locmem.LocMemCache"
_DJANGO_REDIS = "django_redis.cache.RedisCache"
_BUILT_IN_REDIS = "django.core.cache.backends.redis.RedisCache"

memory_store = MemoryStore()  # it outlives a change of settings, as Redis's counters would


@cache
def get_store() -> Store:
    """Connects to nothing. Raises ImproperlyConfigured if the settings cannot give a working store."""
    kind = store_kind()
    return _redis_store() if kind == "redis" else database_store() if kind == "database" else memory_store


@cache
def store_kind() -> Literal["redis", "database", "memory"]:
    backend = "" if conf().redis_client else _cache_backend()
    if conf().redis_client or backend == _BUILT_IN_REDIS:
        return "redis"
    is_sharded = backend == _DJANGO_REDIS and hasattr(
        getattr(caches[_alias()], "client", None), "get_server_name"
    )
    if backend == _DJANGO_REDIS and not is_sharded:
        return "redis"
    if is_sharded or (conf().cache and backend != _LOCMEM):
        raise ImproperlyConfigured(
            f"The cache {_alias()!r} cannot hold counters. In RATELIMIT_PLANS['CACHE'], name one that is "
            "Django's Redis backend or django-redis without sharding, or leave it out to use the database."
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


def forget_environment() -> None:
    get_store.cache_clear()
    store_kind.cache_clear()


def forget_settings() -> None:
    forget_environment()
    close_all()
    database_store.cache_clear()
    _topology.cache_clear()


def _redis_store() -> Store:
    topology = _topology()
    from .redis.store import RedisStore  # redis-py is optional

    parts = [settings.CACHES[_alias()].get("KEY_PREFIX"), "rl", environment.current.key_namespace]
    return RedisStore(topology, "".join(f"{part}:" for part in parts if part))


@cache
def _topology() -> "Topology":
    """It holds the connections, which a new key namespace therefore keeps."""
    make_client = conf().redis_client or _client_of_cache()
    try:
        from .redis.topology import Topology
    except ImportError as error:
        raise ImproperlyConfigured(f"{error}. Install django-ratelimit-plans[redis].") from error
    return Topology(make_client, conf().store_timeout)


def _client_of_cache() -> Callable[[], Any]:
    backend: Any = caches[_alias()]
    if _cache_backend() == _BUILT_IN_REDIS:
        return lambda: backend._cache.get_client(write=True)  # Django has no public way to its client
    return lambda: backend.client.get_client(write=True)


def _alias() -> str:
    return conf().cache or DEFAULT_CACHE_ALIAS


def _cache_backend() -> str:
    """Which of the backends that we know the cache is, or is a subclass of."""
    path = settings.CACHES[_alias()]["BACKEND"]
    try:
        ancestry = {f"{kind.__module__}.{kind.__name__}" for kind in import_string(path).__mro__}
    except ImportError as error:
        raise ImproperlyConfigured(f"The cache backend {path!r} cannot be imported: {error}.") from error
    return next((known for known in (_LOCMEM, _DJANGO_REDIS, _BUILT_IN_REDIS) if known in ancestry), "")
