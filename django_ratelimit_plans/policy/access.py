"""Allow and block rules."""

from collections.abc import Iterable
from ipaddress import ip_network

from ..identity.caller import Caller
from ..models import AccessRule
from ..models.times import to_milliseconds

Place = str | tuple[int, int, int]  # a subject id, or a network as its version, free bits and number


class Access:
    def __init__(self, rows: Iterable[AccessRule]) -> None:
        self._until: dict[tuple[str, Place], float] = {}
        self._sizes: set[tuple[int, int]] = set()
        self._needs_identity = False
        for row in rows:
            place: Place = row.subject
            if row.network:
                network = ip_network(row.network, strict=False)
                free = network.max_prefixlen - network.prefixlen
                place = (network.version, free, int(network.network_address) >> free)
                self._sizes.add((network.version, free))
            elif row.action == "block" and not row.subject.startswith("ip:"):
                self._needs_identity = True
            until = to_milliseconds(row.expires_at)
            self._until[row.action, place] = max(until, self._until.get((row.action, place), 0))
        self.blocks_anyone = any(action == "block" for action, _ in self._until)
        self.allows_anyone = any(action == "allow" for action, _ in self._until)

    def covers(self, action: str, caller: Caller, now: int) -> bool:
        places: list[Place] = [caller.client]
        if address := caller.address:
            places += [(v, free, int(address) >> free) for v, free in self._sizes if v == address.version]
        # Blocks are checked on every page, where looking at the user would load the session for nothing.
        if action == "allow" or self._needs_identity:
            places.append(caller.subject.id)
            if (user := caller.user) is not None:  # one member of an organisation
                places.append(f"user:{user.pk}")
        return any(self._until.get((action, place), 0) > now for place in places)
