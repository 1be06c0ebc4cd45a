"""IP addresses as text, and as the ids of anonymous subjects."""

import re
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address, ip_network

Address = IPv4Address | IPv6Address

UNKNOWN_CLIENT = "ip:unknown"
_WITH_PORT = re.compile(r"\[(.+)\](?::\d+)?|([^:]+):\d+")
_NAT64 = IPv6Network("64:ff9b::/96")
_LOCAL_NAT64 = IPv6Network("64:ff9b:1::/48")  # each network chooses where in it the IPv4 address goes
# Python's is_private would leave out the range of carrier-grade NAT, which several hosts' routers use.
_INTERNAL = [
    ip_network(text)
    for text in (
        *("10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16"),
        *("::1/128", "fc00::/7", "fe80::/10"),
    )
]


def parse_address(text: str) -> Address | None:
    """Accepts a port, brackets and an IPv6 zone, as proxies write them."""
    text = text.strip()[:80]
    if found := _WITH_PORT.fullmatch(text):
        text = found[1] or found[2]
    try:
        address = ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return _ipv4_inside(address) or address if isinstance(address, IPv6Address) else address


def _ipv4_inside(address: IPv6Address) -> IPv4Address | None:
    """IPv4 clients that reach us through a translator all have its prefix, and must not be one client."""
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.teredo[1] if address.teredo else address.ipv4_mapped


def is_internal(address: Address | None) -> bool:
    """Whether a peer cannot have come straight from the internet. None is a unix socket."""
    return address is None or any(address in network for network in _INTERNAL)


def client_id(address: Address | None, ipv6_prefix: int) -> str:
    """The subject id of an address. One customer holds a whole IPv6 prefix, so that is one id."""
    if isinstance(address, IPv6Address) and ipv6_prefix < 128 and address not in _LOCAL_NAT64:
        return f"ip:{IPv6Network((address, ipv6_prefix), strict=False)}"
    return f"ip:{address}" if address else UNKNOWN_CLIENT


def address_in(client: str) -> Address | None:
    """The reverse of client_id(). It also takes a bare address, and of a prefix it gives the first one."""
    return parse_address(client.strip().removeprefix("ip:").partition("/")[0])
