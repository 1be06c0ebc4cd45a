"""Reading a request, which may be Django's or DRF's: its body, its tenant and its client's address.

With django-tenants, each schema may have a user 1 and a "sam" of its own. Those are different people, so
their ids include the schema.

Behind proxies, the client is the nearest address in the forwarding header that is not a trusted proxy.
Addresses further out are never believed, since the client may have written them.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from django.apps import apps
from django.conf import settings
from django.core.exceptions import BadRequest, SuspiciousOperation
from django.db import connections
from django.http import RawPostDataException
from django.http.multipartparser import MultiPartParserError
from django.urls import ResolverMatch

from ..conf import Conf, Proxies, conf
from ..core.addresses import Address, address_in, client_id, is_internal, parse_address
from ..core.errors import logger

_UNREADABLE_BODY = (
    ValueError,
    LookupError,
    RecursionError,
    BadRequest,
    SuspiciousOperation,
    MultiPartParserError,
    OSError,
)
_PROXY_HEADERS = ("X-Forwarded-For", "X-Real-IP", "Forwarded", "X-Forwarded-Proto", "X-Forwarded-Host")
MAX_HOPS = 32
MAX_CACHED_HEADER = 200  # a client chooses the header's length, so longer ones are not kept in memory


def match_of(request: Any) -> ResolverMatch | None:
    """What the request's URL resolved to. A test's stand-in, which may lack any attribute, counts as None."""
    match = getattr(request, "resolver_match", None)
    return match if isinstance(match, ResolverMatch) else None


def django_request(request: Any) -> Any:
    """The request itself, or the one that DRF's wraps. Views and resolvers hand us either."""
    return request.__dict__.get("_request", request)


def sends_credentials(request: Any) -> bool:
    """Whether the request has an Authorization header. Until a view has checked it, the sender is unknown."""
    return "HTTP_AUTHORIZATION" in request.META


def as_method(method: str) -> str:
    """HEAD counts as GET, since it runs the same view."""
    return "GET" if method == "HEAD" else method


def posted_field(request: Any, name: str) -> object:
    """A form or JSON field. None if the body cannot be read: the view will object in its own way."""
    plain = django_request(request)
    try:
        if plain.content_type == "multipart/form-data":
            return request.POST.get(name)
        body = plain.body  # reading this before POST keeps it, so that the view can read it again
        if plain.content_type == "application/x-www-form-urlencoded" and name in request.POST:
            return request.POST[name]
        # Views read JSON whatever the Content-Type says, and DRF decodes it by the charset given there.
        fields = json.loads(body.decode(plain.encoding) if plain.encoding else body)
    except RawPostDataException:  # DRF has parsed the body already
        fields = getattr(request, "data", None)
    except _UNREADABLE_BODY:
        return None
    return fields.get(name) if isinstance(fields, Mapping) else None


def users_schema(request: Any = None) -> str:
    """The schema that users come from just now. It is empty for the public one, and without tenants."""
    if not has_users_per_tenant():
        return ""
    from django_tenants import utils  # it is optional

    # A view may switch to another schema, but its caller stays the same.
    names = (
        getattr(getattr(request, "tenant", None), "schema_name", ""),
        getattr(connections[utils.get_tenant_database_alias()], "schema_name", ""),
    )
    return next((name for name in names if name and name != utils.get_public_schema_name()), "")


@contextmanager
def reading_users_of(schema: str) -> Iterator[bool]:
    """Yields whether that schema's users can be read. A tenant sees its own; the public schema sees all."""
    current = users_schema()
    if schema == current or current or not has_users_per_tenant():
        yield schema == current
        return
    from django_tenants import utils

    exists = utils.schema_exists(schema)  # if it does not, PostgreSQL would answer from the public one
    with utils.schema_context(schema):
        yield exists


def is_in_tenant_schemas(app_label: str) -> bool:
    if not apps.is_installed("django_tenants"):
        return False
    from django_tenants import utils
    from django_tenants.routers import TenantSyncRouter

    if utils.has_multi_type_tenants():
        types = utils.get_tenant_types()
        listed = [
            app for name in types if name != utils.get_public_schema_name() for app in types[name]["APPS"]
        ]
    else:
        listed = settings.TENANT_APPS  # type: ignore[misc]
    return bool(TenantSyncRouter().app_in_list(app_label, listed))


@cache
def has_users_per_tenant() -> bool:
    return is_in_tenant_schemas(settings.AUTH_USER_MODEL.partition(".")[0])


class Client(NamedTuple):
    address: Address | None  # None on a unix socket, unless a trusted proxy names the client
    id: str  # the address as a subject id


def client_at(text: str) -> Client:
    """The client that has this address, which may also be given as a subject id such as `ip:192.0.2.1`."""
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
