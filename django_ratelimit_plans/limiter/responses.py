"""The response to a refused request."""

import json
from contextlib import suppress
from functools import lru_cache
from typing import Any

from django.http import HttpResponse
from django.template import TemplateDoesNotExist, loader
from django.urls import get_script_prefix
from django.utils.http import escape_leading_slashes
from django.utils.log import log_response
from django.utils.translation import get_language, gettext, ngettext

from ..conf import conf
from ..core import clock
from ..core.decision import Decision
from ..identity.requests import django_request
from ..models.describing import describe_moment, rough_duration

LONG_WAIT = 86_400  # seconds, past which a message gives a date
_STATUSES = {"blocked": 403, "unavailable": 503, "overloaded": 503}


def status_of(refusal: Decision) -> int:
    return 402 if refusal.needs_payment else _STATUSES.get(refusal.reason, 429)


def body_of(refusal: Decision) -> dict[str, Any]:
    body: dict[str, Any] = {
        "error": "rate_limited" if refusal.reason == "never_fits" else refusal.reason,
        "message": message_of(refusal),
    }
    if refusal.reason != "blocked":
        body.update(limit_name=refusal.name)
    optional = {"limit_kind": refusal.limit_kind, "retry_after": refusal.retry_after}
    return body | {name: value for name, value in optional.items() if value}


def message_of(refusal: Decision) -> str:
    if refusal.message:
        return refusal.message
    match refusal.reason:
        case "never_fits" if refusal.has_credits:
            return gettext("There are not enough credits left for “%(name)s”.") % {"name": refusal.name}
        case "rate_limited" if refusal.renews_at:
            texts = (
                gettext("The quota “%(name)s” is spent. It renews on %(date)s."),
                gettext("Too little is left of the quota “%(name)s”. It renews on %(date)s."),
            )
            return texts[bool(refusal.remaining)] % {
                "name": refusal.name,
                "date": describe_moment(refusal.renews_at),
            }
        case "blocked" if not refusal.retry_after:
            return gettext("Access has been blocked.")
        case "unavailable":
            return gettext("The service is unavailable for the moment. Try again shortly.")
        case "never_fits":
            return gettext("This request is more than the limit ever allows, so waiting will not help.")
        case "blocked":
            cause = gettext("Access has been blocked for now.")
        case "overloaded":
            cause = gettext("The service is busy.")
        case "login_locked" | "challenge_required":
            cause = gettext("Too many failed logins.")
        case _:
            cause = gettext("Too many requests.")
    return f"{cause} {_when_to_retry(refusal.retry_after)}"


def _when_to_retry(seconds: int) -> str:
    if seconds > LONG_WAIT:
        # `seconds` was rounded up, so the time is rounded down, to meet a period's end exactly.
        end = (clock.now() // 1000 + seconds) * 1000
        return gettext("Retry on %(date)s.") % {"date": describe_moment(end)}
    wait = (
        rough_duration(seconds) if seconds > 120 else ngettext("%d second", "%d seconds", seconds) % seconds
    )
    return gettext("Retry in %(time)s.") % {"time": wait}


def refusal_response(request: Any, refusal: Decision) -> HttpResponse:
    response = custom_response(request, refusal) or _default_response(request, refusal)
    complete_refusal(request, response, refusal)
    return response


def custom_response(request: Any, refusal: Decision) -> HttpResponse | None:
    """What the RESPONSE setting makes, if it is set and this is a 429."""
    make = conf().response
    return make(request, refusal) if make and status_of(refusal) == 429 else None


def complete_refusal(request: Any, response: Any, refusal: Decision) -> None:
    if refusal.reason == "overloaded":
        # Django would log a 503 as an error, and so email the admins for each request that is shed.
        plain = django_request(request)
        log_response("Shed: %s", plain.path, response=response, request=plain, level="warning")
    if refusal.retry_after:
        response.headers["Retry-After"] = str(refusal.retry_after)
    response.headers["Cache-Control"] = "no-store"


def _default_response(request: Any, refusal: Decision) -> HttpResponse:
    accept, status = request.META.get("HTTP_ACCEPT", ""), status_of(refusal)
    if "text/html" in accept and "json" not in accept:
        with suppress(TemplateDoesNotExist):  # a project that serves only an API may load no templates
            context = {
                **body_of(refusal),
                "decision": refusal,
                "status": status,
                "again_url": escape_leading_slashes(request.get_full_path()),
                "home_url": get_script_prefix(),
            }
            page = loader.render_to_string("django_ratelimit_plans/429.html", context, request)
            return HttpResponse(page, status=status)
    # Most refusals read the same for anyone who has as long to wait, and a flood repeats them.
    is_common = not (refusal.message or refusal.renews_at or refusal.retry_after > LONG_WAIT)
    if is_common:
        body = _json_body(
            refusal.name, refusal.reason, refusal.limit_kind, refusal.retry_after, get_language()
        )
    else:
        body = json.dumps(body_of(refusal)).encode()
    return HttpResponse(body, content_type="application/json", status=status)


@lru_cache(maxsize=1024)
def _json_body(name: str, reason: str, kind: str, retry_after: int, language: str | None) -> bytes:
    """Cached, since translating and encoding it would be a third of the cost of a flood."""
    refusal = Decision(False, name, retry_after=retry_after, reason=reason, limit_kind=kind)
    return json.dumps(body_of(refusal)).encode()
