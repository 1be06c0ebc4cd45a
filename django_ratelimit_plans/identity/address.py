"""The client's address, behind proxies."""

import logging
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

from ..conf import Conf, Proxies, conf
from ..core.addresses import Address, client_id, parse_address

logger = logging.getLogger("django_ratelimit_plans")

MAX_HOPS = 32
MAX_CACHED_HEADER = 200  # a client chooses the header's length, so longer ones are not kept in memory


class Client(NamedTuple):
    address: Address | None  # None on a unix socket, unless a trusted proxy names the client
    id: str  # the address as a subject id


def client_of(meta: Mapping[str, Any]) -> Client:
    settings = conf()
    peer, forwarded = meta.get("REMOTE_ADDR") or "", meta.get(meta_name(settings.client_ip_header)) or ""
    find = _find_client if len(forwarded) < MAX_CACHED_HEADER else _find_client.__wrapped__
    return find(peer, forwarded, settings)


@cache
def meta_name(header: str) -> str:
    """The key of a header in request.META."""
    name = header.upper().replace("-", "_")
    return name if name in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{name}"


@lru_cache(maxsize=4096)
def _find_client(peer: str, forwarded: str, settings: Conf) -> Client:
    address = parse_address(peer)
    if forwarded:
        address = _behind_proxies(address, forwarded, settings.trusted_proxies)
    return Client(address, client_id(address, settings.ipv6_prefix))


def _behind_proxies(address: Address | None, forwarded: str, proxies: Proxies) -> Address | None:
    """Steps leftwards through the header for as long as the hop that wrote the entry is trusted."""
    for hops, entry in enumerate(reversed(forwarded.rsplit(",", MAX_HOPS))):
        if not _is_trusted(address, hops, proxies):
            looks_like_a_proxy = proxies == Proxies() or address is None or address.is_private
            if hops == 0 and looks_like_a_proxy:
                _warn_of_proxy()
            break
        further = parse_address(entry)
        if further is None:
            break
        address = further
    return address


def _is_trusted(address: Address | None, hops: int, proxies: Proxies) -> bool:
    if proxies.count:
        return hops < proxies.count
    return proxies.unix if address is None else any(address in network for network in proxies.networks)


@cache
def _warn_of_proxy() -> None:
    logger.warning(
        "Ignoring %s from a peer that is not trusted. If that peer is your proxy, all its clients share one "
        "counter: put its address, or the number of proxies, in RATELIMIT_PLANS['TRUSTED_PROXIES'].",
        conf().client_ip_header,
    )
