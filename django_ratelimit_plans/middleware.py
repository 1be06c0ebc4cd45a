"""RateLimitMiddleware: stored limits for every view, and the 429 for a locked login."""

from collections.abc import Callable, Sequence
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.urls import is_valid_path

from . import stores
from .backends import LoginRefused
from .conf import conf
from .decorators import guard_of, is_drf
from .limiter.admission import admit, aenter, enter, nothing_applies
from .limiter.closing import aclose, close
from .limiter.declared import Applied
from .login.attempt import Attempt
from .login.devices import set_cookie
from .responses import refuse

_TURNED_AWAY = (401, 403, 404)


class RateLimitMiddleware:
    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self.get_response = get_response
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)
            self.process_view = self._aprocess_view  # type: ignore[method-assign,assignment]
        if conf().enabled:
            stores.verify()

    def __call__(self, request: Any) -> Any:
        request._ratelimit_claimed = "middleware"
        if self._is_async:
            return self._acall(request)
        response = None
        try:
            response = self.get_response(request)
            if response.status_code in _TURNED_AWAY or "_ratelimit_login" in request.__dict__:
                response = _on_the_way_out(request, response)
            return response
        finally:
            close(request, response)

    async def _acall(self, request: HttpRequest) -> Any:
        response = None
        try:
            response = await self.get_response(request)
            if response.status_code in _TURNED_AWAY or "_ratelimit_login" in request.__dict__:
                response = await sync_to_async(_on_the_way_out)(request, response)
            return response
        finally:
            await aclose(request, response)

    def process_view(self, request: HttpRequest, view: Any, args: Any, kwargs: Any) -> HttpResponse | None:
        if (task := _task(request, view)) and (
            refusal := enter(request, task[0], identify=task[1])
        ) is not None:
            return refuse(request, refusal)
        return None

    async def _aprocess_view(
        self, request: HttpRequest, view: Any, args: Any, kwargs: Any
    ) -> HttpResponse | None:
        if (task := _task(request, view)) and (
            refusal := await aenter(request, task[0], identify=task[1])
        ) is not None:
            return await sync_to_async(refuse)(request, refusal)
        return None

    def process_exception(self, request: Any, exception: Exception) -> HttpResponse | None:
        if isinstance(exception, LoginRefused):
            request.__dict__.pop("_ratelimit_login", None)
            return refuse(request, exception.refusal)
        return None


def _task(request: HttpRequest, view: Any) -> tuple[Sequence[Applied], bool] | None:
    """The limits in code to decide along with the stored ones, and whether the caller can be identified."""
    if _left_to_ninja(request, view) or nothing_applies(request):
        return None
    if is_drf(getattr(view, "cls", None)):
        from .throttling import has_throttle

        return None if has_throttle(view) else ((), False)
    guard = guard_of(view)
    return guard.applied() if guard else (), True


def _left_to_ninja(request: HttpRequest, view: Any) -> bool:
    if getattr(view, "__module__", "") != "ninja.operation":
        return False
    from .contrib.ninja import throttled_methods

    return request.method in throttled_methods(view)


def _on_the_way_out(request: Any, response: HttpResponse) -> HttpResponse:
    attempt: Attempt | None = getattr(request, "_ratelimit_login", None)
    if attempt and attempt.refusal is not None:  # its exception was caught, or raised outside the view
        return refuse(request, attempt.refusal)
    if response.status_code in _TURNED_AWAY:
        response = _charge_uncounted(request, response)
    if attempt:
        set_cookie(request, response, attempt.name, attempt.client)
    return response


def _charge_uncounted(request: Any, response: HttpResponse) -> HttpResponse:
    """For a request that was turned away before anything counted it, or whose path leads nowhere."""
    visit, match = getattr(request, "_ratelimit", None), request.resolver_match
    if (visit and visit.decided) or (response.status_code == 404 and (match or _will_be_redirected(request))):
        return response
    groups: tuple[str, ...] = ("default",) if match and _left_to_ninja(request, match.func) else ()
    if match and is_drf(getattr(match.func, "cls", None)):
        from .throttling import groups_of

        if not (groups := groups_of(match)):
            return response
    # No view has checked the credentials of a request whose path leads nowhere, so do not guess.
    identify = match is not None or "HTTP_AUTHORIZATION" not in request.META
    refusal, _ = admit(request, (), groups, identify, turned_away=True)
    return response if refusal is None else refuse(request, refusal)


def _will_be_redirected(request: HttpRequest) -> bool:
    """It comes back with a slash, and is counted then, for the right caller."""
    return bool(
        settings.APPEND_SLASH and is_valid_path(f"{request.path_info}/", getattr(request, "urlconf", None))
    )
