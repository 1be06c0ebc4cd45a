"""DRF. It authenticates inside the view, so limits on its views are decided at its throttling step."""

import inspect
from typing import Any, NoReturn

from rest_framework.exceptions import APIException, ErrorDetail, Throttled
from rest_framework.settings import api_settings
from rest_framework.throttling import BaseThrottle

from ..core.decision import Decision
from ..core.errors import LimitExceeded
from ..identity.requests import django_request
from ..limiter.admission import admit, enter, refuse_in_view
from ..limiter.code_limits import BoundLimit
from ..limiter.entry_points import EntryPoint, decorator_entry_point, entry_point
from ..limiter.evaluation import BY_URL
from ..limiter.finishing import finish
from ..limiter.responses import body_of, complete_refusal, custom_response, status_of
from ..limiter.state import VIEW, RequestState, begin, state_of
from .frameworks import is_drf_view
from .stacks import outermost_stack


class PlanThrottle(BaseThrottle):
    """Applies the caller's plan, once DRF has authenticated the request."""

    def allow_request(self, request: Any, view: Any) -> bool:
        _decide(request, view, _stored_entry(request.method, getattr(view, "throttle_scope", None)))
        return True


class Refused(APIException):
    """A 402, a 403 or a 503. `decision` is there for the project's exception handler."""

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
        self.wait = decision.retry_after or None


class RateLimited(Refused, Throttled):
    default_code = "throttled"


class _Seconds(int):
    code = "throttled"  # get_codes() expects one on every value


def arrive(
    request: Any, limits: tuple[BoundLimit, ...], stored: EntryPoint | None = None, view: Any = None
) -> tuple[RequestState, EntryPoint]:
    """For a request that DRF has authenticated. The entry point includes the limits that waited for that."""
    state = _follow_response(request, view or request.parser_context.get("view"))
    limits, state.deferred = (*state.deferred, *limits), ()
    if limits:
        vars(django_request(request)).setdefault("limited", False)
    return state, entry_point_for(limits, request.method, stored)


def entry_point_for(limits: tuple[BoundLimit, ...], method: str, stored: EntryPoint | None) -> EntryPoint:
    """`stored` is what PlanThrottle or the middleware brings, if either does."""
    if stored is None:
        return decorator_entry_point(limits, method)
    return stored.with_limits(limits) if limits else stored


def raise_refusal(request: Any, refusal: Decision) -> NoReturn:
    """Inside a DRF view a refusal is an exception, so that the project's exception handler sees it."""
    _follow_response(request, request.parser_context.get("view")).refusal = refusal
    raise (RateLimited if status_of(refusal) == 429 else Refused)(refusal)


def defer(view_class: Any, state: RequestState, limits: tuple[BoundLimit, ...]) -> None:
    """Has the view decide the limits of a decorator around it, even if it has no PlanThrottle."""
    state.deferred += limits
    decide_after_throttles(view_class)


def decide_after_throttles(view_class: Any) -> None:
    """Patches the class to decide what is still waiting once its throttles have run. It does so only once."""
    if getattr(view_class.check_throttles, "decides_limits", None) is True:
        return
    own = vars(view_class).get("check_throttles")

    def check_throttles(view: Any, request: Any) -> None:
        state = state_of(request)
        is_postponed, entries_before = state.postponed is not None, len(state.entries)
        state.postponed = None  # what its own throttles refuse is not charged afterwards
        if own:
            own(view, request)
        else:  # looked up each time, as a project's test may replace it for a while
            super(view_class, view).check_throttles(request)
        if is_postponed and not state.entries[entries_before:]:
            scope, has_throttles = getattr(view, "throttle_scope", None), bool(view.get_throttles())
            _decide(request, view, _stored_entry(request.method, scope, False, has_throttles))
        elif state.deferred:
            enter(request, *arrive(request, (), None, view), raise_refusal)

    check_throttles.decides_limits = True  # type: ignore[attr-defined]
    view_class.check_throttles = check_throttles


def after_view(request: Any, state: RequestState, response: Any) -> Any:
    """A 401 or 403 never reaches the throttling step. The deferred limits count it all the same."""
    if not state.deferred or response.status_code not in (401, 403):
        return response
    view, stored = getattr(request.resolver_match, "func", None), state.postponed
    if is_drf_view(view) and may_run_plan_throttle(view):
        stored = expected_entry(view, request.method)
    refusal, _ = admit(request, state, entry_point_for(state.deferred, request.method, stored))
    if refusal is None:
        return response
    state.turned_away_with = response.status_code
    return refusal


def expected_entry(view: Any, method: str) -> EntryPoint:
    """The stored limits of an as_view() function, as far as they can be told without running it."""
    scope, throttles = _option(view, "throttle_scope"), _option(view, "throttle_classes")
    return _stored_entry(method, scope, may_run_plan_throttle(view), bool(throttles))


def may_run_plan_throttle(view: Any) -> bool:
    throttles = _option(view, "throttle_classes")
    # A property can be read only on a request, so it is taken to keep the default.
    return _has_plan_throttle(throttles if isinstance(throttles, list | tuple) else default_throttles())


def always_runs_plan_throttle(view: Any) -> bool:
    is_listed = isinstance(_option(view, "throttle_classes"), list | tuple) and may_run_plan_throttle(view)
    definers = [kind for kind in view.cls.__mro__ if vars(kind).keys() & {"get_throttles", "check_throttles"}]
    return is_listed and len(definers) == 1  # which is APIView


def default_throttles() -> Any:
    return api_settings.DEFAULT_THROTTLE_CLASSES


def function_of(handler: Any) -> Any:
    """The function that @api_view made this handler from, or None."""
    if getattr(handler, "__module__", "") != "rest_framework.decorators":
        return None
    return inspect.getclosurevars(inspect.unwrap(handler)).nonlocals.get("func")


def _has_plan_throttle(throttles: Any) -> bool:
    return any(isinstance(each, type) and issubclass(each, PlanThrottle) for each in throttles)


def _option(view: Any, name: str) -> Any:
    return getattr(view, "initkwargs", {}).get(name, getattr(view.cls, name, None))


def _stored_entry(method: str, scope: object, in_default: bool = True, with_plans: bool = True) -> EntryPoint:
    groups: tuple[str, ...] = ("default",) if in_default else ()
    if isinstance(scope, str):
        groups += (scope.lower(),)
    return entry_point((), method, groups, BY_URL, True, with_plans)


def _decide(request: Any, view: Any, stored: EntryPoint) -> None:
    # The handler's own @ratelimit is decided here too, so that the request makes one call to the store.
    stack = outermost_stack(getattr(view, request.method.lower(), None))
    state, entry = arrive(request, stack.bound(type(view)) if stack else (), stored, view)
    enter(request, state, entry, raise_refusal)


def _follow_response(request: Any, view: Any) -> RequestState:
    """DRF never shows a throttle the response, so this patches the view object of this one request."""
    if not hasattr(view, "finalize_response") or "finalize_response" in vars(view):
        return state_of(request)
    state, must_finish = begin(django_request(request), VIEW)
    finalize_response, raise_uncaught_exception = view.finalize_response, view.raise_uncaught_exception

    def finalize_and_finish(request: Any, response: Any, *args: Any, **kwargs: Any) -> Any:
        if state.refusal is not None:
            response = custom_response(request, state.refusal) or response
            complete_refusal(request, response, state.refusal)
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

    def handle_exception(error: Exception) -> Any:
        try:
            if isinstance(error, LimitExceeded):
                refuse_in_view(request, state, error, raise_refusal)
        except Refused as refused:
            error = refused
        return type(view).handle_exception(view, error)

    def finish_and_raise(error: Exception) -> None:
        finish(state, error)
        raise_uncaught_exception(error)

    view.finalize_response, view.handle_exception = finalize_and_finish, handle_exception
    if must_finish:
        view.raise_uncaught_exception = finish_and_raise
    return state
