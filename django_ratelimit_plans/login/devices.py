"""Known devices, which a stranger's failures cannot lock out (OWASP's device cookies).

A device is known for a name as it was spelled, since "SAM" may be another account than "sam".
"""

from typing import Any

from django.conf import settings
from django.core import signing
from django.http import HttpResponseBase

from ..core.rates import DAY
from ..core.steps import FIXED_WINDOW, Meter, Step, counter_key
from ..core.text import digest
from .names import secret_tag

COOKIE = "ratelimit_device"
COOKIE_AGE = 365 * DAY
NAMES_A_COOKIE = 5
ADDRESS_AGE = 30 * DAY


def devices_in_cookie(request: Any) -> dict[str, str]:
    value = getattr(request, "COOKIES", {}).get(COOKIE, "")
    try:
        devices: dict[str, str] = signing.loads(value, salt=COOKIE, max_age=COOKIE_AGE) if value else {}
    except signing.BadSignature:
        return {}
    return devices


def set_cookie(request: Any, response: HttpResponseBase, name: str, client: str) -> None:
    devices = devices_in_cookie(request)
    # Not random, or one right password could mint any number of counters to guess the next one with.
    device = devices.pop(secret_tag(name), None) or secret_tag(f"{client} {name}")[:12]
    kept = list(devices.items())[1 - NAMES_A_COOKIE :]
    response.set_cookie(
        COOKIE,
        signing.dumps(dict([*kept, (secret_tag(name), device)]), salt=COOKIE),
        max_age=COOKIE_AGE,
        domain=settings.SESSION_COOKIE_DOMAIN,
        secure=settings.SESSION_COOKIE_SECURE or request.is_secure(),
        httponly=True,
        samesite="Lax",
    )


def address_step(action: int, name: str, client: str) -> Step:
    """A counter of one, for a name and an address that it has logged in from."""
    key = counter_key(digest(secret_tag(name), client), "known")
    return Step(key, Meter(FIXED_WINDOW, 1, ADDRESS_AGE * 1000, 1), action, 1)
