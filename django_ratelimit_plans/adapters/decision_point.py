"""DecisionPoint: where a view's stored limits are decided, and which limits in code go in that call.

A decision point is worked out once for each view and method. Requests follow it, and explain reads it.
"""

from enum import Enum, auto
from functools import lru_cache
from typing import Any

from ..limiter.query import BY_GROUP, BY_URL
from ..limiter.steps import Step, has_stored_limits, step_for
from .frameworks import (
    always_runs_plan_throttle,
    class_of,
    declared_step,
    function_of,
    is_drf_view,
    is_ninja_view,
    may_run_plan_throttle,
)
from .stacks import Limits, limits_of_handler, limits_on, outermost_stack, stacks_on


class Place(Enum):
    """Where the stored limits are decided: as early as possible, but not before the caller is known."""

    FIRST = auto()  # in the middleware, or without it in the first decorator
    DECORATOR = auto()  # in the first decorator that names an endpoint, as outer ones may authenticate
    DRF = auto()  # at DRF's throttling step
    NINJA = auto()  # after Ninja's own checks


class DecisionPoint:
    """Get one from decision_point(). `view` is what the URL leads to, or None if that is not known."""

    def __init__(self, view: Any, method: str, *, has_middleware: bool) -> None:
        self._view, self._method, self._has_middleware = view, method, has_middleware
        self._outer, self._inner = _decorators_of(view, method)
        self.place = Place.FIRST
        self.stored = step_for((), method)  # the stored limits alone
        self.is_postponed = False  # the middleware leaves them to a step that the request may never reach
        self.middleware_step: Step | None = None

        front = stack.limits_for[None] if (stack := outermost_stack(view)) else ()
        if is_drf_view(view):
            self.place, self.stored = Place.DRF, declared_step(view, method)
            self.is_postponed = not always_runs_plan_throttle(view)
        elif has_middleware and is_ninja_view(view):
            self._decide_in_ninja()
        elif (
            has_middleware
            and not self._names_endpoint([front])
            and self._names_endpoint(_declared(view, method))
        ):
            self.place, self.is_postponed = Place.DECORATOR, True
            self.middleware_step = step_for((), method, (), BY_GROUP)  # only blocks and bans
        if self.place is Place.FIRST:
            # A decorator on the very outside goes with the stored limits, so that the request makes one call.
            self.middleware_step = self.stored.with_limits(front)

    @lru_cache(maxsize=4096)  # noqa: B019 (decision points are cached for as long)
    def at_decorator(self, limits: Limits, passed: tuple[Step, ...]) -> Step | None:
        """The step for a decorator that has these limits, or None if the `passed` steps have left it nothing.

        The decorator may be on the view, or on a function that the view calls.
        """
        met = dict.fromkeys(each for step in passed for each in step.limits)
        limits = tuple(each for each in limits if each not in met)
        if not limits:
            return None
        own = step_for(limits, self._method, (), BY_GROUP)
        if self.place in (Place.DECORATOR, Place.NINJA) and not has_stored_limits(passed):
            with_stored = bool(own.groups)
        else:  # with block=False a decorator refuses nothing, not even for the stored limits on its URL
            with_stored = bool(own.blocking or not own.non_blocking)
        if with_stored:
            # Quotas that share a name are evaluated together, so that their usage is recorded once.
            names = {each.limit.name for each in own.blocking} - {None}
            limits = tuple(each for each in met if each.limit.name in names and each.limit.block) + limits
            with_plans = all(step.with_plans for step in (self.stored, *passed))
            return step_for(limits, self._method, (), BY_URL, True, with_plans)
        return own if own.blocking or own.non_blocking else None

    def steps(self) -> tuple[Step, ...]:
        """The steps, in order, of a request that gets as far as the view's own code."""
        passed: tuple[Step, ...] = (
            (self.middleware_step,) if self.middleware_step and self._has_middleware else ()
        )
        outer = self._outer
        if self.place is Place.DRF:
            # The decorators around a DRF view all wait for its throttling step.
            outer = [tuple(dict.fromkeys(each for limits in outer for each in limits))]
            if self._has_middleware or may_run_plan_throttle(self._view):
                own = limits_of_handler(_handler_of(self._view, self._method), class_of(self._view))
                passed = (self.stored.with_limits(outer[0] + own),)
        passed = self._through(outer, passed)
        if self.place is Place.NINJA:
            passed += (self.stored,)
        return self._through(self._inner, passed)

    def _through(self, decorators: list[Limits], passed: tuple[Step, ...]) -> tuple[Step, ...]:
        for limits in decorators:
            passed += (step,) if (step := self.at_decorator(limits, passed)) else ()
        return passed

    def _names_endpoint(self, decorators: list[Limits]) -> bool:
        """Whether any of the decorators names an endpoint: it has a group or a name, or it is bare."""
        return any(step_for(limits, self._method).groups for limits in decorators)

    def _decide_in_ninja(self) -> None:
        from . import ninja

        if operation := ninja.operation_of(self._view, self._method):
            self.place, self.stored = Place.NINJA, step_for((), self._method, ninja.groups_of(operation))
            self.is_postponed = True
            ninja.decide_after_checks(operation)


decision_point = lru_cache(maxsize=4096)(DecisionPoint)


def lifts_plans(view: Any) -> bool:
    """Whether the view is a DRF view with empty throttle_classes, to which plans' limits do not apply."""
    return not decision_point(view, "GET", has_middleware=False).stored.with_plans


def has_own_throttles(view: Any) -> bool:
    """Whether the view is a DRF view that has throttles, but may not run PlanThrottle among them."""
    point = decision_point(view, "GET", has_middleware=False)
    return point.place is Place.DRF and point.is_postponed and point.stored.with_plans


def _declared(view: Any, method: str) -> list[Limits]:
    """The limits on the view and its handler, but not on an overridden method, which may never be reached."""
    return limits_on(view) + limits_on(_handler_of(view, method), class_of(view))


def _decorators_of(view: Any, method: str) -> tuple[list[Limits], list[Limits]]:
    """The limits of the decorators that run before DRF or Ninja would authenticate, and of those after.

    Both lists go from the outside in.
    """
    owner, handler = class_of(view), _handler_of(view, method)
    on_dispatch = stacks_on(getattr(owner, "dispatch", None))  # as_view() copies these to the view
    outer = [stack.limits_for[None] for stack in stacks_on(view) if stack not in on_dispatch]
    for each in getattr(owner, "__mro__", ()):  # a dispatch() is taken to call the one that it overrides
        outer += limits_on(vars(each).get("dispatch"), owner)
    inner = limits_on(handler, owner)
    if is_drf_view(view):
        inner += limits_on(function_of(handler))
    elif is_ninja_view(view):
        from . import ninja

        operation = ninja.operation_of(view, method)
        outer += limits_on(getattr(operation, "run", None))  # from decorate_view()
        inner = limits_on(getattr(operation, "view_func", None))
    return outer, inner


def _handler_of(view: Any, method: str) -> Any:
    """The method of the view's class that would answer, or None."""
    actions = getattr(view, "actions", {})  # of a DRF view set
    names = ["head", "get"] if method == "HEAD" else [method.lower()]
    handlers = (getattr(class_of(view), actions.get(name, name), None) for name in names)
    return next(filter(None, handlers), None)
