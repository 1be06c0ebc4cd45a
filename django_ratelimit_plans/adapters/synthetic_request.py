"""A stand-in for a customer's request, for the functions, commands and pages that have only their name."""

import logging
from contextlib import suppress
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
from ..core.subjects import Subject, split_user_id
from ..identity.caller import NamedCaller
from ..identity.subjects import find_user, in_tenant, user_subject
from ..identity.tenants import reading_users_of
from ..models import Violation
from ..models.base import primary

logger = logging.getLogger("django_ratelimit_plans")


def named_caller(
    named: Subject, user: Any = None, method: str = "GET", url: str | None = None
) -> NamedCaller:
    """The customer as a request of theirs would identify them. `user` is their user, if it is at hand."""
    if url is None and not conf().subject:  # nothing would look at a request
        return NamedCaller(named, user=user)
    user = user or find_user(named.id)
    request = _synthetic_request(method, url or "/", named, user)
    return NamedCaller(named, _subject_of(named, request), user, request)


def as_last_logged(named: Subject) -> Subject:
    """The subject with the label and the plan that the resolver gave it when it was last refused."""
    refusals = primary(Violation).filter(subject=named.id).exclude(limit_name__contains=":")  # not logins
    label, plan = refusals.order_by("-pk").values_list("label", "resolver_plan").first() or ("", "")
    return Subject(named.id, plan if plan and conf().subject else None, named.label or label)


def _subject_of(named: Subject, request: Any) -> Subject:
    """Asks the resolver about a user. Anyone else gets the plan that their last violation recorded."""
    resolver = conf().subject
    if not resolver or named.plan:
        return named
    if request.user:
        try:
            with reading_users_of(split_user_id(named.id)[1]):
                found = resolver(request)
                found = in_tenant(found) if isinstance(found, Subject) else None
        except Exception:  # it may need something that only a real request has
            logger.info("The SUBJECT resolver failed on a synthetic request.", exc_info=True)
        else:
            return found or user_subject(request.user)
    return as_last_logged(named)


def _synthetic_request(method: str, url: str, named: Subject, user: Any) -> Any:
    parts = urlsplit(url.strip())
    path = "/" + unquote(parts.path).removeprefix("/")
    address = str(address_in(named.id) or "") if named.anonymous else ""
    environ = {"REQUEST_METHOD": method, "QUERY_STRING": iri_to_uri(parts.query), "REMOTE_ADDR": address}
    request: Any = WSGIRequest({**environ, "wsgi.input": BytesIO()})
    request.path = request.path_info = path
    request.user, request.auth, request.urlconf = user, None, get_urlconf()
    if getattr(settings, "ROOT_URLCONF", None):  # a project that only runs tasks may have none
        language = translation.get_language_from_path(path) or settings.LANGUAGE_CODE
        with suppress(Resolver404), translation.override(language):
            request.resolver_match = resolve(path)
    return request
