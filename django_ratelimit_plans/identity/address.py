"""The client's address, behind proxies."""

import logging
import re
from collections.abc import Mapping
from functools import cache, lru_cache
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import Any

from ..conf import Conf, Proxies, conf

logger = logging.getLogger("django_ratelimit_plans")

Address = IPv4Address | IPv6Address
MOST_HOPS = 32
_WITH_PORT = re.compile(r"\[(.+)\](?::\d+)?|([^:]+):\d+")


def client_address(meta: Mapping[str, Any]) -> Address | None:
    """None when the peer has no address, as on a unix socket, and no trusted proxy names one."""
    return client_of(meta)[0]


def client_of(meta: Mapping[str, Any]) -> tuple[Address | None, str]:
    """The address, and its subject id."""
    settings = conf()
    peer, forwarded = meta.get("REMOTE_ADDR") or "", meta.get(meta_name(settings.client_ip_header)) or ""
    find = _client if len(forwarded) < 200 else _client.__wrapped__  # a long header is not worth keeping
    return find(peer, forwarded, settings)


@lru_cache(maxsize=4096)
def _client(peer: str, forwarded: str, settings: Conf) -> tuple[Address | None, str]:
    address = _behind_proxies(parse_address(peer), forwarded, settings) if forwarded else parse_address(peer)
    return address, client_id(address)


def _behind_proxies(address: Address | None, forwarded: str, settings: Conf) -> Address | None:
    proxies = settings.trusted_proxies
    for passed, hop in enumerate(reversed(forwarded.rsplit(",", MOST_HOPS))):
        if not _trusted(address, passed, proxies):
            if not passed and (proxies == Proxies() or address is None or address.is_private):
                _warn_of_proxy()
            break
        nearer, address = address, parse_address(hop)
        if address is None:
            return nearer
    return address


def parse_address(text: str) -> Address | None:
    text = text.strip()[:80]
    if found := _WITH_PORT.fullmatch(text):
        text = found[1] or found[2]
    try:
        address = ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def address_in(client: str) -> Address | None:
    """The reverse of client_id(), which also takes a bare address. Of a prefix, it gives the first one."""
    return parse_address(client.strip().removeprefix("ip:").partition("/")[0])


def client_id(address: Address | None) -> str:
    """The subject id of an address. One customer holds a whole IPv6 prefix."""
    if isinstance(address, IPv6Address) and (prefix := conf().ipv6_prefix) < 128:
        return f"ip:{IPv6Network((address, prefix), strict=False)}"
    return f"ip:{address or 'unknown'}"


@cache
def meta_name(header: str) -> str:
    name = header.upper().replace("-", "_")
    return name if name in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{name}"


def _trusted(address: Address | None, passed: int, proxies: Proxies) -> bool:
    if proxies.count:
        return passed < proxies.count
    return proxies.unix if address is None else any(address in network for network in proxies.networks)


@cache
def _warn_of_proxy() -> None:
    logger.warning(
        "Ignoring %s from a peer that is not trusted. If that peer is your proxy, all its clients share one "
        "counter: put its address, or the number of proxies, in RATELIMIT_PLANS['TRUSTED_PROXIES'].",
        conf().client_ip_header,
    )
