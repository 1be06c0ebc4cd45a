"""Finds the kind of Redis behind the project's client: a single server, Sentinel or Cluster.

The client may be of redis-py or of valkey-py. We make connections of our own from it: the address, the
credentials and the handshake come from the project, and the timeouts and retries are ours.

From the client we take the address or unix socket, the database, TLS options, the password or credential
provider, `client_name`, the connect function, `driver_info`, `lib_name` and `lib_version`. The async,
Sentinel and cluster caches of django-valkey all work. A worker finds out with one call, when it first
connects, whether its server is in cluster mode, and learns the other nodes from that one.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib import import_module
from inspect import iscoroutinefunction
from typing import Any

from django.utils.functional import cached_property

from ...core.errors import StoreError
from ...core.operations import counter_key
from .cluster import Cluster
from .encoding import pack_command
from .pool import Pool, WrongNode, as_outage

LIBRARIES = ("redis", "valkey")
_CONNECT_FUNCTIONS = {f"{name}_connect_func" for name in LIBRARIES}
_COPIED = {
    *("host", "port", "path", "db"),
    *("username", "password", "credential_provider"),
    # Projects turn off the last three of these for proxies such as twemproxy, which hang up on CLIENT
    # SETINFO.
    *("client_name", "driver_info", "lib_name", "lib_version"),
    *_CONNECT_FUNCTIONS,
}


class Topology:
    def __init__(self, make_client: Callable[[], Any], timeout: float, prefix: str) -> None:
        """`make_client` gives the project's client, or just its pool. All of our keys begin with `prefix`."""
        self._make_client = make_client
        self._timeout = timeout
        self.prefix = prefix

    @cached_property
    def server(self) -> Pool | Cluster:
        """Found on first use, since that takes a connection."""
        with as_outage("use the Redis client"):
            client = self._make_client()
            if hasattr(client, "nodes_manager"):
                return Cluster(
                    cluster_connector(client, self._timeout),
                    library_of(node_pool(client)).crc.key_slot,
                    self._timeout,
                    [(node.host, node.port) for node in client.get_nodes()],
                    remap=client.nodes_manager.address_remap,
                )
            pool = getattr(client, "connection_pool", client)
            if hasattr(pool, "sentinel_manager"):
                return Pool(sentinel_connector(pool, self._timeout))
            return self._server_behind(pool)

    def clear_server(self) -> None:
        vars(self).pop("server", None)

    def scan(self, pattern: bytes) -> Iterator[bytes]:
        for pool in self.server.masters():
            cursor = None
            while cursor != b"0":
                cursor, keys = pool.send(
                    pack_command(b"SCAN", cursor or b"0", b"MATCH", pattern, b"COUNT", b"1000")
                )
                yield from keys

    def _server_behind(self, pool: Any) -> Pool | Cluster:
        """A plain client may lead to a cluster, which gives itself away by refusing keys of two slots.

        CLUSTER or INFO would tell too, but the user may not be allowed them, and a proxy may hang up on them.
        """
        connect = connector(pool, self._timeout)
        server = Pool(connect)
        keys = [(self.prefix + counter_key(tag, "probe")).encode() for tag in "ab"]
        try:
            server.send(pack_command(b"EVAL", b"return 1", b"2", *keys))
        except WrongNode:
            given = pool.connection_kwargs
            address = (given.get("host", "localhost"), given.get("port", 6379))
            return Cluster(connect, library_of(pool).crc.key_slot, self._timeout, [address], entrance=server)
        return server


def library_of(pool: Any) -> Any:
    """The package, redis or valkey, that the project's pool makes connections with."""
    packages = [kind.__module__.partition(".")[0] for kind in pool.connection_class.__mro__]
    return import_module(next((name for name in packages if name in LIBRARIES), "redis"))


def connector(pool: Any, timeout: float) -> Callable[..., Any]:
    """A function that makes connections to the server of the project's pool."""
    kind = _standard_class(pool) if _is_async(pool) else pool.connection_class
    return partial(kind, **_options(library_of(pool), pool.connection_kwargs, timeout))


def node_pool(client: Any) -> Any:
    """The pool of one node of a cluster client. Those of the others differ only in the address."""
    of_node = getattr(client, "get_redis_connection", None) or client.get_valkey_connection
    return of_node(client.get_nodes()[0]).connection_pool


def cluster_connector(client: Any, timeout: float) -> Callable[..., Any]:
    """A cluster client wraps the project's connect function in its own, which may also send READONLY."""
    pool, theirs = node_pool(client), client.user_on_connect_func

    def on_connect(connection: Any) -> None:
        connection.on_connect()
        if theirs:
            theirs(connection)

    return partial(connector(pool, timeout), **{f"{library_of(pool).__name__}_connect_func": on_connect})


def sentinel_connector(pool: Any, timeout: float) -> Callable[[], Any]:
    library, theirs = library_of(pool), pool.sentinel_manager
    places = [sentinel.connection_pool.connection_kwargs for sentinel in theirs.sentinels]
    sentinel_options = _options(library, theirs.sentinel_kwargs, timeout / 2)
    ours = library.Sentinel(
        [(place["host"], place["port"]) for place in places],
        min_other_sentinels=theirs.min_other_sentinels,
        sentinel_kwargs={**sentinel_options, "ssl": theirs.sentinel_kwargs.get("ssl", False)},
    )
    forced_host = getattr(theirs, "_force_master_ip", None)
    make = partial(_standard_class(pool), **_options(library, pool.connection_kwargs, timeout))

    def connect() -> Any:
        host, port = ours.discover_master(pool.service_name)
        return make(host=forced_host or host, port=port)

    return connect


def _options(library: Any, given: Mapping[str, Any], timeout: float) -> dict[str, Any]:
    if any(iscoroutinefunction(given.get(name)) for name in _CONNECT_FUNCTIONS):
        raise StoreError(
            "The Redis client has an async connect function, but counting needs a sync one. "
            "Give a sync client in RATELIMIT_PLANS['REDIS_CLIENT']."
        )
    copied = {name: value for name, value in given.items() if name in _COPIED or name.startswith("ssl_")}
    timeouts = {"socket_timeout": timeout, "socket_connect_timeout": timeout}
    return {**copied, **timeouts, "retry": library.retry.Retry(library.backoff.NoBackoff(), 0), "protocol": 2}


def _is_async(pool: Any) -> bool:
    return iscoroutinefunction(pool.connection_class.connect)


def _standard_class(pool: Any) -> Any:
    """The library's sync connection class for the pool's transport."""
    ancestry = {kind.__name__ for kind in pool.connection_class.__mro__}
    special = ancestry & {"SSLConnection", "UnixDomainSocketConnection"}
    return getattr(library_of(pool), special.pop() if special else "Connection")
