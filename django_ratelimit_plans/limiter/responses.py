"""The response to a refused request."""

import json
from contextlib import suppress
from functools import lru_cache
from typing import Any

from django.http import HttpResponse, HttpResponseBase
from django.template import TemplateDoesNotExist, loader
from django.utils.translation import get_language, gettext, ngettext

from ..conf import conf
from ..core.decision import Decision

_STATUSES = {"blocked": 403, "unavailable": 503}
_ERRORS = {"never_fits": "rate_limited"}


def status_of(refusal: Decision) -> int:
    return _STATUSES.get(refusal.reason, 429)


def body_of(refusal: Decision) -> dict[str, Any]:
    body: dict[str, Any] = {
        "error": _ERRORS.get(refusal.reason, refusal.reason),
        "message": message_of(refusal),
    }
    if refusal.reason != "blocked":
        body.update(limit_name=refusal.name, retry_after=refusal.retry_after)
    elif refusal.retry_after:
        body.update(retry_after=refusal.retry_after)
    return body


def message_of(refusal: Decision) -> str:
    seconds = refusal.retry_after
    match refusal.reason:
        case "blocked" if not seconds:
            return gettext("Access has been blocked.")
        case "blocked":
            text = ngettext(
                "Access has been blocked for now. Retry in %(seconds)d second.",
                "Access has been blocked for now. Retry in %(seconds)d seconds.",
                seconds,
            )
        case "unavailable":
            return gettext("The service is unavailable for the moment. Try again shortly.")
        case "never_fits":
            return gettext("This request is more than the limit ever allows, so waiting will not help.")
        case "login_locked" | "challenge_required":
            text = ngettext(
                "Too many failed logins. Retry in %(seconds)d second.",
                "Too many failed logins. Retry in %(seconds)d seconds.",
                seconds,
            )
        case _:
            text = ngettext(
                "Too many requests. Retry in %(seconds)d second.",
                "Too many requests. Retry in %(seconds)d seconds.",
                seconds,
            )
    return text % {"seconds": seconds}


def refusal_response(request: Any, refusal: Decision) -> HttpResponse:
    response = custom_response(request, refusal) or _default_response(request, refusal)
    add_refusal_headers(response, refusal)
    return response


def custom_response(request: Any, refusal: Decision) -> HttpResponse | None:
    """What the RESPONSE setting makes, if it is set and this is a 429."""
    make = conf().response
    return make(request, refusal) if make and status_of(refusal) == 429 else None


def add_refusal_headers(response: HttpResponseBase, refusal: Decision) -> None:
    if refusal.retry_after:
        response.headers["Retry-After"] = str(refusal.retry_after)
    response.headers["Cache-Control"] = "no-store"


def _default_response(request: Any, refusal: Decision) -> HttpResponse:
    accept, status = request.META.get("HTTP_ACCEPT", ""), status_of(refusal)
    if "text/html" in accept and "json" not in accept:
        with suppress(TemplateDoesNotExist):  # a project that serves only an API may load no templates
            context = {**body_of(refusal), "decision": refusal, "status": status}
            page = loader.render_to_string("django_ratelimit_plans/429.html", context, request)
            return HttpResponse(page, status=status)
    body = _json_body(refusal.name, refusal.reason, refusal.retry_after, get_language())
    return HttpResponse(body, content_type="application/json", status=status)


@lru_cache(maxsize=1024)
def _json_body(name: str, reason: str, retry_after: int, language: str | None) -> bytes:
    """Cached, since translating and encoding it would be a third of the cost of a flood."""
    return json.dumps(body_of(Decision(False, name, retry_after=retry_after, reason=reason))).encode()
