"""RateLimitMiddleware: stored limits for every view, and the 429 for a locked login."""

from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.http import HttpRequest, HttpResponse

from . import stores
from .adapters.frameworks import is_drf_view
from .adapters.shutdown import watch_uvicorn
from .adapters.views import TURNED_AWAY, entry_after_view, entry_before_view
from .conf import conf
from .core.errors import LimitExceeded
from .limiter.admission import (
    address_may_be_banned,
    admit,
    aenter,
    enter,
    refuse_banned_address,
    refuse_in_view,
)
from .limiter.finishing import afinish, finish
from .limiter.responses import refusal_response
from .limiter.state import MIDDLEWARE, RequestState, begin, current_request, state_of
from .login.attempt import LoginRefused
from .login.devices import set_cookie


class RateLimitMiddleware:
    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self.get_response = get_response
        self._is_async = iscoroutinefunction(get_response)
        self._has_served = False
        if self._is_async:
            markcoroutinefunction(self)
            self.process_view = self._aprocess_view  # type: ignore[method-assign,assignment]
        if conf().enabled:
            stores.get_store()  # so that settings which give no working store fail at start-up

    def __call__(self, request: HttpRequest) -> Any:
        state, _ = begin(request, MIDDLEWARE)
        if self._is_async:
            return self._acall(request, state)
        response, token = None, current_request.set(request)
        try:
            response = self.get_response(request)
            if _needs_after_view(state, response):
                response = _after_view(request, state, response)
            return response
        finally:
            current_request.reset(token)
            finish(state, response)

    async def _acall(self, request: HttpRequest, state: RequestState) -> Any:
        if not self._has_served:
            self._has_served = True
            watch_uvicorn()
        response, token = None, current_request.set(request)
        try:
            response = await self.get_response(request)
            if _needs_after_view(state, response):
                response = await sync_to_async(_after_view)(request, state, response)
            return response
        finally:
            current_request.reset(token)
            await afinish(state, response)

    def process_view(self, request: HttpRequest, view: Any, args: Any, kwargs: Any) -> HttpResponse | None:
        if entry := entry_before_view(request, view):
            return enter(request, state_of(request), entry)
        return refuse_banned_address(request, state_of(request)) if address_may_be_banned(request) else None

    @markcoroutinefunction  # sentry-sdk before 2.65 wraps it in a sync function, which inherits this mark
    async def _aprocess_view(
        self, request: HttpRequest, view: Any, args: Any, kwargs: Any
    ) -> HttpResponse | None:
        if entry := entry_before_view(request, view):
            return await aenter(request, state_of(request), entry)
        if address_may_be_banned(request):
            return await sync_to_async(refuse_banned_address)(request, state_of(request))
        return None

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        if isinstance(exception, LimitExceeded):
            return refuse_in_view(request, state_of(request), exception)
        if isinstance(exception, LoginRefused):
            state_of(request).login_refusal = None
            return refusal_response(request, exception.refusal)
        return None


def _needs_after_view(state: RequestState, response: HttpResponse) -> bool:
    """Whether _after_view() could have anything to do. Under ASGI, asking it takes a thread."""
    return _is_uncounted(state, response) or state.login_refusal is not None or bool(state.device_tags)


def _is_uncounted(state: RequestState, response: HttpResponse) -> bool:
    if state.entries or state.refusal is not None:
        return False
    return response.status_code in TURNED_AWAY or state.postponed is not None


def _takes_cookie(request: HttpRequest, response: HttpResponse) -> bool:
    # A cache would hand the cookie to strangers, or would not store the page because of it.
    directives = response.get("Cache-Control", "").lower()
    if request.method in ("GET", "HEAD") and "private" not in directives and "no-store" not in directives:
        return False
    # An API's answer stays as it was, unless it starts a session or goes to a browser, which sends Origin.
    starts_session = getattr(getattr(request, "session", None), "modified", False)
    is_api = is_drf_view(getattr(request.resolver_match, "func", None))
    return not is_api or starts_session or "HTTP_ORIGIN" in request.META


def _after_view(request: HttpRequest, state: RequestState, response: HttpResponse) -> HttpResponse:
    if state.login_refusal is not None:  # its exception was caught, or was raised outside the view
        return refusal_response(request, state.login_refusal)
    if _is_uncounted(state, response) and (entry := entry_after_view(request, response.status_code)):
        refusal, _ = admit(request, state, entry)
        if refusal is not None:
            state.turned_away_with, response = response.status_code, refusal
    if state.device_tags and _takes_cookie(request, response):
        set_cookie(request, response, state.device_tags)
    return response
