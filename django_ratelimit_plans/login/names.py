"""Usernames as they are typed. One may be a password typed in the wrong box, so only hashes are stored."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from django.contrib.auth import get_user_model
from django.core.exceptions import DisallowedHost
from django.http.request import split_domain_port
from django.utils.crypto import salted_hmac

from ..core.text import fold
from ..identity.address import client_of
from ..identity.requests import django_request
from ..identity.tenants import users_schema
from ..limiter.state import current_request, state_of

_SECRET = re.compile("pass|token|key|secret|signature|otp|code|pin", re.IGNORECASE)


class Login(NamedTuple):
    """Who is trying to log in, and from where. What is not known is empty."""

    request: Any  # None outside a request
    name: str
    tag: str  # name_tag(name)
    client: str  # the address as a subject id
    host: str


def login_from(request: Any, name: str) -> Login:
    client = host = ""
    if request is not None:
        address, client_id = client_of(request.META)
        client = client_id if address else ""
        with suppress(DisallowedHost, KeyError):  # a bare request has no SERVER_NAME
            host = split_domain_port(str(request.get_host()))[0]
    return Login(request, name, name_tag(name), client, host)


def request_of_login(given: Any) -> Any:
    """The request that authenticate() was given, or the middleware's where it was given none or a new one."""
    given, current = given if hasattr(given, "META") else None, current_request.get()
    if current is None or state_of(current).finished or (given and django_request(given) is current):
        return given
    address = given and given.META.get("REMOTE_ADDR")
    return given if address and address != current.META.get("REMOTE_ADDR") else current


def names_in(credentials: Mapping[str, Any]) -> tuple[str, ...]:
    """There may be several, as a backend can try a username and then an email address."""
    fields = ("username", get_user_model().USERNAME_FIELD, "email", "phone")
    names = [str(credentials[field]) for field in fields if credentials.get(field)]
    if not names and "password" in credentials:
        # A backend of the project's own may have any word for the name.
        others = (value for field, value in credentials.items() if not _SECRET.search(field))
        names = [str(value) for value in others if isinstance(value, str | int)][:1]
    return tuple(name for name in dict.fromkeys(names) if name.strip())


def name_tag(name: str) -> str:
    """A hash that is the same for every spelling of a name."""
    return secret_tag(fold(name))


def secret_tag(text: str) -> str:
    """A hash that cannot be checked against guesses without SECRET_KEY. Each tenant has its own."""
    keyed = salted_hmac(
        f"django_ratelimit_plans.login{users_schema()}",
        text.encode(errors="surrogatepass"),
        algorithm="sha256",
    )
    return keyed.hexdigest()[:24]
