"""Which store the settings choose. A new kind of store gets its branch in get_store()."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.core.cache import caches
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from ..conf import conf
from ..core import environment
from .base import Store
from .memory import MemoryStore

if TYPE_CHECKING:
    from .redis.topology import Topology

# DEBUG as the settings file has it. Test runners turn it off once the apps have loaded.
_DEBUG = settings.DEBUG

_LOCMEM = "django.core.cache.backends.locmem.LocMemCache"
_DJANGO_REDIS = "django_redis.cache.RedisCache"
_BUILT_IN_REDIS = "django.core.cache.backends.redis.RedisCache"

memory_store = MemoryStore()  # it outlives a change of settings, as Redis's counters would


@cache
def get_store() -> Store:
    """Connects to nothing. Raises ImproperlyConfigured if the settings cannot give a working store."""
    if not in_memory():
        return _redis_store()
    if conf().enabled and not (_DEBUG or conf().single_process):
        raise ImproperlyConfigured(
            f"The cache {conf().cache!r} is a LocMemCache, so each worker would count alone. Point it at "
            "Redis, or set RATELIMIT_PLANS['SINGLE_PROCESS'] = True if the site runs as one process."
        )
    return memory_store


@cache
def in_memory() -> bool:
    return not conf().redis_client and _cache_backend() == _LOCMEM


def forget_settings() -> None:
    for cached in (get_store, in_memory, _topology):
        cached.cache_clear()


def _redis_store() -> Store:
    topology = _topology()
    from .redis.store import RedisStore  # redis-py is optional

    parts = [settings.CACHES[conf().cache].get("KEY_PREFIX"), "rl", environment.current.key_namespace]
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
    alias = conf().cache
    backend: Any = caches[alias]
    if _cache_backend() == _BUILT_IN_REDIS:
        return lambda: backend._cache.get_client(write=True)  # Django has no public way to its client
    if _cache_backend() == _DJANGO_REDIS:
        is_sharded = hasattr(backend.client, "get_server_name")
        if not is_sharded:
            return lambda: backend.client.get_client(write=True)
    raise ImproperlyConfigured(
        f"The cache {alias!r} cannot hold counters: it must be Django's Redis backend, django-redis "
        "(without sharding) or LocMemCache. Add such a cache and name it in RATELIMIT_PLANS['CACHE']."
    )


def _cache_backend() -> str:
    """Which of the backends that we know the cache is, or is a subclass of."""
    path = settings.CACHES[conf().cache]["BACKEND"]
    try:
        ancestry = {f"{kind.__module__}.{kind.__name__}" for kind in import_string(path).__mro__}
    except ImportError as error:
        raise ImproperlyConfigured(f"The cache backend {path!r} cannot be imported: {error}.") from error
    return next((known for known in (_LOCMEM, _DJANGO_REDIS, _BUILT_IN_REDIS) if known in ancestry), "")
