"""IP addresses as text, and as the ids of anonymous subjects.

block() takes an address as a log has it, with a port, brackets or `::ffff:` in front. It refuses a
wildcard, a range, a list, a URL, a host name or part of an address. It also refuses an unknown id that
looks like a host and port, such as `acme.com:42`, unless that is passed as a Subject.
"""

import re
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from .errors import RuleError, gettext_noop
from .text import check_visible, fold, printable

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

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
# An id may be made of hex digits too, as feed:12:3 is, so only the beginnings that addresses have count.
_LIKE_AN_ADDRESS = re.compile(
    r"ip(v[46])? *:|[\da-f]*:[\da-f:.]*[:.]\*|(\w+://|[\w -]+(: +|=))?\W{0,3}"
    r"(\d+\.[\d*]|::|([23][\da-f]{3}|f[cd][\da-f]{2}|fe80|64):(\d*[:*]|\d*[a-f][\da-f]{0,3}\b))"
)
_MISTAKES = {
    r"://": gettext_noop("“%(text)s” is a URL. Give only the address, such as 203.0.113.7."),
    r"^[\w -]+(: +|=)": gettext_noop("“%(text)s” has a label in front. Give only the address."),
    r"\*": gettext_noop(
        "“%(text)s” has a wildcard. Write a network, such as 203.0.113.0/24 or 2001:db8:5::/48."
    ),
    r"^[^%]*-": gettext_noop("“%(text)s” is a range. Write a network, such as 203.0.113.0/24."),
    r"[,; ]": gettext_noop(
        "“%(text)s” is a list, or has a space in it. Give one address or network at a time."
    ),
    r"(^|\.)0\d+\.|\.0\d": gettext_noop("“%(text)s” has a leading zero, which may mean octal. Leave it out."),
    r"^(\d+(\.\d+){1,2}\.?|[\da-f]{1,4}(:[\da-f]{1,4}){1,6}:?)(/|$)": gettext_noop(
        "“%(text)s” is only part of an address. Write a network, such as 203.0.113.0/24 or 2001:db8:5::/48."
    ),
}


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


def resembles_address(text: str) -> bool:
    """Whether a person meant an address or a network by it, even if it is not a valid one."""
    visible = fold("".join(filter(str.isprintable, text[:200])))
    return text.strip() != UNKNOWN_CLIENT and bool(address_in(visible) or _LIKE_AN_ADDRESS.match(visible))


def parse_network(text: str) -> Network:
    """Reads an address or a network that a person gave, in the form that clients' addresses have."""
    check_visible(text := text.strip())
    shown, text = printable(text, 120), text.lower().removeprefix("ip:").strip()
    if odd := next((each for each in text if not each.isascii()), ""):
        message = gettext_noop("“%(text)s” has the character %(code)s, which is not ASCII. Type it again.")
        raise RuleError(message, text=shown, code=f"U+{ord(odd):04X}")
    for pattern, message in _MISTAKES.items():
        if re.search(pattern, text):
            raise RuleError(message, text=shown)
    host, slash, length = text.partition("/")
    if (address := parse_address(host)) is None:
        message = gettext_noop("“%(text)s” is not an address or a network like 203.0.113.0/24.")
        raise RuleError(message, text=shown)
    if not slash:
        return ip_network(address)
    least, most = 0, address.max_prefixlen
    if address.version == 4 and host.count(":") > 1:  # it is written as IPv6, and so is its length
        # A Teredo address has the client's bits inverted, behind a server and a port that vary.
        least, most = 128 if host.lstrip("[").startswith("2001:") else 96, 128
        length = str(int(length) - 96) if re.fullmatch(r"\d{1,3}", length) and int(length) >= least else ""
    try:
        return ip_network(f"{address}/{length}", strict=False)
    except ValueError:
        message = gettext_noop("“%(text)s” is not a network: the length goes from %(least)s to %(most)s.")
        raise RuleError(message, text=shown, least=least, most=most) from None


def is_inside(text: str, network: Network) -> bool:
    """Whether all of a stored network, or of an anonymous subject, is in that network."""
    try:
        inner = parse_network(text)
    except RuleError:
        return False
    return inner.network_address in network and inner.prefixlen >= network.prefixlen
