"""PlanThrottle, and the part of @ratelimit that runs inside DRF."""

from collections.abc import Sequence
from typing import Any

from django.urls import ResolverMatch
from rest_framework.exceptions import APIException, ErrorDetail, Throttled
from rest_framework.throttling import BaseThrottle

from .core.decision import Decision
from .decorators import guard_of
from .limiter.admission import enter
from .limiter.closing import close
from .limiter.declared import Applied
from .limiter.visit import claim, visit_of
from .responses import body_of, custom_response, mark_refused, status_of


class PlanThrottle(BaseThrottle):
    """Applies the caller's plan, once DRF has authenticated the request."""

    def allow_request(self, request: Any, view: Any) -> bool:
        # The handler's own @ratelimit joins in, so that the request makes one call to the store.
        guard = guard_of(getattr(view, request.method.lower(), None))
        enforce(
            request,
            guard.applied(view) if guard else (),
            _groups(getattr(view, "throttle_scope", None)),
            view,
        )
        return True


class Refused(APIException):
    """A block, or a store that is down. `decision` is there for exception handlers."""

    detail: Any

    def __init__(self, decision: Decision) -> None:
        self.decision, self.status_code = decision, status_of(decision)
        body = body_of(decision)
        body["detail"] = body["message"]
        # Set directly, as DRF would turn the number into text.
        self.detail = {
            name: _Seconds(value) if isinstance(value, int) else ErrorDetail(value, self.default_code)
            for name, value in body.items()
        }
        self.wait = decision.retry_after


class RateLimited(Refused, Throttled):
    default_code = "throttled"


class _Seconds(int):
    code = "throttled"  # get_codes() expects one on every value


def enforce(request: Any, applied: Sequence[Applied], groups: tuple[str, ...] = (), view: Any = None) -> None:
    _watch(request, view or request.parser_context.get("view"))
    visit = visit_of(request)
    applied, visit.deferred = [*visit.deferred, *applied], []
    if (refusal := enter(request, applied, groups)) is not None:
        raise refusal_in_drf(request, refusal)


def refusal_in_drf(request: Any, refusal: Decision) -> Refused:
    _watch(request, request.parser_context.get("view"))
    visit_of(request).refusal = refusal
    return (RateLimited if status_of(refusal) == 429 else Refused)(refusal)


def enforce_deferred_in(view_class: Any) -> None:
    """Has the class decide the limits of a decorator around it, even if it has no PlanThrottle."""
    check_throttles = view_class.check_throttles
    if getattr(check_throttles, "enforces_deferred", False):
        return

    def with_deferred(view: Any, request: Any) -> None:
        check_throttles(view, request)
        if visit_of(request).deferred:
            enforce(request, (), (), view)

    with_deferred.enforces_deferred = True  # type: ignore[attr-defined]
    view_class.check_throttles = with_deferred


def has_throttle(view: Any) -> bool:
    """`view` is what as_view() returned."""
    classes = view.initkwargs.get("throttle_classes", view.cls.throttle_classes)
    # A property can be judged only on a request; assume that it keeps the default.
    return not isinstance(classes, list | tuple) or any(
        isinstance(c, type) and issubclass(c, PlanThrottle) for c in classes
    )


def groups_of(match: ResolverMatch | None) -> tuple[str, ...]:
    """The endpoints that PlanThrottle names for this view."""
    view: Any = match and match.func
    if not hasattr(view, "initkwargs") or not has_throttle(view):
        return ()
    return _groups(view.initkwargs.get("throttle_scope", getattr(view.cls, "throttle_scope", None)))


def _groups(scope: object) -> tuple[str, ...]:
    return ("default", scope.lower()) if isinstance(scope, str) else ("default",)


def _watch(request: Any, view: Any) -> None:
    """DRF tells a throttle nothing of the outcome, so this request's view object is made to."""
    if not hasattr(view, "finalize_response") or "finalize_response" in vars(view):
        return
    outermost = claim(request)
    finalize_response, raise_uncaught_exception = view.finalize_response, view.raise_uncaught_exception

    def finalize(request: Any, response: Any, *args: Any, **kwargs: Any) -> Any:
        if (refusal := visit_of(request).refusal) is not None:
            response = custom_response(request, refusal) or response
            mark_refused(response, refusal)
        outcome: object = None
        try:
            outcome = finalize_response(request, response, *args, **kwargs)
            return outcome
        except Exception as error:
            outcome = error
            raise
        finally:
            if outermost:
                close(request, outcome)

    def fail(error: Exception) -> None:
        close(view.request, error)
        raise_uncaught_exception(error)

    view.finalize_response = finalize
    if outermost:
        view.raise_uncaught_exception = fail
