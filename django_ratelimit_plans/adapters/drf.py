"""DRF. It authenticates inside the view, so limits on its views are decided at its throttling step.

A view whose throttles are empty meets only the limits for everyone. If the caller's plan replaces such a
limit on other views, it has a counter of its own here.
"""

from typing import Any, NoReturn

from rest_framework.exceptions import APIException, ErrorDetail, Throttled
from rest_framework.throttling import BaseThrottle

from ..core.decision import Decision
from ..core.errors import LimitExceeded
from ..identity.requests import django_request, match_of
from ..limiter.admission import admit
from ..limiter.finishing import finish
from ..limiter.refusing import refuse_in_view
from ..limiter.responses import body_of, complete_refusal, custom_response, status_of
from ..limiter.state import MIDDLEWARE, VIEW, RequestState, begin, state_of
from ..limiter.steps import Step, has_stored_limits
from .decision_point import decision_point
from .frameworks import throttle_step
from .stacks import Limits, limits_of_handler

_patches: set[Any] = set()  # the functions that decide_after_throttles() has put on view classes


class PlanThrottle(BaseThrottle):
    """Applies the caller's plan, once DRF has authenticated the request."""

    applies_plans = True  # frameworks.py knows the class by this, since it may not import DRF

    def allow_request(self, request: Any, view: Any) -> bool:
        _decide(request, view, throttle_step(request.method, getattr(view, "throttle_scope", None)))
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


def arrive(request: Any, limits: Limits, view: Any = None) -> tuple[RequestState, Step | None]:
    """Returns the state, and the step for a decorator that is reached after DRF has authenticated.

    The step also has the limits of any decorators around the view, which have been waiting for that.
    """
    state = _follow_response(request, view or request.parser_context.get("view"))
    vars(django_request(request)).setdefault("limited", False)
    match = match_of(request)
    point = decision_point(match and match.func, request.method, has_middleware=state.finisher == MIDDLEWARE)
    step, state.waiting = point.at_decorator(state.waiting + limits, state.steps), ()
    return state, step


def raise_refusal(request: Any, refusal: Decision) -> NoReturn:
    """Inside a DRF view a refusal is an exception, so that the project's exception handler sees it."""
    _follow_response(request, request.parser_context.get("view")).refusal = refusal
    raise (RateLimited if status_of(refusal) == 429 else Refused)(refusal)


def decide_after_throttles(view_class: Any) -> None:
    """Patches the class to decide what is still waiting once its throttles have run. It does so only once."""
    if view_class.check_throttles in _patches:
        return
    own = vars(view_class).get("check_throttles")

    def check_throttles(view: Any, request: Any) -> None:
        state, outermost = state_of(request), type(view).check_throttles
        steps_before, is_postponed = len(state.steps), state.is_postponed
        state.is_postponed = False  # a request that one of the view's own throttles refuses costs nothing
        if own:
            own(view, request)
        else:  # looked up each time, as a project's test may replace it for a while
            super(view_class, view).check_throttles(request)
        if outermost is not check_throttles and outermost in _patches:
            return  # a subclass is patched too, and decides once all of its throttles have run
        if is_postponed and not has_stored_limits(state.steps[steps_before:]):
            scope, has_throttles = getattr(view, "throttle_scope", None), bool(view.get_throttles())
            _decide(request, view, throttle_step(request.method, scope, False, has_throttles))
        elif state.waiting and (step := arrive(request, (), view)[1]):
            admit(request, state, step, raise_refusal)

    _patches.add(check_throttles)
    view_class.check_throttles = check_throttles


def _decide(request: Any, view: Any, stored: Step) -> None:
    """Decides the stored limits, those that are waiting and those on the handler, all in one step."""
    state, handler = _follow_response(request, view), getattr(view, request.method.lower(), None)
    limits = state.waiting + limits_of_handler(getattr(handler, "__func__", handler), view.__class__)
    state.waiting, state.is_postponed = (), False
    if limits:
        vars(django_request(request)).setdefault("limited", False)
    admit(request, state, stored.with_limits(limits) if limits else stored, raise_refusal)


def _follow_response(request: Any, view: Any) -> RequestState:
    """Patches this request's view object, so that a refusal is completed and the request is finished.

    The patch is needed because DRF never shows a throttle the response. Returns the request's state.
    """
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
                raise_refusal(request, refuse_in_view(state, error))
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
