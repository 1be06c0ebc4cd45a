"""Which server a command goes to: the only one, Sentinel's master, or the Cluster node with its key."""

from collections.abc import Callable, Iterator
from typing import Any

from django.utils.functional import cached_property

from ...core.operations import counter_key
from .clients import cluster_connector, connector, library_of, node_pool, sentinel_connector
from .cluster import Cluster
from .encoding import pack_command
from .errors import WrongNode, as_outage
from .pool import Pool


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

    def forget_server(self) -> None:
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
