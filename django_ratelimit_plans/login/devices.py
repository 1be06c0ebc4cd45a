"""Known devices, which a stranger's failures cannot lock out (OWASP's device cookies).

A device is known for a name as it was spelled, since "SAM" may be another account than "sam".
"""

from typing import Any

from django.conf import settings
from django.core import signing
from django.http import HttpResponseBase

from ..core.operations import FIXED_WINDOW, LimitSpec, Operation, Operations, counter_key
from ..core.rates import DAY
from ..core.text import digest
from ..identity.address import client_of
from .names import Login, secret_tag

COOKIE = "ratelimit_device"
COOKIE_AGE = 365 * DAY
MAX_NAMES = 5
ADDRESS_AGE = 30 * DAY


def devices_in_cookie(request: Any) -> dict[str, str]:
    """The id of this device, for the hash of each name that has logged in on it."""
    value = getattr(request, "COOKIES", {}).get(COOKIE, "")
    try:
        devices: dict[str, str] = signing.loads(value, salt=COOKIE, max_age=COOKIE_AGE) if value else {}
    except signing.BadSignature:
        return {}
    return devices


def set_cookie(request: Any, response: HttpResponseBase, name: str) -> None:
    devices, client = devices_in_cookie(request), client_of(request.META).id
    # The device's id is not random, or each login could mint a fresh counter to guess passwords with.
    device = devices.pop(secret_tag(name), None) or secret_tag(f"{client} {name}")[:12]
    kept = list(devices.items())[1 - MAX_NAMES :]
    response.set_cookie(
        COOKIE,
        signing.dumps(dict([*kept, (secret_tag(name), device)]), salt=COOKIE),
        max_age=COOKIE_AGE,
        domain=settings.SESSION_COOKIE_DOMAIN,
        secure=settings.SESSION_COOKIE_SECURE or request.is_secure(),
        httponly=True,
        samesite="Lax",
    )


def known_address_operation(action: int, login: Login) -> Operations:
    """An operation on a 30-day flag, which says that this name has logged in from this address."""
    key = counter_key(digest(secret_tag(login.name), login.client), "known")
    return {key: Operation(LimitSpec(FIXED_WINDOW, 1, ADDRESS_AGE * 1000, 1), action, 1)}
