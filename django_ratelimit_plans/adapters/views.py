"""Where in a request to each kind of view the limits are decided."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from django.conf import settings
from django.http import HttpRequest
from django.urls import is_valid_path

from ..limiter.admission import nothing_applies
from ..limiter.code_limits import BoundLimit
from ..limiter.entry_points import EntryPoint, decorator_entry_point, entry_point
from ..limiter.evaluation import BY_URL, FAILED_AUTHENTICATION
from .frameworks import class_of, is_drf_view, is_ninja_view
from .stacks import outermost_stack, stacks_on

TURNED_AWAY = (401, 403, 404)


class ViewInfo(NamedTuple):
    before_view: EntryPoint | None  # what the middleware decides; None if a throttle decides instead
    throttle_groups: tuple[str, ...] = ()  # the endpoints that its PlanThrottle names, if it has one


@lru_cache(maxsize=4096)
def view_info(view: Any, method: str) -> ViewInfo:
    if is_drf_view(view):
        from . import drf

        if groups := drf.groups_of(view):
            return ViewInfo(None, groups)
        return ViewInfo(entry_point((), method, identified=False))
    if is_ninja_view(view):
        from . import ninja

        if ninja.is_throttled(operation := ninja.operation_of(view, method)):
            ninja.decide_after_checks(operation)
            return ViewInfo(None, ninja.GROUPS)
    # A decorator on the very outside is decided along with the stored limits, in one call to the store.
    stack = outermost_stack(view)
    return ViewInfo(entry_point(stack.bound() if stack else (), method))


def entry_before_view(request: Any, view: Any) -> EntryPoint | None:
    """What the middleware must decide before the view runs, if anything."""
    entry = view_info(view, request.method).before_view
    return None if entry is None or nothing_applies(request) else entry


def entry_after_view(request: Any, status: int) -> EntryPoint | None:
    """What the middleware must charge a request that was turned away before anything had counted it."""
    match = request.resolver_match
    if status == 404 and (match or _will_be_redirected(request)):
        return None
    if match is None:
        # No view has checked this request's credentials, so its sender is unknown.
        return entry_point((), request.method, (), BY_URL, "HTTP_AUTHORIZATION" not in request.META)
    groups = view_info(match.func, request.method).throttle_groups
    if is_drf_view(match.func) and not groups:
        return None
    # A failed login to the usage endpoint is charged too, or it would be a free way to test tokens.
    return entry_point((), request.method, groups, FAILED_AUTHENTICATION)


def expected_entries(request: Any, has_middleware: bool) -> Iterator[EntryPoint]:
    """The entry points that the request would pass, in order, found without running its view."""
    method, match = request.method, request.resolver_match
    if match is None:
        if has_middleware and (entry := entry_after_view(request, 404)):
            yield entry
        return
    view, info = match.func, view_info(match.func, method)
    if has_middleware and info.before_view:
        yield info.before_view

    owner = class_of(view)
    outer = [stack.bound() for stack in stacks_on(view)]
    for each in getattr(owner, "__mro__", ()):  # a dispatch() is taken to call the one that it overrides
        outer += _limits_on(vars(each).get("dispatch"), owner)
    handler = _handler_of(view, method)
    inner = _limits_on(handler, owner)
    if is_drf_view(view):
        from . import drf

        # Decorators around a DRF view wait for its throttling step, and PlanThrottle adds the handler's own.
        throttled = inner[:1] if info.throttle_groups and outermost_stack(handler) else []
        limits = tuple(dict.fromkeys(limit for stack in outer + throttled for limit in stack))
        if limits or info.throttle_groups:
            yield drf.entry_point_for(limits, method, info.throttle_groups)
        outer, inner = [], inner + _limits_on(drf.function_of(handler), None)
    yield from (decorator_entry_point(limits, method) for limits in outer)
    if is_ninja_view(view):
        from . import ninja

        if info.throttle_groups:
            yield entry_point((), method, info.throttle_groups)
        inner = _limits_on(getattr(ninja.operation_of(view, method), "view_func", None), None)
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


def _will_be_redirected(request: HttpRequest) -> bool:
    """Such a request comes back with a slash, and is counted then, for the right caller."""
    return bool(
        settings.APPEND_SLASH and is_valid_path(f"{request.path_info}/", getattr(request, "urlconf", None))
    )
