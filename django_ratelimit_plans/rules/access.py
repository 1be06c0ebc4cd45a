"""Allow and block rules: matching a caller against them in memory, and finding a customer's rows."""

from collections.abc import Iterable
from ipaddress import ip_network
from typing import NamedTuple

from django.db.models import Q

from ..core.addresses import address_in, is_inside
from ..db.times import to_milliseconds
from ..identity.caller import Caller, NamedCaller
from ..models import AccessRule
from ..models.base import primary
from ..models.customers import live


class Network(NamedTuple):
    """A network in a form that an address can be looked up by: `int(address) >> host_bits == prefix`."""

    version: int
    host_bits: int
    prefix: int


class AccessList:
    """The subjects and networks that the rules of one action name, each with the time at which it expires."""

    def __init__(self, rows: Iterable[AccessRule]) -> None:
        self.until: dict[str | Network, float] = {}
        for row in rows:
            target = _network(row.network) if row.network else row.subject
            self.until[target] = max(to_milliseconds(row.expires_at), self.until.get(target, 0))
        self.names_addresses = any(not isinstance(each, str) or each.startswith("ip:") for each in self.until)
        self._sizes = {(each.version, each.host_bits) for each in self.until if isinstance(each, Network)}
        self._names_subjects = any(
            isinstance(each, str) and not each.startswith("ip:") for each in self.until
        )

    def covers(self, caller: Caller, now: int, by_subject: bool = True) -> bool:
        return self.covers_until(caller, by_subject) > now

    def covers_until(self, caller: Caller, by_subject: bool = True) -> float:
        """Returns when the last of the rules that name the caller expires, or 0 if none names them."""
        address, client_id = caller.client
        candidates: list[str | Network | None] = [client_id]
        if address:
            candidates += [
                Network(version, bits, int(address) >> bits)
                for version, bits in self._sizes
                if version == address.version
            ]
        # Blocks are checked on every page, so the session is loaded only if some rule could name its user.
        if by_subject and self._names_subjects:
            candidates += [caller.subject.id, caller.user_id]
        return max(self.until.get(each or "", 0) for each in candidates)


def _network(text: str) -> Network:
    network = ip_network(text, strict=False)
    host_bits = network.max_prefixlen - network.prefixlen
    return Network(network.version, host_bits, int(network.network_address) >> host_bits)


def access_rules_on(customer: NamedCaller) -> list[AccessRule]:
    """Returns the unexpired rules that name the customer, their organisation or their address."""
    wanted = naming(customer.named.id) | covering(customer.named.id) | Q(subject=customer.subject.id)
    if address := customer.client.address:
        wanted |= Q(subject=customer.client.id) | covering(f"ip:{address}")
    return list(live(primary(AccessRule)).filter(wanted))


def naming(subject_id: str) -> Q:
    """Returns a filter for the rules that name this subject and nobody else.

    An address may be stored as a network, and the /64 of an IPv6 subject may have smaller networks inside it.
    """
    if not subject_id.startswith("ip:") or not address_in(subject_id):
        return Q(subject=subject_id)
    own = ip_network(subject_id.removeprefix("ip:"))
    inside = [str(own)]
    if own.num_addresses > 1:
        listed = primary(AccessRule).filter(network__contains=":").values_list("network", flat=True)
        inside += [each for each in listed if is_inside(each, own)]
    return Q(subject=subject_id) | Q(network__in=inside)


def covering(subject_id: str) -> Q:
    """Returns a filter for the rules that name the subject, or a network that contains it."""
    if not subject_id.startswith("ip:") or not address_in(subject_id):
        return Q(subject=subject_id)
    network = ip_network(subject_id.removeprefix("ip:"))
    wider = [str(network.supernet(bits)) for bits in range(network.prefixlen + 1)]
    return Q(subject=subject_id) | Q(network__in=wider)
