"""DRF. It authenticates inside the view, so limits on its views are decided at its throttling step."""

import inspect
from typing import Any, NoReturn

from rest_framework.exceptions import APIException, ErrorDetail, Throttled
from rest_framework.settings import api_settings
from rest_framework.throttling import BaseThrottle

from ..core.decision import Decision
from ..identity.requests import django_request
from ..limiter.admission import admit, enter
from ..limiter.code_limits import BoundLimit
from ..limiter.entry_points import EntryPoint, decorator_entry_point, entry_point
from ..limiter.finishing import finish
from ..limiter.responses import add_refusal_headers, body_of, custom_response, status_of
from ..limiter.state import VIEW, RequestState, begin, state_of
from .stacks import outermost_stack


class PlanThrottle(BaseThrottle):
    """Applies the caller's plan, once DRF has authenticated the request."""

    def allow_request(self, request: Any, view: Any) -> bool:
        # The handler's own @ratelimit is decided here too, so that the request makes one call to the store.
        stack = outermost_stack(getattr(view, request.method.lower(), None))
        groups = _groups(getattr(view, "throttle_scope", None))
        state, entry = arrive(request, stack.bound(type(view)) if stack else (), groups, view)
        enter(request, state, entry, raise_refusal)
        return True


class Refused(APIException):
    """A block, or a store that is down. `decision` is there for the project's exception handler."""

    detail: Any

    def __init__(self, decision: Decision) -> None:
        self.decision, self.status_code = decision, status_of(decision)
        body = body_of(decision)
        body["detail"] = body["message"]
        # APIException.__init__() is skipped, as it would turn the number into text.
        self.detail = {
            name: _Seconds(value) if isinstance(value, int) else ErrorDetail(value, self.default_code)
            for name, value in body.items()
        }
        self.wait = decision.retry_after


class RateLimited(Refused, Throttled):
    default_code = "throttled"


class _Seconds(int):
    code = "throttled"  # get_codes() expects one on every value


def arrive(
    request: Any, limits: tuple[BoundLimit, ...], groups: tuple[str, ...] = (), view: Any = None
) -> tuple[RequestState, EntryPoint]:
    """For a request that DRF has authenticated. The entry point includes the limits that waited for that."""
    state = _follow_response(request, view or request.parser_context.get("view"))
    limits, state.deferred = (*state.deferred, *limits), ()
    if limits:
        vars(django_request(request)).setdefault("limited", False)
    return state, entry_point_for(limits, request.method, groups)


def entry_point_for(limits: tuple[BoundLimit, ...], method: str, groups: tuple[str, ...]) -> EntryPoint:
    return entry_point(limits, method, groups) if groups else decorator_entry_point(limits, method)


def raise_refusal(request: Any, refusal: Decision) -> NoReturn:
    """Inside a DRF view a refusal is an exception, so that the project's exception handler sees it."""
    _follow_response(request, request.parser_context.get("view")).refusal = refusal
    raise (RateLimited if status_of(refusal) == 429 else Refused)(refusal)


def defer(view_class: Any, state: RequestState, limits: tuple[BoundLimit, ...]) -> None:
    """Has the view decide the limits of a decorator around it, even if it has no PlanThrottle."""
    state.deferred += limits
    check_throttles = view_class.check_throttles
    if getattr(check_throttles, "decides_deferred", False):
        return

    def check_throttles_and_deferred(view: Any, request: Any) -> None:
        check_throttles(view, request)
        if state_of(request).deferred:
            enter(request, *arrive(request, (), (), view), raise_refusal)

    check_throttles_and_deferred.decides_deferred = True  # type: ignore[attr-defined]
    view_class.check_throttles = check_throttles_and_deferred


def after_view(request: Any, state: RequestState, response: Any) -> Any:
    """A 401 or 403 never reaches the throttling step. The deferred limits count it all the same."""
    if not state.deferred or response.status_code not in (401, 403):
        return response
    groups = groups_of(request.resolver_match.func) if request.resolver_match else ()
    refusal, _ = admit(request, state, entry_point_for(state.deferred, request.method, groups))
    return response if refusal is None else refusal


def groups_of(view: Any) -> tuple[str, ...]:
    """The endpoints that PlanThrottle names on an as_view() function, or none if it lacks that throttle."""
    if not hasattr(view, "initkwargs"):
        return ()
    throttles = view.initkwargs.get("throttle_classes", view.cls.throttle_classes)
    # A property can be read only on a request, so it is taken to keep the default.
    if isinstance(throttles, list | tuple) and not _has_plan_throttle(throttles):
        return ()
    return _groups(view.initkwargs.get("throttle_scope", getattr(view.cls, "throttle_scope", None)))


def is_default_throttle() -> bool:
    return _has_plan_throttle(api_settings.DEFAULT_THROTTLE_CLASSES)


def function_of(handler: Any) -> Any:
    """The function that @api_view made this handler from, or None."""
    if getattr(handler, "__module__", "") != "rest_framework.decorators":
        return None
    return inspect.getclosurevars(inspect.unwrap(handler)).nonlocals.get("func")


def _has_plan_throttle(throttles: Any) -> bool:
    return any(isinstance(each, type) and issubclass(each, PlanThrottle) for each in throttles)


def _groups(scope: object) -> tuple[str, ...]:
    return ("default", scope.lower()) if isinstance(scope, str) else ("default",)


def _follow_response(request: Any, view: Any) -> RequestState:
    """DRF never shows a throttle the response, so this patches the view object of this one request."""
    if not hasattr(view, "finalize_response") or "finalize_response" in vars(view):
        return state_of(request)
    state, must_finish = begin(django_request(request), VIEW)
    finalize_response, raise_uncaught_exception = view.finalize_response, view.raise_uncaught_exception

    def finalize_and_finish(request: Any, response: Any, *args: Any, **kwargs: Any) -> Any:
        if state.refusal is not None:
            response = custom_response(request, state.refusal) or response
            add_refusal_headers(response, state.refusal)
        outcome: object = None
        try:
            outcome = finalize_response(request, response, *args, **kwargs)
            return outcome
        except Exception as error:
            outcome = error
            raise
        finally:
            if must_finish:
                finish(state, outcome)

    def finish_and_raise(error: Exception) -> None:
        finish(state, error)
        raise_uncaught_exception(error)

    view.finalize_response = finalize_and_finish
    if must_finish:
        view.raise_uncaught_exception = finish_and_raise
    return state
