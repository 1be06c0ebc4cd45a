"""What the client is told: the response to a refused request, and the RateLimit headers of any response.

The headers describe one caller, so they are kept out of every cache that callers share.
"""

import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from django.http import HttpResponse, HttpResponseBase
from django.http.response import ResponseHeaders
from django.template import TemplateDoesNotExist, loader
from django.urls import get_script_prefix
from django.utils.http import escape_leading_slashes
from django.utils.log import log_response
from django.utils.translation import get_language, gettext, ngettext

from ..conf import conf
from ..core import clock
from ..core.algorithms import MAX_VALUE
from ..core.clock import whole_seconds
from ..core.decision import Decision
from ..identity.requests import django_request
from ..models.describing import describe_moment, rough_duration
from .state import RequestState

LONG_WAIT = 86_400  # seconds, past which a message gives a date
_STATUSES = {"blocked": 403, "unavailable": 503, "overloaded": 503}
_RATELIMIT_HEADERS = {
    "ratelimit",
    "ratelimit-policy",
    "x-ratelimit-limit",
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
}
# A CDN stores such a response as it is, even if it was fetched with credentials.
_FOR_SHARED_CACHES = re.compile("public|s-maxage", re.IGNORECASE)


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


def refusal_response(request: Any, refusal: Decision) -> HttpResponse:
    response = custom_response(request, refusal) or _default_response(request, refusal)
    complete_refusal(request, response, refusal)
    return response


def custom_response(request: Any, refusal: Decision) -> HttpResponse | None:
    """What the RESPONSE setting makes, if it is set and this is a 429."""
    make = conf().response
    return make(request, refusal) if make and status_of(refusal) == 429 else None


def complete_refusal(request: Any, response: Any, refusal: Decision) -> None:
    """Adds the headers that every refusal has, whoever has made its body."""
    if refusal.reason == "overloaded":
        # Django would log a 503 as an error, and so email the admins for each request that is shed.
        plain = django_request(request)
        log_response("Shed: %s", plain.path, response=response, request=plain, level="warning")
    if refusal.retry_after:
        response.headers["Retry-After"] = str(refusal.retry_after)
    response.headers["Cache-Control"] = "no-store"


def add_headers(response: HttpResponseBase, state: RequestState) -> None:
    """Adds the RateLimit headers, for the limit that refused the request or else the one with least left."""
    call, headers = state.call, response.headers
    assert call is not None
    nearest, remaining, until_reset, now = None, 0, 0, 0
    if state.refusal is None:
        for index, limit in call.limit_set.advertised.items():
            result = call.latest[index]
            room = result.ceiling if limit.terms else limit.operation.spec.capacity
            if room == MAX_VALUE:  # the ledger could not be read, so what is left is not known
                continue
            left = room - result.used if room > result.used else 0
            # Of two limits with as little left, the one that resets later is described.
            if nearest is None or left < remaining or (left == remaining and result.reset > until_reset):
                nearest, remaining, until_reset, now = limit, left, result.reset, result.at
    elif (refusing := state.refused_by) and refusing.limit.advertised:
        nearest, remaining = refusing.limit, state.refusal.remaining or 0
        until_reset, now = refusing.result.wait, refusing.result.at
    # Django checks each header's name and value as it is set, which would be a tenth of the time that this
    # app adds to a request. Ours are plain ASCII, so they go straight into its dict.
    fields: dict[str, tuple[str, str]] = getattr(headers, "_store")  # noqa: B009 (it is private)
    if nearest is None or ("cache-control" in fields and _FOR_SHARED_CACHES.search(headers["Cache-Control"])):
        return
    if type(headers) is ResponseHeaders:
        headers.__class__ = _HeadersOfOneCaller

    capacity, reset = nearest.operation.spec.capacity, -(-until_reset // 1000)  # rounded up
    styles = conf().headers
    if "draft-7" in styles:
        fields["ratelimit"] = "RateLimit", f"limit={capacity}, remaining={remaining}, reset={reset}"
        if policy := call.limit_set.draft_7_policy.get(nearest.counter):
            fields["ratelimit-policy"] = "RateLimit-Policy", policy
    if "draft-10" in styles:
        fields["ratelimit"] = "RateLimit", f'"{quote(nearest.rule.name)}";r={remaining};t={reset}'
        fields["ratelimit-policy"] = "RateLimit-Policy", call.limit_set.draft_10_policy
    if "draft-12" in styles:
        fields["ratelimit"] = "RateLimit", f'"{quote(nearest.rule.name)}";a={remaining};w={reset}'
        fields["ratelimit-policy"] = "RateLimit-Policy", call.limit_set.draft_10_policy
    if "x-ratelimit" in styles:
        headers["X-RateLimit-Limit"] = str(capacity)
        headers["X-RateLimit-Remaining"] = str(remaining)
        headers["X-RateLimit-Reset"] = str(whole_seconds(now + until_reset))


def _when_to_retry(seconds: int) -> str:
    if seconds > LONG_WAIT:
        # `seconds` was rounded up, so the time is rounded down, to meet a period's end exactly.
        end = (clock.now() // 1000 + seconds) * 1000
        return gettext("Retry on %(date)s.") % {"date": describe_moment(end)}
    wait = (
        rough_duration(seconds) if seconds > 120 else ngettext("%d second", "%d seconds", seconds) % seconds
    )
    return gettext("Retry in %(time)s.") % {"time": wait}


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
    """The body is cached, since translating and encoding it would be a third of the cost of a refusal."""
    refusal = Decision(False, name, retry_after=retry_after, reason=reason, limit_kind=kind)
    return json.dumps(body_of(refusal)).encode()


class _HeadersOfOneCaller(ResponseHeaders):
    """Each of Django's ways to cache a response pickles it. Our fields are left out of the pickle."""

    def __reduce__(self) -> tuple[Any, ...]:
        return ResponseHeaders, (
            {name: text for name, text in self.items() if name.lower() not in _RATELIMIT_HEADERS},
        )
