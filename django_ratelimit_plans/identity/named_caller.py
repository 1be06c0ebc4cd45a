"""Making a NamedCaller, for the functions, commands and pages that have a customer's id but no request.

The project's SUBJECT resolver expects a request, so it is given a synthetic one. Where that is not enough,
the customer's KnownSubject row says what the resolver answered for their last real request.

For a customer who has sent no request, charge() and reserve() raise ValueError if their overage or credits
could depend on a plan that the resolver supplies. Until the resolver has named a plan for anybody, it is
taken to supply none. They also raise it for such a key or user who may belong to an organisation.
"""

from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from typing import Any
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.core.handlers.wsgi import WSGIRequest
from django.urls import Resolver404, get_urlconf, resolve
from django.utils import translation
from django.utils.encoding import iri_to_uri

from ..conf import conf
from ..core.addresses import address_in
from ..core.errors import logger
from ..core.rates import DAY
from ..core.subjects import MEMBER_DAYS, Subject, is_user_id, split_user_id
from ..models import KnownSubject
from ..models.base import primary
from .caller import NamedCaller
from .requests import client_of, reading_users_of
from .users import find_user, in_tenant, user_subject


def named_caller(
    named: Subject, user: Any = None, method: str = "GET", url: str | None = None, address: str = ""
) -> NamedCaller:
    """The customer as a request of theirs would identify them. `user` is their user, if it is at hand."""
    if url is None and not conf().subject:  # nothing would look at a request
        return NamedCaller(named, user=user)
    user = user or find_user(named.id)
    request = _synthetic_request(method, url or "/", named.id if named.anonymous else address, user)
    caller = NamedCaller(named, None, user, request)
    if address and not named.anonymous:
        caller.client = client_of(request.META)
    if conf().subject and not named.plan and not named.anonymous:
        _find_subject(caller)
    return caller


def with_known_label(named: Subject) -> Subject:
    known = None if named.label or named.anonymous else primary(KnownSubject).filter(subject=named.id).first()
    return replace(named, label=known.label) if known else named


def remembered(row: KnownSubject) -> Subject:
    """The subject as its latest request showed it."""
    return Subject(
        row.subject, row.resolver_plan if conf().subject and row.resolver_plan else None, row.label
    )


def check_is_no_member(customer: NamedCaller, advice: str) -> None:
    """Raises ValueError for a mere member, on whom a plan, credits or a cap would have no effect."""
    if customer.is_only_a_member:
        raise ValueError(f"{customer.named.id} spends the allowance of {customer.subject.id}. {advice}")


def check_exists(customer: NamedCaller) -> None:
    if is_user_id(customer.named.id) and not (customer.user or find_user(customer.named.id)):
        raise ValueError(f"There is no {customer.named.id}.")


def _find_subject(caller: NamedCaller) -> None:
    """Sets whose allowance the caller uses.

    The resolver's answer is trusted if it has read only `request.user`. If it has read more, such as a
    header, then its answer to the customer's last real request is used.
    """
    if caller.user and _ask_resolver(caller):
        return
    known = primary(KnownSubject).filter(subject=caller.named.id).exclude(seen_at=0).first()
    if known and known.counted_as:
        caller.subject, caller.as_of = Subject(known.counted_as), known.seen_at
        caller.has_own_allowance = known.own_at > known.seen_at - MEMBER_DAYS * DAY * 1000
        known = primary(KnownSubject).filter(subject=known.counted_as).first()
    if known:
        caller.subject, caller.as_of = remembered(known), known.seen_at
    caller.is_guess = not caller.as_of


def _ask_resolver(caller: NamedCaller) -> bool:
    """Sets the caller's subject from the resolver. Returns whether a real request would get the same."""
    resolver, request = conf().subject, caller.request
    assert resolver is not None
    used: set[str] = set()
    request.used = used
    try:
        with reading_users_of(split_user_id(caller.named.id)[1]):
            found = resolver(request)
            caller.subject = in_tenant(found) if isinstance(found, Subject) else user_subject(caller.user)
    except Exception:  # it may need something that only a real request has
        logger.info("The SUBJECT resolver failed on a synthetic request.", exc_info=True)
        return False
    return used <= {"user", "__class__"}


class _SyntheticRequest(WSGIRequest):
    """A request that notes which of its attributes are read, in the set `used`."""

    def __getattribute__(self, name: str) -> Any:
        super().__getattribute__("__dict__").get("used", set()).add(name)
        return super().__getattribute__(name)


def _synthetic_request(method: str, url: str, client: str, user: Any) -> Any:
    parts = urlsplit(url.strip())
    path = "/" + unquote(parts.path).removeprefix("/")
    address = str(address_in(client) or "")
    environ = {"REQUEST_METHOD": method, "QUERY_STRING": iri_to_uri(parts.query), "REMOTE_ADDR": address}
    request: Any = _SyntheticRequest({**environ, "wsgi.input": BytesIO()})
    request.path = request.path_info = path
    request.user, request.auth, request.urlconf = user, None, get_urlconf()
    if getattr(settings, "ROOT_URLCONF", None):  # a project that only runs tasks may have none
        language = translation.get_language_from_path(path) or settings.LANGUAGE_CODE
        with suppress(Resolver404), translation.override(language):
            request.resolver_match = resolve(path)
    return request
