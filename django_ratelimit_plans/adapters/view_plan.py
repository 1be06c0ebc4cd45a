"""ViewPlan: where a view's stored limits are decided, and which limits in code go in that call.

It is worked out once for each view and method. Requests obey it, and explain reads it. It has nothing to do
with a customer's plan.
"""

from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from ..limiter.code_limits import CodeLimit
from ..limiter.steps import Step, groups_of, has_stored_limits, step_for
from ..limiter.target import BY_GROUP, BY_URL
from .frameworks import class_of, is_drf_view, is_ninja_view
from .stacks import Limits, limits_on, outermost_stack, stacks_on


class Place(Enum):
    """Where the stored limits are decided: as early as possible, but not before the caller is known."""

    FIRST = auto()  # in the middleware, or without it in the first decorator
    DECORATOR = auto()  # in the innermost one that names an endpoint, as what is around it may authenticate
    DRF = auto()  # at DRF's throttling step
    NINJA = auto()  # after Ninja's own checks


class Arrival(NamedTuple):
    """What a request must do at a decorator."""

    step: Step | None  # decide this now
    waiting: Limits  # and carry these on to the step that has the stored limits


class ViewPlan:
    """Get one from view_plan(). `view` is what the URL leads to, or None if that is not known."""

    def __init__(self, view: Any, method: str, *, has_middleware: bool) -> None:
        self._view, self._method, self._has_middleware = view, method, has_middleware
        self._outer, self._inner = _decorators_of(view, method)
        self.place = Place.FIRST
        self.stored = step_for((), method)  # the stored limits alone
        self.is_postponed = False  # the middleware leaves them to a step that the request may never reach
        self._decider: CodeLimit | None = None  # whose decorator decides them, if one does
        self._waiting: set[CodeLimit] = set()  # those that are met earlier, and wait for that step

        front = stack.limits_for[None] if (stack := outermost_stack(view)) else ()
        if is_drf_view(view):
            self._plan_for_drf()
        elif has_middleware and is_ninja_view(view):
            self._plan_for_ninja()
        elif (naming := self._naming(self._outer + self._inner)) and naming[-1] not in self._naming([front]):
            self.place, self.is_postponed = Place.DECORATOR, True
            self._decider, self._waiting = naming[-1], set(naming) - {naming[-1]}
        # A decorator on the very outside goes with the stored limits, so that the request makes one call.
        self.middleware_step = self.stored.with_limits(front) if self.place is Place.FIRST else None

    @lru_cache(maxsize=4096)  # noqa: B019 (plans are cached for as long)
    def at_decorator(self, limits: Limits, passed: tuple[Step, ...], waiting: Limits) -> Arrival:
        """`limits` are the decorator's, which may also be on a function that the view calls."""
        met = {*waiting, *(each for step in passed for each in step.limits)}
        limits = tuple(each for each in limits if each not in met)
        if any(each.limit.original is self._decider for each in limits):
            return Arrival(step_for(waiting + limits, self._method, groups_of(passed)), ())
        waiting += tuple(each for each in limits if each.limit.original in self._waiting)
        limits = tuple(each for each in limits if each not in waiting)
        if not limits:
            return Arrival(None, waiting)

        own = step_for(limits, self._method, (), BY_GROUP)
        is_first = self.place in (Place.FIRST, Place.DRF) and not has_stored_limits(passed)
        # With block=False a decorator refuses nothing, not even for the stored limits on its URL.
        if own.groups or (is_first and (own.blocking or not own.non_blocking)):
            with_plans = all(step.with_plans for step in (self.stored, *passed))
            return Arrival(
                step_for(limits, self._method, groups_of(passed), BY_URL, True, with_plans), waiting
            )
        return Arrival(own if own.blocking or own.non_blocking else None, waiting)

    def steps(self) -> tuple[Step, ...]:
        """Those of a request that gets as far as the view's own code, in order."""
        passed: tuple[Step, ...] = (
            (self.middleware_step,) if self.middleware_step and self._has_middleware else ()
        )
        outer = self._outer
        if self.place is Place.DRF:
            from . import drf

            # The decorators around a DRF view all wait for its throttling step.
            outer = [tuple(dict.fromkeys(each for limits in outer for each in limits))]
            if self._has_middleware or drf.may_run_plan_throttle(self._view):
                own = drf.limits_of_handler(_handler_of(self._view, self._method), class_of(self._view))
                passed = (self.stored.with_limits(outer[0] + own),)
        passed, waiting = self._through(outer, passed, ())
        if self.place is Place.NINJA:
            passed, waiting = (*passed, self.stored.with_limits(waiting)), ()
        return self._through(self._inner, passed, waiting)[0]

    def _through(
        self, decorators: list[Limits], passed: tuple[Step, ...], waiting: Limits
    ) -> tuple[tuple[Step, ...], Limits]:
        for limits in decorators:
            step, waiting = self.at_decorator(limits, passed, waiting)
            passed += (step,) if step else ()
        return passed, waiting

    def _naming(self, decorators: list[Limits]) -> list[CodeLimit]:
        """The limits that bring in stored ones: a bare decorator, or one with a group or a name."""
        limits = [each.limit for stack in decorators for each in stack]
        return [
            each.original
            for each in limits
            if each.endpoints and each.block and each.applies_to(self._method)
        ]

    def _plan_for_drf(self) -> None:
        from . import drf

        self.place, self.stored = Place.DRF, drf.declared_step(self._view, self._method)
        self.is_postponed = not drf.always_runs_plan_throttle(self._view)
        if self.is_postponed and self._has_middleware:
            drf.decide_after_throttles(self._view.cls)

    def _plan_for_ninja(self) -> None:
        from . import ninja

        if operation := ninja.operation_of(self._view, self._method):
            self.place, self.stored = Place.NINJA, step_for((), self._method, ninja.groups_of(operation))
            self.is_postponed, self._waiting = True, set(self._naming(self._outer))
            ninja.decide_after_checks(operation)


view_plan = lru_cache(maxsize=4096)(ViewPlan)


def lifts_plans(view: Any) -> bool:
    """Whether it is a DRF view with an empty throttle_classes."""
    return not view_plan(view, "GET", has_middleware=False).stored.with_plans


def has_own_throttles(view: Any) -> bool:
    plan = view_plan(view, "GET", has_middleware=False)
    return plan.place is Place.DRF and plan.is_postponed and plan.stored.with_plans


def _decorators_of(view: Any, method: str) -> tuple[list[Limits], list[Limits]]:
    """From the outside in: those that run before DRF or Ninja would authenticate, and the rest."""
    owner, handler = class_of(view), _handler_of(view, method)
    on_dispatch = stacks_on(getattr(owner, "dispatch", None))  # as_view() copies these to the view
    outer = [stack.limits_for[None] for stack in stacks_on(view) if stack not in on_dispatch]
    for each in getattr(owner, "__mro__", ()):  # a dispatch() is taken to call the one that it overrides
        outer += limits_on(vars(each).get("dispatch"), owner)
    inner = limits_on(handler, owner)
    if is_drf_view(view):
        from . import drf

        inner += limits_on(drf.function_of(handler))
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
