"""The rows of the access rules that cover a customer."""

from ipaddress import ip_network

from django.db.models import Q

from ..core.addresses import address_in
from ..identity.caller import NamedCaller
from ..models import AccessRule
from ..models.base import primary
from ..models.rules.subjects import live


def access_rules_on(customer: NamedCaller) -> list[AccessRule]:
    wanted = covering(customer.named.id) | covering(customer.client.id) | Q(subject=customer.subject.id)
    return list(live(primary(AccessRule)).filter(wanted))


def naming(subject_id: str) -> Q:
    """The rules that name just this subject. The admin also takes an address as a network of one."""
    if subject_id.startswith("ip:") and address_in(subject_id):
        return Q(subject=subject_id) | Q(network=str(ip_network(subject_id.removeprefix("ip:"))))
    return Q(subject=subject_id)


def covering(subject_id: str) -> Q:
    """The rules that name the subject, or a network that it is in."""
    if not subject_id.startswith("ip:") or not address_in(subject_id):
        return Q(subject=subject_id)
    network = ip_network(subject_id.removeprefix("ip:"))
    wider = [str(network.supernet(bits)) for bits in range(network.prefixlen + 1)]
    return Q(subject=subject_id) | Q(network__in=wider)
