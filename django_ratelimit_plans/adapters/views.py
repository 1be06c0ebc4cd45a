"""Where in a request to each kind of view the limits are decided."""

from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from django.conf import settings
from django.conf.urls.i18n import is_language_prefix_patterns_used
from django.http import HttpRequest
from django.urls import is_valid_path
from django.utils.translation import get_language

from ..identity.caller import Caller
from ..identity.requests import sends_credentials, urlconf_of
from ..limiter.admission import nothing_applies
from ..limiter.entry_points import EntryPoint, entry_point
from ..limiter.evaluation import BY_URL, FAILED_AUTHENTICATION
from ..limiter.state import state_of
from .frameworks import is_drf_view, is_ninja_view
from .stacks import outermost_stack

TURNED_AWAY = (401, 403, 404)


class Place(Enum):
    """Where a view's stored limits are decided. Only DRF's PlanThrottle does without the middleware."""

    BEFORE_VIEW = auto()
    PLAN_THROTTLE = auto()
    AFTER_DRF_THROTTLES = auto()
    AFTER_NINJA_CHECKS = auto()


class ViewInfo(NamedTuple):
    entry: EntryPoint
    place: Place


@lru_cache(maxsize=4096)
def view_info(view: Any, method: str) -> ViewInfo:
    if is_drf_view(view):
        from . import drf

        is_certain = drf.always_runs_plan_throttle(view)
        return ViewInfo(
            drf.expected_entry(view, method), Place.PLAN_THROTTLE if is_certain else Place.AFTER_DRF_THROTTLES
        )
    if is_ninja_view(view):
        from . import ninja

        if operation := ninja.operation_of(view, method):
            ninja.decide_after_checks(operation)
            return ViewInfo(entry_point((), method, ninja.groups_of(operation)), Place.AFTER_NINJA_CHECKS)
    # A decorator on the very outside is decided along with the stored limits, in one call to the store.
    stack = outermost_stack(view)
    return ViewInfo(entry_point(stack.bound() if stack else (), method), Place.BEFORE_VIEW)


def entry_before_view(request: Any, view: Any) -> EntryPoint | None:
    """What the middleware must decide now, if anything. What needs DRF's or Ninja's user is postponed."""
    entry, place = view_info(view, request.method)
    if place is Place.BEFORE_VIEW:
        return None if nothing_applies(request) else entry
    if place is Place.AFTER_DRF_THROTTLES:
        from . import drf

        drf.decide_after_throttles(view.cls)
    if place is not Place.PLAN_THROTTLE:
        state_of(request).postponed = entry
    return None


def entry_after_view(request: Any, status: int) -> EntryPoint | None:
    """What the middleware must charge a request that was answered before anything had counted it."""
    match = request.resolver_match
    if match is None:
        if status == 404 and _will_be_redirected(request):
            return None
        return entry_point((), request.method, identified=not sends_credentials(request))
    entry, place = view_info(match.func, request.method)
    if status not in (401, 403):
        # A cache or an error has answered before the throttles, and perhaps before authentication.
        if not state_of(request).postponed:
            return None
        identified = "auth" in vars(request) or _has_session_user(request)
        return entry_point((), request.method, entry.groups, BY_URL, identified, entry.with_plans)
    groups = () if place is Place.BEFORE_VIEW else entry.groups
    # A failed login to the usage endpoint is charged too, or it would be a free way to test tokens.
    return entry_point((), request.method, groups, FAILED_AUTHENTICATION, with_plans=entry.with_plans)


def lifts_plans(view: Any) -> bool:
    """Whether it is a DRF view with an empty throttle_classes."""
    return not view_info(view, "GET").entry.with_plans


def has_own_throttles(view: Any) -> bool:
    return view_info(view, "GET").place is Place.AFTER_DRF_THROTTLES and not lifts_plans(view)


def _has_session_user(request: Any) -> bool:
    return not sends_credentials(request) and Caller(request, state_of(request)).user is not None


def _will_be_redirected(request: HttpRequest) -> bool:
    """Such a request comes back with a slash or a language, and is counted then, for the right caller."""
    urlconf = urlconf_of(request) or settings.ROOT_URLCONF
    prefixes = ["", f"/{get_language()}"] if all(is_language_prefix_patterns_used(urlconf)) else [""]
    endings = ["", "/"] if settings.APPEND_SLASH else [""]
    paths = {f"{prefix}{request.path_info}{ending}" for prefix in prefixes for ending in endings}
    return any(is_valid_path(path, urlconf) for path in paths - {request.path_info})
