"""Where in a request to each kind of view the limits are decided."""

from functools import lru_cache
from typing import Any, NamedTuple

from django.conf import settings
from django.http import HttpRequest
from django.urls import is_valid_path

from ..limiter.admission import nothing_applies
from ..limiter.entry_points import EntryPoint, entry_point
from ..limiter.evaluation import FAILED_AUTHENTICATION
from .frameworks import is_drf_view, is_ninja_view
from .stacks import outermost_stack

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
        return entry_point((), request.method, identified="HTTP_AUTHORIZATION" not in request.META)
    groups = view_info(match.func, request.method).throttle_groups
    if is_drf_view(match.func) and not groups:
        return None
    # A failed login to the usage endpoint is charged too, or it would be a free way to test tokens.
    return entry_point((), request.method, groups, FAILED_AUTHENTICATION)


def _will_be_redirected(request: HttpRequest) -> bool:
    """Such a request comes back with a slash, and is counted then, for the right caller."""
    return bool(
        settings.APPEND_SLASH and is_valid_path(f"{request.path_info}/", getattr(request, "urlconf", None))
    )
