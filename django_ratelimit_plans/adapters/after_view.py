"""The work that is left once a view has answered.

A request may be answered before it reaches its limits, as with a 401 or a 404. charge_unreached() charges it
then, so that such requests are not free.

Refunds and ban rules must go by the status that the client gets. Our middleware is the innermost, so that it
knows the user, and one further out may still replace the response, as ConditionalGetMiddleware does with a
304. patch_django_handler() lets us see the final response.

On a DRF view without PlanThrottle, a cached or failed response is charged on the way out too. A request
whose response fails to render is refunded.
"""

from functools import cache, wraps
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.conf.urls.i18n import is_language_prefix_patterns_used
from django.core.handlers.base import BaseHandler
from django.http import HttpRequest, HttpResponse
from django.urls import is_valid_path
from django.utils.translation import get_language

from ..core.errors import logger
from ..identity.caller import Caller
from ..identity.requests import match_of, sends_credentials
from ..limiter import hooks
from ..limiter.admission import admit
from ..limiter.finishing import finish_again
from ..limiter.query import BY_URL, FAILED_AUTHENTICATION
from ..limiter.state import MIDDLEWARE, STATE, RequestState
from ..limiter.steps import Step, has_stored_limits, step_for
from .decision_point import Place, decision_point

TURNED_AWAY = (401, 403, 404)


def has_unreached_limits(state: RequestState, status: int) -> bool:
    """Whether the request was answered before it had met all of its limits.

    A 429 from another limiter, such as one of the view's own throttles, is left uncharged.
    """
    if state.refusal is not None or status == 429:
        return False
    is_due = state.is_postponed or status in TURNED_AWAY
    return bool(state.waiting) or (is_due and not has_stored_limits(state.steps))


def charge_unreached(request: Any, state: RequestState, response: HttpResponse) -> HttpResponse:
    """Charges the limits that the request has missed. Returns the response, or a refusal in its place."""
    status = response.status_code
    step = _step_after_view(request, state, status) if has_unreached_limits(state, status) else None
    refusal = admit(request, state, step, may_sleep=False) if step else None
    if refusal is None:
        return response
    state.turned_away_with = status
    return refusal


def step_without_view(request: Any, status: int = 404) -> Step | None:
    """The step for a path that has no view. None if Django is about to redirect it to one that has."""
    if status == 404 and redirect_target(request):
        return None
    return step_for((), request.method, identified=not sends_credentials(request))


@cache  # each handler's middleware calls this, and one patch is enough
def patch_django_handler() -> None:
    """Wraps BaseHandler.get_response(), which WSGI, ASGI and the test client all go through."""
    handler: Any = BaseHandler
    get_response, get_response_async = handler.get_response, handler.get_response_async

    @wraps(get_response)
    def get_final_response(self: Any, request: Any) -> Any:
        response = get_response(self, request)
        if state := _state_with_work(request, response.status_code):
            _after_response(request, state, response)
        return response

    @wraps(get_response_async)
    async def get_final_response_async(self: Any, request: Any) -> Any:
        response = await get_response_async(self, request)
        if state := _state_with_work(request, response.status_code):
            await sync_to_async(_after_response)(request, state, response)
        return response

    handler.get_response, handler.get_response_async = get_final_response, get_final_response_async


def _step_after_view(request: Any, state: RequestState, status: int) -> Step | None:
    match, method = match_of(request), request.method
    if match is None and not state.waiting:
        return step_without_view(request, status)
    point = decision_point(
        match.func if match else state.view, method, has_middleware=state.finisher == MIDDLEWARE
    )
    groups, with_plans = point.stored.groups, point.stored.with_plans
    if status in (401, 403):
        # A failed login to the usage endpoint is charged too, or it would be a free way to test tokens.
        return step_for(state.waiting, method, groups, FAILED_AUTHENTICATION, True, with_plans)
    if point.place is Place.DECORATOR:
        return point.stored
    if not state.is_postponed:
        return None
    # A cache or an error has answered before the throttles, and perhaps before authentication.
    identified = "auth" in vars(request) or _has_session_user(request, state)
    return step_for((), method, groups, BY_URL, identified, with_plans)


def _has_session_user(request: Any, state: RequestState) -> bool:
    return not sends_credentials(request) and Caller(request, state).user is not None


def redirect_target(request: HttpRequest) -> str:
    """The path once Django has added a slash or a language, or "". The request is counted on its return."""
    urlconf = getattr(request, "urlconf", None) or settings.ROOT_URLCONF
    prefixes = ["", f"/{get_language()}"] if all(is_language_prefix_patterns_used(urlconf)) else [""]
    endings = ["", "/"] if settings.APPEND_SLASH else [""]
    paths = {f"{prefix}{request.path_info}{ending}" for prefix in prefixes for ending in endings}
    return next((path for path in paths - {request.path_info} if is_valid_path(path, urlconf)), "")


def _state_with_work(request: Any, status: int) -> RequestState | None:
    """The request's state, or None if _after_response() would do nothing, which saves ASGI a thread."""
    state: RequestState | None = request.__dict__.get(STATE)
    if state is None or not state.finished:
        return None
    is_replaced = state.status not in (0, status)
    return state if is_replaced or hooks.status_counter.may_count(state, status) else None


def _after_response(request: Any, state: RequestState, response: Any) -> None:
    if state.status not in (0, response.status_code):
        finish_again(state, response, had_view=request.resolver_match is not None)
    try:
        hooks.status_counter.count_response(request, state, response.status_code)
    except Exception:  # the SUBJECT resolver may raise, and this is outside Django's error handling
        logger.exception("Cannot count a response by its status.")
