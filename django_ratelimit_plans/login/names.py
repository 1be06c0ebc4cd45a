"""Usernames as they are typed. One may well be a password typed in the wrong box, so none is kept."""

import re
from collections.abc import Mapping
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import Q
from django.utils.crypto import salted_hmac

from ..core.steps import Step, counter_key
from ..core.text import digest, fold
from ..policy.logins import LoginLimit

_SECRET = re.compile("pass|token|key|secret|signature|otp|code|pin", re.IGNORECASE)


def name_in(credentials: Mapping[str, Any]) -> str:
    fields = ("username", get_user_model().USERNAME_FIELD, "email", "phone")
    name = next((str(credentials[field]) for field in fields if credentials.get(field)), "")
    if name or "password" not in credentials:
        return name
    # A backend of the project's own may have any word for it.
    others = (value for field, value in credentials.items() if not _SECRET.search(field))
    return next((str(value) for value in others if isinstance(value, str | int)), "")


def name_tag(name: str) -> str:
    """The same for every spelling of a name."""
    return secret_tag(fold(name))


def secret_tag(text: str) -> str:
    keyed = salted_hmac(
        "django_ratelimit_plans.login", text.encode(errors="surrogatepass"), algorithm="sha256"
    )
    return keyed.hexdigest()[:24]


def accounts_named(name: str, most: int = 2) -> list[Any]:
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
    return list(model._default_manager.filter(query).order_by("pk")[:most])


def login_step(limit: LoginLimit, action: int, tag: str, client: str, device: str = "") -> Step:
    """The step on one rule's counter for a name's tag at an address, or on a known device."""
    owner = {"username+ip": (tag, device or client), "ip": (client,), "username": (tag,)}[limit.per]
    key = counter_key(digest(*owner), digest(limit.name, limit.shadow, size=6))
    who = int.from_bytes(digest(tag, client).encode()[:6])
    return Step(key, limit.meter, action, 1, 0, (who, limit.first_lock, limit.longest_lock, len(owner) - 1))
