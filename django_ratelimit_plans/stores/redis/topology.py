"""Which server a command goes to: the only one, Sentinel's master, or the Cluster node with its key."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from django.utils.functional import cached_property
from redis import Connection, RedisCluster, Sentinel, SSLConnection
from redis.crc import key_slot
from redis.exceptions import AskError, MovedError, RedisClusterException, RedisError
from redis.sentinel import SentinelConnectionPool

from ...core.errors import StoreError
from .encoding import pack_command
from .pool import Pool, connection_options

Address = tuple[str, int]


class Topology:
    def __init__(self, make_client: Callable[[], Any], timeout: float) -> None:
        self._make_client = make_client
        self._timeout = timeout

    @cached_property
    def server(self) -> "Pool | Cluster":
        """Made on first use, since a Cluster client connects as it is made."""
        try:
            client = self._make_client()
        except (RedisError, RedisClusterException) as error:
            raise StoreError(str(error)) from error
        if isinstance(client, RedisCluster):
            return Cluster(client, self._timeout)
        if isinstance(client.connection_pool, SentinelConnectionPool):
            return Pool(_sentinel_connector(client.connection_pool, self._timeout))
        return Pool(_connector(client.connection_pool, self._timeout))

    def scan(self, pattern: bytes) -> Iterator[bytes]:
        for pool in self.server.masters():
            cursor = None
            while cursor != b"0":
                cursor, keys = pool.send(
                    pack_command(b"SCAN", cursor or b"0", b"MATCH", pattern, b"COUNT", b"1000")
                )
                yield from keys


class Cluster:
    """Follows the cluster's own map and redirects. A redirected command has not run, so it may be resent."""

    is_cluster = True

    def __init__(self, client: Any, timeout: float) -> None:
        nodes = client.get_nodes()
        self._connect = _connector(client.get_redis_connection(nodes[0]).connection_pool, timeout)
        self._pools: dict[Address, Pool] = {}
        self._known_nodes = [(node.host, node.port) for node in nodes]
        self._ranges: list[tuple[int, int, Address]] = []

    def send(self, command: bytes, key: bytes) -> Any:
        address, asking = self._owner(key_slot(key)), False
        for _ in range(3):
            try:
                return self._pool(address).send(command, asking=asking)
            except AskError as redirect:
                address, asking = (redirect.host, redirect.port), not isinstance(redirect, MovedError)
                if not asking:
                    self._ranges = []
            except StoreError:
                self._ranges = []
                raise
        raise StoreError("The cluster keeps redirecting.")

    def masters(self) -> list[Pool]:
        return [self._pool(address) for address in {address for _, _, address in self._read_map()}]

    def _owner(self, slot: int) -> Address:
        for low, high, address in self._ranges or self._read_map():
            if low <= slot <= high:
                return address
        self._ranges = []
        raise StoreError(f"No node serves slot {slot}.")

    def _read_map(self) -> list[tuple[int, int, Address]]:
        asked, *others = self._known_nodes
        self._known_nodes = [*others, asked]  # if this node fails, the next call asks another
        slots = self._pool(asked).send(pack_command(b"CLUSTER", b"SLOTS"))
        ranges = [(low, high, (node[0].decode() or asked[0], node[1])) for low, high, node, *_ in slots]
        self._known_nodes = list(dict.fromkeys([asked, *[address for _, _, address in ranges], *others]))
        self._ranges = ranges
        return ranges

    def _pool(self, address: Address) -> Pool:
        if address not in self._pools:
            self._pools[address] = Pool(partial(self._connect, host=address[0], port=address[1]))
        return self._pools[address]


def _connector(pool: Any, timeout: float) -> Callable[..., Any]:
    """A function that makes connections of our own to the server of the project's pool."""
    return partial(pool.connection_class, **connection_options(pool.connection_kwargs, timeout))


def _sentinel_connector(pool: Any, timeout: float) -> Callable[[], Any]:
    theirs = pool.sentinel_manager
    places = [sentinel.connection_pool.connection_kwargs for sentinel in theirs.sentinels]
    options = connection_options(theirs.sentinel_kwargs, timeout / 2)
    ours: Any = Sentinel(
        [(place["host"], place["port"]) for place in places],
        min_other_sentinels=theirs.min_other_sentinels,
        sentinel_kwargs={**options, "ssl": theirs.sentinel_kwargs.get("ssl", False)},
    )
    kind = SSLConnection if issubclass(pool.connection_class, SSLConnection) else Connection

    def connect() -> Any:
        host, port = ours.discover_master(pool.service_name)
        return kind(**{**connection_options(pool.connection_kwargs, timeout), "host": host, "port": port})

    return connect
