"""The rows of the access rules that cover a customer."""

from ipaddress import ip_network
from typing import Any

from django.db.models import Q

from ..core.addresses import address_in, is_inside
from ..db.unreadable import split_readable
from ..identity.caller import NamedCaller
from ..models import AccessRule
from ..models.base import primary
from ..models.rules.subjects import is_out_of_range, live


def access_rules_on(customer: NamedCaller) -> list[AccessRule]:
    wanted = naming(customer.named.id) | covering(customer.named.id) | Q(subject=customer.subject.id)
    if address := customer.client.address:
        wanted |= Q(subject=customer.client.id) | covering(f"ip:{address}")
    return with_readable_expiry(live(primary(AccessRule)).filter(wanted))


def with_readable_expiry(rows: Any) -> list[AccessRule]:
    """Leaves out the rules whose expiry raw SQL has spoilt, since they are not enforced."""
    found, _ = split_readable(rows)
    return [row for row in found if not is_out_of_range(row.expires_at)]


def naming(subject_id: str) -> Q:
    """The rules that name just this subject. An address, or a part of an IPv6 one, may be a network."""
    if not subject_id.startswith("ip:") or not address_in(subject_id):
        return Q(subject=subject_id)
    own = ip_network(subject_id.removeprefix("ip:"))
    inside = [str(own)]
    if own.num_addresses > 1:
        listed = primary(AccessRule).filter(network__contains=":").values_list("network", flat=True)
        inside += [each for each in listed if is_inside(each, own)]
    return Q(subject=subject_id) | Q(network__in=inside)


def covering(subject_id: str) -> Q:
    """The rules that name the subject, or a network that it is in."""
    if not subject_id.startswith("ip:") or not address_in(subject_id):
        return Q(subject=subject_id)
    network = ip_network(subject_id.removeprefix("ip:"))
    wider = [str(network.supernet(bits)) for bits in range(network.prefixlen + 1)]
    return Q(subject=subject_id) | Q(network__in=wider)
