"""Reading the value of a limit's key from a request. core/keys.py has the syntax of keys."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any

from django.core.exceptions import SuspiciousOperation
from django.db.models import Model

from ..core.keys import KINDS, parse_key_parts
from ..core.text import digest, fold
from .caller import Caller
from .requests import as_method, meta_name, posted_field, users_schema

# A reader takes the caller and the key's argument. It returns None if the value is missing, and then the
# caller is counted by address.
# A value that the client chooses must go through _from_client().
Reader = Callable[[Caller, str], str | None]


@dataclass(frozen=True, slots=True)
class Key:
    text: str
    read: Callable[[Caller], Any]  # gives the key's value
    hash: Callable[[Any], str]  # turns the value into a tag; the value itself is never stored
    needs_identity: bool = True
    shared: bool = False

    def tag(self, caller: Caller) -> str:
        return self.hash(self.read(caller))


@lru_cache(maxsize=4096)
def subject_tag(subject_id: str) -> str:
    return digest(subject_id)


@lru_cache(maxsize=1024)  # so that limits with the same key have the same Key
def parse_key(text: str) -> Key:
    parts = parse_key_parts(text)
    text = "+".join(map(str, parts))
    readers = [(_READERS[part.kind], part.argument) for part in sorted(parts, key=str)]

    def read_all(caller: Caller) -> list[str]:
        return [read(caller, argument) or caller.client.id for read, argument in readers]

    return Key(
        text,
        _IDS.get(text, read_all),
        subject_tag if text in _IDS else lambda values: digest(*values),
        needs_identity=any(KINDS[part.kind].needs_identity for part in parts),
        shared=all(KINDS[part.kind].shared for part in parts),
    )


def computed_key(text: str, compute: Callable[[Any], object]) -> Key:
    """A key whose value comes from a function in the project's code."""
    return Key(text, lambda caller: _from_client(compute(caller.request)) or caller.client.id, digest)


def _from_client(value: object) -> str | None:
    # The prefix keeps a client who sends "ip:192.0.2.1" off that address's counter.
    return None if value is None or value == "" else f"={value}"


def _api_key(caller: Caller, _: str) -> str | None:
    """The value of the key `api_key`: the verified key, or else the token that authenticated the request."""
    if key := caller.key:
        return key.id
    credential = caller.credentials.access_token or getattr(caller.request, "auth", None)
    if isinstance(credential, Model):
        tenant = users_schema(caller.request)
        # An OAuth2 application can fetch any number of tokens, so those count by application and user.
        if hasattr(credential, "allow_scopes") and (
            application := getattr(credential, "application_id", None)
        ):
            return f"app{tenant}:{application}:{getattr(credential, 'user_id', None)}"
        return f"key{tenant}:{credential._meta.label}:{credential.pk}"
    # A user can mint any number of JWTs, so those count by user.
    return None if credential is None else caller.user_id


def _view(caller: Caller, _: str) -> str:
    return f"view:{getattr(caller.request.resolver_match, 'view_name', '')}"


def _query_parameter(caller: Caller, name: str) -> str | None:
    try:
        return _from_client(caller.request.GET.get(name, "").strip())
    except SuspiciousOperation:  # too many parameters
        return None


def _posted_field(caller: Caller, name: str) -> str | None:
    value = posted_field(caller.request, name)
    return _in_tenant(caller, fold(str(value))) if isinstance(value, str | int | float) else None


def _url_argument(caller: Caller, name: str) -> str | None:
    return _in_tenant(caller, getattr(caller.request.resolver_match, "kwargs", {}).get(name))


def _in_tenant(caller: Caller, value: object) -> str | None:
    """Puts the tenant's schema in front, since a username or a primary key means something else in each."""
    text = _from_client(value)
    return text and users_schema(caller.request) + text


_READERS: dict[str, Reader] = {
    "subject": lambda caller, _: caller.subject.id,
    "user": lambda caller, _: caller.user_id,
    "api_key": _api_key,
    "ip": lambda caller, _: caller.client.id,
    "global": lambda caller, _: "global",
    "view": _view,
    "method": lambda caller, _: as_method(caller.request.method),
    "header": lambda caller, name: _from_client(caller.request.META.get(meta_name(name), "").strip()),
    "get": _query_parameter,
    "post": _posted_field,
    "url": _url_argument,
}
# The commonest keys have values that are safe to keep in memory, so their hashes are cached.
_IDS: dict[str, Callable[[Caller], Any]] = {
    "subject": attrgetter("subject.id"),
    "ip": attrgetter("client.id"),
}
