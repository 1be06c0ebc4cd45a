"""Known devices, which a stranger's failures cannot lock out (OWASP's device cookies).

A device is known for a name as it was spelled, since "SAM" may be another account than "sam", and also for
the account. Either holds only on the host where it logged in.
"""

from collections.abc import Iterable
from typing import Any

from django.conf import settings
from django.core import signing
from django.http import HttpResponseBase

from ..adapters.frameworks import is_drf_view
from ..core.operations import FIXED_WINDOW, LimitSpec, Operation, Operations, counter_key
from ..core.rates import DAY
from ..core.text import digest
from ..identity.requests import client_of, comes_through_untrusted_proxy
from .accounts import Login, LoginAccount, secret_tag

COOKIE = "ratelimit_device"
COOKIE_AGE = 365 * DAY
MAX_TAGS = 10  # a login leaves two
ADDRESS_AGE = 30 * DAY


def device_tags(login: Login, account: LoginAccount | None) -> list[str]:
    """The hashes under which a device may be known: the account's if one is given, or else the name's.

    The first is made with SECRET_KEY, and is the one that a login leaves. The others find the devices that
    last logged in before the key was rotated.
    """
    return [
        secret_tag(f"{login.host} {secret_tag(account.identity, key) if account else login.name}", key)[:16]
        for key in (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)
    ]


def devices_in_cookie(request: Any) -> dict[str, str]:
    """The id of this device, for each of the device_tags() that has logged in on it."""
    value = getattr(request, "COOKIES", {}).get(COOKIE, "")
    try:
        return signing.loads(value, salt=COOKIE, max_age=COOKIE_AGE) if value else {}
    except signing.BadSignature:
        return {}


def set_cookie(request: Any, response: HttpResponseBase, tags: tuple[str, ...]) -> None:
    if not _takes_cookie(request, response):
        return
    devices, client = devices_in_cookie(request), client_of(request.META).id
    for tag in tags:
        # The device's id is not random, or each login could mint a fresh counter to guess passwords with.
        devices[tag] = devices.pop(tag, "") or secret_tag(f"{client} {tag}")[:12]
    response.set_cookie(
        COOKIE,
        signing.dumps(dict(list(devices.items())[-MAX_TAGS:]), salt=COOKIE),
        max_age=COOKIE_AGE,
        domain=settings.SESSION_COOKIE_DOMAIN,
        secure=settings.SESSION_COOKIE_SECURE or request.is_secure(),
        httponly=True,
        samesite="Lax",
    )


def _takes_cookie(request: Any, response: HttpResponseBase) -> bool:
    # A cache would hand the cookie to strangers, or would not store the page because of it.
    directives = response.get("Cache-Control", "").lower()
    if request.method in ("GET", "HEAD") and "private" not in directives and "no-store" not in directives:
        return False
    # An API's answer stays as it was, unless it starts a session or goes to a browser, which sends Origin.
    starts_session = getattr(getattr(request, "session", None), "modified", False)
    is_api = is_drf_view(getattr(request.resolver_match, "func", None))
    return not is_api or starts_session or "HTTP_ORIGIN" in request.META


def known_address_key(login: Login, tag: str) -> str:
    """The key of a 30-day flag, which says that this name or account has logged in from this address."""
    return counter_key(digest(tag, login.client), "known")


def known_address_operations(action: int, login: Login, tags: Iterable[str]) -> Operations:
    """The operations on those flags. There are none behind an untrusted proxy, as all share its address."""
    if not login.client or comes_through_untrusted_proxy(login.request.META):
        return {}
    operation = Operation(LimitSpec(FIXED_WINDOW, 1, ADDRESS_AGE * 1000, 1), action, 1)
    return {known_address_key(login, tag): operation for tag in tags}
