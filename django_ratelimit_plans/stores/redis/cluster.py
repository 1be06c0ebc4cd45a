"""Sending each command to the Cluster node that has its key.

One client's counters share a slot. Limits with different keys take a call each, and a late refusal refunds
the earlier ones. A call with several keys in a moving slot waits until one node has them all, and after
STORE_TIMEOUT is an outage.
"""

from collections.abc import Callable, Iterable
from functools import partial
from time import monotonic, sleep
from typing import Any

from ...core.errors import StoreError
from .encoding import pack_command
from .pool import Pool, Redirect, TryAgain, as_outage

Address = tuple[str, int]
LAST_SLOT = 16383
MAX_REDIRECTS = 3
MOVING_PAUSE = 0.005  # seconds between tries while a command's keys are on their way to another node


class Cluster:
    """Follows the cluster's own map and redirects. A redirected command has not run, so it may be resent."""

    is_cluster = True

    def __init__(
        self,
        connect: Callable[..., Any],
        key_slot: Callable[[bytes], int],
        timeout: float,
        nodes: list[Address],
        *,
        remap: Callable[[Address], Address] | None = None,
        entrance: Pool | None = None,
    ) -> None:
        """`entrance` leads to the first node, if the project gave that address for a plain Redis."""
        self._connect, self._key_slot, self._timeout, self._remap = connect, key_slot, timeout, remap
        self._known_nodes = nodes
        self._pools = {nodes[0]: entrance} if entrance else {}
        self._entrance = nodes[0] if entrance else None
        self._ranges: list[tuple[int, int, Address]] = []

    def send(self, command: bytes, key: bytes) -> Any:
        deadline = 0.0
        while True:
            try:
                return self._follow_redirects(command, key)
            except TryAgain:
                deadline = deadline or monotonic() + self._timeout
                if monotonic() >= deadline:
                    raise
                sleep(MOVING_PAUSE)

    def masters(self) -> list[Pool]:
        return [self._pool(address) for address in {address for _, _, address in self._read_map()}]

    def one_key_each(self, keys: Iterable[bytes]) -> list[bytes]:
        """Picks one key for each master: the first of `keys` that the master serves."""
        master_count = len(self.masters())
        found: dict[Address, bytes] = {}
        for key in keys:
            found.setdefault(self._owner(key), key)
            if len(found) == master_count:
                break
        return list(found.values())

    def _follow_redirects(self, command: bytes, key: bytes) -> Any:
        address, asking = self._owner(key), False
        for _ in range(MAX_REDIRECTS):
            try:
                return self._pool(address).send(command, asking=asking)
            except Redirect as redirect:
                address, asking = self._reachable(*redirect.address, told_by=address), redirect.is_temporary
                if not asking:
                    self._ranges, self._entrance = [], None
            except TryAgain:  # the map is still right
                raise
            except StoreError:
                self._ranges = []
                raise
        raise StoreError("The cluster keeps redirecting.")

    def _owner(self, key: bytes) -> Address:
        slot = self._key_slot(key)
        for low, high, address in self._ranges or self._read_map():
            if low <= slot <= high:
                return address
        self._ranges = []
        raise StoreError(f"No node serves slot {slot}.")

    def _read_map(self) -> list[tuple[int, int, Address]]:
        asked, *others = self._known_nodes
        self._known_nodes = [*others, asked]  # if this node fails, the next call asks another
        try:
            slots = self._pool(asked).send(pack_command(b"CLUSTER", b"SLOTS"))
        except StoreError:
            if self._entrance is None:
                raise
            # A proxy, or a user who may not ask, needs no map until a command is redirected.
            slots = [(0, LAST_SLOT, (b"", self._entrance[1]))]
        with as_outage("read the cluster's map"):
            ranges = [
                (int(low), int(high), self._reachable((host or b"").decode(), int(port), told_by=asked))
                for low, high, (host, port, *_), *_ in slots
            ]
        if self._entrance and len({address for _, _, address in ranges}) == 1:
            # Behind a tunnel or a mapped port, the address that a lone master announces leads nowhere.
            ranges = [(low, high, self._entrance) for low, high, _ in ranges]
        self._known_nodes = list(dict.fromkeys([asked, *[address for _, _, address in ranges], *others]))
        self._ranges = ranges
        return ranges

    def _reachable(self, host: str, port: int, told_by: Address) -> Address:
        """A node that is named without a host is on the host that named it."""
        host = host or told_by[0]
        if self._remap:
            with as_outage("remap a node's address"):
                host, port = self._remap((host, port))
        return host, port

    def _pool(self, address: Address) -> Pool:
        if address not in self._pools:
            self._pools[address] = Pool(partial(self._connect, host=address[0], port=address[1]))
        return self._pools[address]
