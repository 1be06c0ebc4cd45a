"""IP addresses as text, and as the ids of anonymous subjects."""

import re
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

Address = IPv4Address | IPv6Address

UNKNOWN_CLIENT = "ip:unknown"
_WITH_PORT = re.compile(r"\[(.+)\](?::\d+)?|([^:]+):\d+")


def parse_address(text: str) -> Address | None:
    """Accepts a port, brackets and an IPv6 zone, as proxies write them."""
    text = text.strip()[:80]
    if found := _WITH_PORT.fullmatch(text):
        text = found[1] or found[2]
    try:
        address = ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def client_id(address: Address | None, ipv6_prefix: int) -> str:
    """The subject id of an address. One customer holds a whole IPv6 prefix, so that is one id."""
    if isinstance(address, IPv6Address) and ipv6_prefix < 128:
        return f"ip:{IPv6Network((address, ipv6_prefix), strict=False)}"
    return f"ip:{address}" if address else UNKNOWN_CLIENT


def address_in(client: str) -> Address | None:
    """The reverse of client_id(). It also takes a bare address, and of a prefix it gives the first one."""
    return parse_address(client.strip().removeprefix("ip:").partition("/")[0])
