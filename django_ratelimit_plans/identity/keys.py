"""Key expressions such as `user+header:X-Team`: what a limit counts by."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from django.core.exceptions import BadRequest, SuspiciousOperation
from django.db.models import Model
from django.http import RawPostDataException
from django.http.multipartparser import MultiPartParserError

from ..core.errors import RuleError, gettext_noop
from ..core.text import digest, fold
from .address import meta_name
from .caller import Caller
from .subject import Subject

Reader = Callable[[Caller, str], object]


@dataclass(frozen=True, slots=True)
class Key:
    text: str
    parts: tuple[tuple[Reader, str], ...]
    needs_identity: bool
    shared: bool  # the same for every client

    def tag(self, caller: Caller) -> str:
        """The hashed value, which is all that Redis and the log see of it."""
        if self.text == "subject":
            return subject_tag(caller.subject.id)
        if self.text == "ip":
            return subject_tag(caller.client)
        return digest(*[read(caller, argument) or caller.client for read, argument in self.parts])

    def belongs_to(self, subject: Subject) -> bool:
        """Whether this key's value, for that subject's requests, is the subject itself."""
        if self.text == "subject":
            return True
        if subject.anonymous:
            return self.text in ("ip", "user")
        return self.text == "user" and subject.id.startswith("user:")


@lru_cache(maxsize=4096)
def subject_tag(subject_id: str) -> str:
    return digest(subject_id)


def parse_key(text: str) -> Key:
    parts = {}
    for part in text.split("+"):
        kind, colon, argument = (piece.strip() for piece in part.partition(":"))
        kind = "user" if kind.lower() == "user_or_ip" else kind.lower()
        read = (_WITH_ARGUMENT if colon else _PLAIN).get(kind)
        if not read or (colon and not re.fullmatch(r"[\w.\[\]-]+", argument)):
            message = gettext_noop(
                "“%(text)s” is not a key. Use subject, user, ip, api_key, global, view, method, header:X, "
                "get:X, post:X or url:X, or several joined with +."
            )
            raise RuleError(message, "per", text=part.strip())
        argument = argument.lower() if kind == "header" else argument
        parts[kind + colon + argument] = (read, argument)
    return Key(
        "+".join(parts),
        tuple(parts[name] for name in sorted(parts)),
        needs_identity=bool(parts.keys() & {"subject", "user", "api_key"}),
        shared=parts.keys() <= {"global", "view", "method"},
    )


def computed_key(name: str, compute: Callable[[Any], object]) -> Key:
    """A key from a function in the project's code."""
    return Key(name, ((lambda caller, _: _typed(compute(caller.request)), ""),), True, False)


def _typed(value: object) -> str | None:
    # The prefix keeps a typed "ip:192.0.2.1" off that address's counter.
    return None if value is None or value == "" else f"={value}"


def _user(caller: Caller, _: str) -> str | None:
    user = caller.user
    return None if user is None else f"user:{user.pk}"


def _api_key(caller: Caller, _: str) -> str | None:
    if caller.subject and (
        verified := getattr(caller.request, "ratelimit_api_key", None)
    ):  # the resolver sets it
        return f"key:{verified}"
    credential = getattr(caller.request, "auth", None)
    if isinstance(credential, Model):
        return f"key:{credential._meta.label}:{credential.pk}"
    # Anyone can mint new JWTs for themselves, so those count by user.
    return _user(caller, "") if credential is not None else None


def _view(caller: Caller, _: str) -> str:
    match = caller.request.resolver_match
    return f"view:{match.view_name if match else ''}"


def _method(caller: Caller, _: str) -> str:
    return "GET" if caller.request.method == "HEAD" else str(caller.request.method)


def _header(caller: Caller, name: str) -> str | None:
    return _typed(caller.request.META.get(meta_name(name), "").strip())


def _query(caller: Caller, name: str) -> str | None:
    try:
        return _typed(caller.request.GET.get(name, "").strip())
    except SuspiciousOperation:
        return None


def _url(caller: Caller, name: str) -> str | None:
    match = caller.request.resolver_match
    return _typed(match.kwargs.get(name)) if match else None


def _posted(caller: Caller, name: str) -> str | None:
    value = _field(caller.request, name)
    return _typed(fold(str(value))) if isinstance(value, str | int | float) else None


def _field(request: Any, name: str) -> object:
    """None for a body that cannot be read, which the view will complain of in its own way."""
    plain = getattr(request, "_request", request)
    try:
        if plain.content_type == "multipart/form-data":
            return request.POST.get(name)
        body = plain.body  # read first, so that the view can read it again
        if plain.content_type == "application/x-www-form-urlencoded" and name in request.POST:
            return request.POST[name]
        # Views read JSON whatever the Content-Type says, and DRF decodes it by the charset given there.
        fields = json.loads(body.decode(plain.encoding) if plain.encoding else body)
    except RawPostDataException:  # DRF has parsed it already
        fields = getattr(request, "data", None)
    except (
        ValueError,
        LookupError,
        RecursionError,
        BadRequest,
        SuspiciousOperation,
        MultiPartParserError,
        OSError,
    ):
        return None
    return fields.get(name) if isinstance(fields, Mapping) else None


_PLAIN: dict[str, Reader] = {
    "subject": lambda caller, _: caller.subject.id,
    "user": _user,
    "ip": lambda caller, _: caller.client,
    "api_key": _api_key,
    "global": lambda caller, _: "global",
    "view": _view,
    "method": _method,
}
_WITH_ARGUMENT: dict[str, Reader] = {"header": _header, "get": _query, "post": _posted, "url": _url}
