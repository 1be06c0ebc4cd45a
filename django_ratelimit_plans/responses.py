"""The RateLimit headers, and the refusal itself."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from django.http import HttpResponse, HttpResponseBase, JsonResponse
from django.template import TemplateDoesNotExist, loader
from django.utils.translation import gettext, ngettext

from .conf import conf
from .core.clock import whole_seconds
from .core.decision import Decision
from .core.steps import QUOTA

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
    shown = [check for check in visit.checks.values() if not (check.rule.shadow or check.rule.per.shared)]
    nearest = visit.refused_by if visit.refusal else min(shown, key=_closeness, default=None)
    if nearest is None or nearest not in shown:
        return
    limit = nearest.step.meter.capacity
    remaining = max(limit - nearest.reading.used, 0)
    reset = visit.refusal.retry_after if visit.refusal else whole_seconds(nearest.reading.reset)
    headers, styles = response.headers, conf().headers
    if "draft-7" in styles:
        headers["RateLimit"] = f"limit={limit}, remaining={remaining}, reset={reset}"
        # The draft forbids two policies of one amount; the one described above is the one kept.
        windows = {check.step.meter.amount: _window(check) for check in (*shown, nearest)}
        headers["RateLimit-Policy"] = ", ".join(
            [f"{amount};w={window}" for amount, window in windows.items()]
        )
    if "draft-10" in styles:
        headers["RateLimit"] = f'"{quote(nearest.rule.name)}";r={remaining};t={reset}'
        headers["RateLimit-Policy"] = ", ".join([_named_policy(check) for check in shown])
    if "x-ratelimit" in styles:
        headers["X-RateLimit-Limit"] = str(limit)
        headers["X-RateLimit-Remaining"] = str(remaining)
        ends = nearest.reading.at + (nearest.reading.wait or nearest.reading.reset)
        headers["X-RateLimit-Reset"] = str(whole_seconds(ends))


def _closeness(check: "Check") -> tuple[int, int]:
    return max(check.step.meter.capacity - check.reading.used, 0), -check.reading.reset


def _window(check: "Check") -> int:
    meter, starts = check.step.meter, check.step.extra
    return (starts[2] - starts[1] if meter.algorithm == QUOTA else meter.window) // 1000


def _named_policy(check: "Check") -> str:
    span = 'qu="concurrent-requests"' if check.rule.algorithm == "concurrency" else f"w={_window(check)}"
    return f'"{quote(check.rule.name)}";q={check.step.meter.amount};{span}'


def _built_in(request: Any, refusal: Decision) -> HttpResponse:
    body, status = body_of(refusal), status_of(refusal)
    accept = request.META.get("HTTP_ACCEPT", "")
    if "text/html" in accept and "json" not in accept:
        with suppress(TemplateDoesNotExist):  # a project that serves only an API may load no templates
            context = {**body, "decision": refusal, "status": status}
            page = loader.render_to_string("django_ratelimit_plans/429.html", context, request)
            return HttpResponse(page, status=status)
    return JsonResponse(body, status=status)
