"""RateLimitMiddleware: stored limits for every view, and the 429 for a locked login."""

from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.http import HttpRequest, HttpResponse

from . import stores
from .adapters.after_view import TURNED_AWAY, charge_unreached, has_unreached_limits, patch_django_handler
from .adapters.decision_point import Place, decision_point
from .conf import conf
from .core.errors import LimitExceeded
from .db.lifecycle import watch_uvicorn
from .limiter.admission import aadmit, admit, may_bar_address, nothing_applies, refuse_barred_address
from .limiter.finishing import afinish, finish
from .limiter.refusing import refuse_in_view
from .limiter.responses import refusal_response
from .limiter.state import MIDDLEWARE, STATE, RequestState, begin, current_request, state_of
from .limiter.steps import Step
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
        patch_django_handler()  # a middleware further out may change the status, and so a refund
        if conf().enabled:
            stores.get_store()  # so that settings which give no working store fail at start-up

    def __call__(self, request: HttpRequest) -> Any:
        state, _ = begin(request, MIDDLEWARE)
        if self._is_async:
            return self._acall(request, state)
        response, token = None, current_request.set(request)
        try:
            response = self.get_response(request)
            if _needs_after_view(state, response.status_code):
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
            if _needs_after_view(state, response.status_code):
                response = await sync_to_async(_after_view)(request, state, response)
            return response
        finally:
            current_request.reset(token)
            await afinish(state, response)

    def process_view(self, request: Any, view: Any, args: Any, kwargs: Any) -> HttpResponse | None:
        state, step = _step_before_view(request, view)
        if step:
            return admit(request, state, step)
        return refuse_barred_address(request, state) if may_bar_address(request) else None

    @markcoroutinefunction  # sentry-sdk before 2.65 wraps it in a sync function, which inherits this mark
    async def _aprocess_view(self, request: Any, view: Any, args: Any, kwargs: Any) -> HttpResponse | None:
        state, step = _step_before_view(request, view)
        if step:
            return None if nothing_applies(request) else await aadmit(request, state, step)
        return (
            await sync_to_async(refuse_barred_address)(request, state) if may_bar_address(request) else None
        )

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        if isinstance(exception, LimitExceeded):
            return refusal_response(request, refuse_in_view(state_of(request), exception))
        if isinstance(exception, LoginRefused):
            state_of(request).login_refusal = None
            return refusal_response(request, exception.refusal)
        return None


def _step_before_view(request: Any, view: Any) -> tuple[RequestState, Step | None]:
    """Returns the request's state, and the limits to decide now, or None if they are all decided later."""
    state = request.__dict__.get(STATE) or state_of(request)
    point = decision_point(view, request.method, has_middleware=True)
    state.is_postponed = point.is_postponed
    if point.is_postponed and point.place is Place.DRF:
        from .adapters.drf import decide_after_throttles  # DRF is optional

        decide_after_throttles(view.cls)
    return state, point.middleware_step


def _needs_after_view(state: RequestState, status: int) -> bool:
    """Whether _after_view() has anything to do. Under ASGI, not calling it saves a thread."""
    if state.login_refusal is not None or state.device_tags:
        return True
    may_be_unreached = state.is_postponed or state.waiting or status in TURNED_AWAY
    return bool(may_be_unreached) and has_unreached_limits(state, status)


def _after_view(request: HttpRequest, state: RequestState, response: HttpResponse) -> HttpResponse:
    if state.login_refusal is not None:  # its exception was caught, or was raised outside the view
        return refusal_response(request, state.login_refusal)
    response = charge_unreached(request, state, response)
    if state.device_tags:
        set_cookie(request, response, state.device_tags)
    return response
