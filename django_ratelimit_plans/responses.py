"""The RateLimit headers, and the refusal itself."""

import json
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from django.http import HttpResponse, HttpResponseBase
from django.template import TemplateDoesNotExist, loader
from django.utils.translation import get_language, gettext, ngettext

from .conf import conf
from .core.clock import whole_seconds
from .core.decision import Decision
from .core.steps import QUOTA, Extra, Meter

if TYPE_CHECKING:
    from .limiter.counting import Check
    from .limiter.visit import Visit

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
    return body


def message_of(refusal: Decision) -> str:
    seconds = refusal.retry_after
    match refusal.reason:
        case "blocked":
            return gettext("Access has been blocked.")
        case "unavailable":
            return gettext("The service is unavailable for the moment. Try again shortly.")
        case "never_fits":
            return gettext("This request is more than the limit ever allows, so waiting will not help.")
        case "challenge_required":
            return gettext("Too many failed logins. Log in through the form and solve its CAPTCHA, or wait.")
        case "login_locked":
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


def refuse(request: Any, refusal: Decision) -> HttpResponse:
    response = custom_response(request, refusal) or _built_in(request, refusal)
    mark_refused(response, refusal)
    return response


def custom_response(request: Any, refusal: Decision) -> HttpResponse | None:
    make = conf().response
    return make(request, refusal) if make and status_of(refusal) == 429 else None


def mark_refused(response: HttpResponseBase, refusal: Decision) -> None:
    if refusal.retry_after:
        response.headers["Retry-After"] = str(refusal.retry_after)
    response.headers["Cache-Control"] = "no-store"


def add_headers(response: HttpResponseBase, visit: "Visit") -> None:
    shown, nearest, least = [], None, (0, 0)
    for check in visit.checks.values():
        if not (check.rule.shadow or check.rule.per.shared):
            shown.append(check)
            left = check.step.meter.capacity - check.reading.used
            closeness = (left if left > 0 else 0, -check.reading.reset)
            if check is visit.refused_by or (
                visit.refusal is None and (nearest is None or closeness < least)
            ):
                nearest, least = check, closeness
    if nearest is None:
        return
    limit, remaining = nearest.step.meter.capacity, least[0]
    reset = whole_seconds(nearest.reading.reset) if visit.refusal is None else visit.refusal.retry_after
    headers, styles = response.headers, conf().headers
    if "draft-7" in styles:
        headers["RateLimit"] = f"limit={limit}, remaining={remaining}, reset={reset}"
        # The draft forbids two policies of one amount; the one described above is the one kept.
        policies = {}
        for check in (*shown, nearest):
            policies[check.step.meter.amount] = _policy(check.step.meter, check.step.extra)
        headers["RateLimit-Policy"] = ", ".join(policies.values())
    if "draft-10" in styles:
        headers["RateLimit"] = f'"{quote(nearest.rule.name)}";r={remaining};t={reset}'
        headers["RateLimit-Policy"] = ", ".join([_named_policy(check) for check in shown])
    if "x-ratelimit" in styles:
        headers["X-RateLimit-Limit"] = str(limit)
        headers["X-RateLimit-Remaining"] = str(remaining)
        ends = nearest.reading.at + (nearest.reading.wait or nearest.reading.reset)
        headers["X-RateLimit-Reset"] = str(whole_seconds(ends))


@lru_cache(maxsize=1024)
def _policy(meter: Meter, starts: Extra) -> str:
    return f"{meter.amount};w={_window(meter, starts)}"


def _window(meter: Meter, starts: Extra) -> int:
    return (starts[2] - starts[1] if meter.algorithm == QUOTA else meter.window) // 1000


def _named_policy(check: "Check") -> str:
    span = (
        'qu="concurrent-requests"'
        if check.rule.algorithm == "concurrency"
        else f"w={_window(check.step.meter, check.step.extra)}"
    )
    return f'"{quote(check.rule.name)}";q={check.step.meter.amount};{span}'


def _built_in(request: Any, refusal: Decision) -> HttpResponse:
    accept, status = request.META.get("HTTP_ACCEPT", ""), status_of(refusal)
    if "text/html" in accept and "json" not in accept:
        with suppress(TemplateDoesNotExist):  # a project that serves only an API may load no templates
            context = {**body_of(refusal), "decision": refusal, "status": status}
            page = loader.render_to_string("django_ratelimit_plans/429.html", context, request)
            return HttpResponse(page, status=status)
    body = _json(refusal.name, refusal.reason, refusal.retry_after, get_language())
    return HttpResponse(body, content_type="application/json", status=status)


@lru_cache(maxsize=1024)
def _json(name: str, reason: str, retry_after: int, language: str | None) -> bytes:
    """Translating and encoding it would be a third of the cost of a flood."""
    return json.dumps(body_of(Decision(False, name, retry_after=retry_after, reason=reason))).encode()
