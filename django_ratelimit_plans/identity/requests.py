"""Reading a request that may be Django's or DRF's."""

import json
from collections.abc import Mapping
from typing import Any

from django.core.exceptions import BadRequest, SuspiciousOperation
from django.http import RawPostDataException
from django.http.multipartparser import MultiPartParserError

_UNREADABLE_BODY = (
    ValueError,
    LookupError,
    RecursionError,
    BadRequest,
    SuspiciousOperation,
    MultiPartParserError,
    OSError,
)


def django_request(request: Any) -> Any:
    """The request itself, or the one that DRF's wraps. Views and resolvers hand us either."""
    return request.__dict__.get("_request", request)


def sends_credentials(request: Any) -> bool:
    """Until a view has checked them, the sender of such a request is unknown."""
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
