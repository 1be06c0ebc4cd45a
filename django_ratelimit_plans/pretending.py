"""Standing in for a customer's request, for the admin and the commands, which have none."""

import logging
from contextlib import suppress
from io import BytesIO
from typing import Any
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.core.handlers.wsgi import WSGIRequest
from django.urls import Resolver404, resolve
from django.utils import translation
from django.utils.encoding import iri_to_uri

from .conf import conf
from .identity.address import address_in
from .identity.subject import Subject, user_subject, users_by_subject
from .models import Violation
from .models.base import primary

logger = logging.getLogger("django_ratelimit_plans")


def pretend_request(method: str, url: str, subject: Subject) -> Any:
    parts = urlsplit(url.strip())
    path = "/" + unquote(parts.path).removeprefix("/")
    address = str(address_in(subject.id) or "") if subject.anonymous else ""
    environ = {"REQUEST_METHOD": method, "QUERY_STRING": iri_to_uri(parts.query), "REMOTE_ADDR": address}
    request: Any = WSGIRequest({**environ, "wsgi.input": BytesIO()})
    request.path = request.path_info = path
    request.user, request.auth = users_by_subject([subject.id]).get(subject.id), None
    language = translation.get_language_from_path(path) or settings.LANGUAGE_CODE
    with suppress(Resolver404), translation.override(language):
        request.resolver_match = resolve(path)
    return request


def payer_of(subject: Subject, request: Any) -> Subject:
    """Whose allowance the subject's requests use, with the plan and label that the resolver gives.

    The resolver can be asked about a user. Of anyone else, the log has what it last said.
    """
    resolver, user = conf().subject, request.user
    if resolver and user:
        try:
            if isinstance(found := resolver(request), Subject):
                return found
        except Exception:  # it may need something that only a real request has
            logger.info("The SUBJECT resolver failed on a pretend request.", exc_info=True)
        else:
            return user_subject(user)
    refused = primary(Violation).filter(subject=subject.id).exclude(limit_name__contains=":")  # not logins
    label, plan = refused.order_by("-pk").values_list("label", "resolver_plan").first() or ("", "")
    return Subject(
        subject.id, plan if resolver and plan else None, user_subject(user).label if user else label
    )
