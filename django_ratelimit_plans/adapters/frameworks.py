"""Inspecting a project: which framework a view belongs to, its DRF throttles, and where our classes are in
MIDDLEWARE and AUTHENTICATION_BACKENDS.

DRF and Ninja are optional, so importing this module imports neither.
"""

import inspect
import sys
from collections.abc import Iterable
from typing import Any

from django.conf import settings
from django.utils.module_loading import import_string

from ..limiter.query import BY_URL
from ..limiter.steps import Step, step_for

OUR_BACKEND = "django_ratelimit_plans.backends.LoginProtectionBackend"
OUR_MIDDLEWARE = "django_ratelimit_plans.middleware.RateLimitMiddleware"


def is_drf_class(kind: object) -> bool:
    views = sys.modules.get("rest_framework.views")
    return bool(views and isinstance(kind, type) and issubclass(kind, views.APIView))


def is_drf_view(view: Any) -> bool:
    """Whether `view` is the function that a DRF class's as_view() has returned."""
    return is_drf_class(getattr(view, "cls", None))


def is_in_drf_view(request: Any) -> bool:
    return is_drf_class(type(getattr(request, "parser_context", {}).get("view")))


def is_ninja_view(view: Any) -> bool:
    return getattr(view, "__module__", "") == "ninja.operation"


def class_of(view: Any) -> Any:
    """The class whose as_view() returned `view`, or None."""
    return getattr(view, "view_class", None) or getattr(view, "cls", None)


def has_our_middleware() -> bool:
    return position_of(OUR_MIDDLEWARE, settings.MIDDLEWARE) is not None


def position_of(name: str, paths: Iterable[str]) -> int | None:
    """The index in `paths` of the class with that dotted name, or of a subclass of it."""
    for position, path in enumerate(paths):
        try:
            ancestry = getattr(import_string(path), "__mro__", ())
        except ImportError:  # Django reports it
            continue
        if any(f"{kind.__module__}.{kind.__name__}" == name for kind in ancestry):
            return position
    return None


def declared_step(view: Any, method: str) -> Step:
    """The step for a DRF view's stored limits, going by its throttle_classes and its throttle_scope."""
    scope, throttles = _option(view, "throttle_scope"), _option(view, "throttle_classes")
    return throttle_step(method, scope, may_run_plan_throttle(view), bool(throttles))


def may_run_plan_throttle(view: Any) -> bool:
    throttles = _option(view, "throttle_classes")
    # If throttle_classes is a property, only a request can read it. It is taken to give the default.
    listed = throttles if isinstance(throttles, list | tuple) else default_throttles()
    return any(hasattr(each, "applies_plans") for each in listed)


def always_runs_plan_throttle(view: Any) -> bool:
    is_listed = isinstance(_option(view, "throttle_classes"), list | tuple) and may_run_plan_throttle(view)
    definers = [kind for kind in view.cls.__mro__ if vars(kind).keys() & {"get_throttles", "check_throttles"}]
    return is_listed and len(definers) == 1  # only APIView itself defines those methods


def default_throttles() -> Any:
    from rest_framework.settings import api_settings  # DRF is optional

    return api_settings.DEFAULT_THROTTLE_CLASSES


def function_of(handler: Any) -> Any:
    """The function that @api_view made this handler from, or None."""
    if getattr(handler, "__module__", "") != "rest_framework.decorators":
        return None
    return inspect.getclosurevars(inspect.unwrap(handler)).nonlocals.get("func")


def throttle_step(method: str, scope: object, in_default: bool = True, with_plans: bool = True) -> Step:
    groups: tuple[str, ...] = ("default",) if in_default else ()
    if isinstance(scope, str):
        groups += (scope.lower(),)
    return step_for((), method, groups, BY_URL, True, with_plans)


def _option(view: Any, name: str) -> Any:
    return getattr(view, "initkwargs", {}).get(name, getattr(view.cls, name, None))
