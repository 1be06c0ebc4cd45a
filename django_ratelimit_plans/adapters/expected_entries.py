"""For explain: the entry points that a request would pass, found without running its view.

This must follow views.py, decorating.py, drf.py and ninja.py. tests/reports/test_agreement.py checks it.
"""

from collections.abc import Iterator
from typing import Any

from ..limiter.code_limits import BoundLimit
from ..limiter.entry_points import EntryPoint, decorator_entry_point
from .frameworks import class_of, is_drf_view, is_ninja_view
from .stacks import outermost_stack, stacks_on
from .views import Place, entry_after_view, view_info


def expected_entries(request: Any, has_middleware: bool) -> Iterator[EntryPoint]:
    """The entry points that the request would pass, in order."""
    method, match = request.method, request.resolver_match
    if match is None:
        if has_middleware and (entry := entry_after_view(request, 404)):
            yield entry
        return
    view, (entry, place) = match.func, view_info(match.func, method)
    if has_middleware and place is Place.BEFORE_VIEW:
        yield entry

    owner = class_of(view)
    on_dispatch = stacks_on(getattr(owner, "dispatch", None))  # as_view() copies these to the view
    outer = [stack.bound() for stack in stacks_on(view) if stack not in on_dispatch]
    for each in getattr(owner, "__mro__", ()):  # a dispatch() is taken to call the one that it overrides
        outer += _limits_on(vars(each).get("dispatch"), owner)
    handler = _handler_of(view, method)
    inner = _limits_on(handler, owner)
    if is_drf_view(view):
        from . import drf

        # Decorators around a DRF view wait for its throttling step, and the stored limits take the handler's
        # own with them.
        stored = entry if has_middleware or drf.may_run_plan_throttle(view) else None
        throttled = inner[:1] if stored and outermost_stack(handler) else []
        limits = tuple(dict.fromkeys(limit for stack in outer + throttled for limit in stack))
        if limits or stored:
            yield drf.entry_point_for(limits, method, stored)
        outer, inner = [], inner + _limits_on(drf.function_of(handler), None)
    yield from (decorator_entry_point(limits, method) for limits in outer)
    if is_ninja_view(view):
        from . import ninja

        operation = ninja.operation_of(view, method)
        for limits in _limits_on(getattr(operation, "run", None), None):  # from decorate_view()
            yield decorator_entry_point(limits, method)
        if has_middleware and place is Place.AFTER_NINJA_CHECKS:
            yield entry
        inner = _limits_on(getattr(operation, "view_func", None), None)
    yield from (decorator_entry_point(limits, method) for limits in inner)


def _handler_of(view: Any, method: str) -> Any:
    """The method of the view's class that would answer, or None."""
    actions = getattr(view, "actions", {})  # of a DRF view set
    names = ["head", "get"] if method == "HEAD" else [method.lower()]
    return next(
        filter(None, (getattr(class_of(view), actions.get(name, name), None) for name in names)), None
    )


def _limits_on(function: Any, owner: type | None) -> list[tuple[BoundLimit, ...]]:
    return [stack.bind(owner, getattr(function, "__name__", "")) for stack in stacks_on(function)]
