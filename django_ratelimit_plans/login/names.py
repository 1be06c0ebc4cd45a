"""Usernames as they are typed. One may be a password typed in the wrong box, so only hashes are stored."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from django.contrib.auth import get_user_model
from django.db.models import Q
from django.utils.crypto import salted_hmac

from ..core.text import fold
from ..identity.tenants import users_schema

_SECRET = re.compile("pass|token|key|secret|signature|otp|code|pin", re.IGNORECASE)


class Login(NamedTuple):
    """Who is trying to log in, and from where."""

    request: Any  # None if authenticate() was given none
    name: str
    tag: str  # name_tag(name)
    client: str  # the address as a subject id; empty without a request


def name_in(credentials: Mapping[str, Any]) -> str:
    fields = ("username", get_user_model().USERNAME_FIELD, "email", "phone")
    name = next((str(credentials[field]) for field in fields if credentials.get(field)), "")
    if name or "password" not in credentials:
        return name
    # A backend of the project's own may have any word for the name.
    others = (value for field, value in credentials.items() if not _SECRET.search(field))
    return next((str(value) for value in others if isinstance(value, str | int)), "")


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


def accounts_named(name: str, count: int = 2) -> list[Any]:
    """Accounts with that username or email address, in any letter case."""
    model: Any = get_user_model()
    spellings = {
        spelling for spelling in (name.strip()[:300], fold(name)) if spelling and spelling.isprintable()
    }
    fields = {field.name for field in model._meta.fields} & {
        model.USERNAME_FIELD,
        model.get_email_field_name(),
    }
    query = Q(pk__in=[])
    for field in fields:
        for spelling in spellings:
            query |= Q(**{f"{field}__iexact": spelling})
    return list(model._default_manager.filter(query).order_by("pk")[:count])
