"""The client's address, behind proxies."""

from collections.abc import Mapping
from functools import cache, lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from ..conf import Conf, Proxies, conf
from ..core.addresses import Address, address_in, client_id, is_internal, parse_address
from ..core.log import logger

_PROXY_HEADERS = ("X-Forwarded-For", "X-Real-IP", "Forwarded", "X-Forwarded-Proto", "X-Forwarded-Host")
MAX_HOPS = 32
MAX_CACHED_HEADER = 200  # a client chooses the header's length, so longer ones are not kept in memory


class Client(NamedTuple):
    address: Address | None  # None on a unix socket, unless a trusted proxy names the client
    id: str  # the address as a subject id


def client_at(text: str) -> Client:
    """From an address, or its subject id."""
    return Client(address := address_in(text), client_id(address, conf().ipv6_prefix))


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


def hops_of(meta: Mapping[str, Any]) -> list[Address | None]:
    """The peer, and then each address in the header, from the nearest to the furthest."""
    return _hops(meta.get("REMOTE_ADDR") or "", meta.get(meta_name(conf().client_ip_header)) or "")


def count_trusted(hops: list[Address | None], proxies: Proxies) -> int:
    """How many of the hops are trusted proxies. The one after them is the client."""
    return next(
        number
        for number, address in enumerate(hops)
        if number == len(hops) - 1 or not _is_trusted(address, number, proxies)
    )


def comes_through_untrusted_proxy(meta: Mapping[str, Any]) -> bool:
    """Whether the address that is taken for the client's seems to be that of a proxy which is not trusted."""
    hops = hops_of(meta)
    client, *further = hops[count_trusted(hops, conf().trusted_proxies) :]
    if further:
        return client not in further  # if it is there, the web server has already read the header
    return len(hops) == 1 and is_internal(client) and any(meta_name(name) in meta for name in _PROXY_HEADERS)


@lru_cache(maxsize=4096)
def _find_client(peer: str, forwarded: str, settings: Conf) -> Client:
    hops, proxies = _hops(peer, forwarded), settings.trusted_proxies
    trusted = count_trusted(hops, proxies)
    if len(hops) > 1 and not trusted and (not proxies.is_set or is_internal(hops[0])):
        _warn_of_proxy()
    return Client(hops[trusted], client_id(hops[trusted], settings.ipv6_prefix))


def _hops(peer: str, forwarded: str) -> list[Address | None]:
    entries = reversed(forwarded.rsplit(",", MAX_HOPS)) if forwarded else ()
    return [parse_address(peer), *takewhile(lambda hop: hop is not None, map(parse_address, entries))]


def _is_trusted(address: Address | None, number: int, proxies: Proxies) -> bool:
    if proxies.count:
        return number < proxies.count
    return proxies.unix if address is None else any(address in network for network in proxies.networks)


@cache
def _warn_of_proxy() -> None:
    logger.warning(
        "Ignoring %s from a peer that is not trusted. If that peer is your proxy, all its clients share one "
        "counter: put its address, or the number of proxies, in RATELIMIT_PLANS['TRUSTED_PROXIES'].",
        conf().client_ip_header,
    )
