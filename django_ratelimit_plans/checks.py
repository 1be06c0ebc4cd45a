"""System checks. docs/reference.md lists their ids."""

import inspect
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning, register
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from . import stores
from .conf import conf, read_settings
from .contrib.counterparts import COUNTERPARTS, DRF_COUNTERPARTS
from .decorators import is_drf
from .limiter.declared import dotted_paths
from .policy.routes import import_views, project_routes

_ID = "django_ratelimit_plans."
_MIDDLEWARE = "django_ratelimit_plans.middleware.RateLimitMiddleware"
_THROTTLE = "django_ratelimit_plans.throttling.PlanThrottle"
_BACKEND = "django_ratelimit_plans.backends.LoginProtectionBackend"
_MUST_COME_FIRST = {
    "django.contrib.auth.middleware.AuthenticationMiddleware": "every caller would look anonymous",
    "corsheaders.middleware.CorsMiddleware": "some refusals would lose their CORS headers",
}


@register()
def check_settings(**kwargs: Any) -> list[CheckMessage]:
    if problems := read_settings()[1]:
        hint = "docs/reference.md lists every key and what it takes."
        return [Error(problem, hint=hint, id=f"{_ID}E001") for problem in problems]
    try:
        if conf().enabled:
            stores.verify()
    except ImproperlyConfigured as error:
        hint = "CACHES = {'default': {'BACKEND': 'django_redis.cache.RedisCache', 'LOCATION': 'redis://...'}}"
        return [Error(str(error), hint=hint, id=f"{_ID}E002")]
    return []


@register()
def check_middleware(**kwargs: Any) -> list[CheckMessage]:
    ours = _position(_MIDDLEWARE, settings.MIDDLEWARE)
    if ours is None:
        return []
    found: list[CheckMessage] = [
        Error(
            f"RateLimitMiddleware comes before {path.rpartition('.')[2]}, so {harm}.",
            hint=f"Move {_MIDDLEWARE!r} to the end of MIDDLEWARE.",
            id=f"{_ID}E003",
        )
        for path, harm in _MUST_COME_FIRST.items()
        if (_position(path, settings.MIDDLEWARE) or 0) > ours
    ]
    if apps.is_installed("rest_framework"):
        found += _check_drf()
    return found


@register()
def check_dotted_paths(**kwargs: Any) -> list[CheckMessage]:
    import_views()
    found: list[CheckMessage] = []
    for path in sorted(dotted_paths):
        try:
            import_string(path)
        except ImportError as error:
            hint = "Give the dotted path of a function that takes (group, request)."
            found.append(Error(f"@ratelimit names {path!r}: {error}.", hint=hint, id=f"{_ID}E006"))
    return found


@register()
def check_login_protection(**kwargs: Any) -> list[CheckMessage]:
    position = _position(_BACKEND, settings.AUTHENTICATION_BACKENDS)
    found: list[CheckMessage] = []
    if position:
        message = "LoginProtectionBackend is not first, so the backends before it check passwords unguarded."
        found.append(
            Error(message, hint=f"Put {_BACKEND!r} first in AUTHENTICATION_BACKENDS.", id=f"{_ID}E007")
        )
    if position is not None and len(settings.AUTHENTICATION_BACKENDS) == 1:
        message = "LoginProtectionBackend checks no password itself, so nobody could log in."
        hint = "List 'django.contrib.auth.backends.ModelBackend' after it."
        found.append(Error(message, hint=hint, id=f"{_ID}E008"))
    if position is not None and _position(_MIDDLEWARE, settings.MIDDLEWARE) is None:
        message = (
            "Without RateLimitMiddleware, a locked login form says the password is wrong instead of "
            "answering 429, and no device cookie is set."
        )
        found.append(Warning(message, hint=f"Add {_MIDDLEWARE!r} to MIDDLEWARE.", id=f"{_ID}W009"))
    return found


@register()
def check_leftovers(**kwargs: Any) -> list[CheckMessage]:
    """Settings of the libraries that this app replaces, which nothing reads once those are gone."""
    left = {
        name: ours
        for app, counterparts in COUNTERPARTS.items()
        if not apps.is_installed(app)
        for name, ours in counterparts.items()
        if hasattr(settings, name)
    }
    if not apps.is_installed("axes"):
        left = {name: "nothing; remove it" for name in dir(settings) if name.startswith("AXES_")} | left
    drf = getattr(settings, "REST_FRAMEWORK", {})
    if not any("RateThrottle" in str(path) for path in drf.get("DEFAULT_THROTTLE_CLASSES", ())):
        left |= {
            f"REST_FRAMEWORK[{name!r}]": ours for name, ours in DRF_COUNTERPARTS.items() if drf.get(name)
        }
    return [
        Warning(
            f"django-ratelimit-plans does not read {name}.", hint=f"In its place: {ours}.", id=f"{_ID}W010"
        )
        for name, ours in left.items()
    ]


def _check_drf() -> list[CheckMessage]:
    from rest_framework.settings import api_settings

    from .throttling import PlanThrottle, has_throttle

    defaults: Any = api_settings.DEFAULT_THROTTLE_CLASSES
    if not any(issubclass(kind, PlanThrottle) for kind in defaults):
        message = "Middleware runs before DRF authenticates, so without PlanThrottle, plans skip DRF views."
        hint = f"Add {_THROTTLE!r} to REST_FRAMEWORK['DEFAULT_THROTTLE_CLASSES']."
        return [Error(message, hint=hint, id=f"{_ID}E004")]
    views = [route.view for route in project_routes() if is_drf(getattr(route.view, "cls", None))]
    names = sorted(
        {f"{v.cls.__module__}.{v.cls.__name__}" for v in views if not has_throttle(v) and _is_own(v.cls)}
    )
    if not names:
        return []
    message = f"These views opt out of PlanThrottle, so no plan's limit applies to them: {', '.join(names)}."
    hint = "Add PlanThrottle to their throttle_classes, or silence this check if that is what you mean."
    return [Warning(message, hint=hint, id=f"{_ID}W005")]


def _is_own(kind: type) -> bool:
    location = getattr(inspect.getmodule(kind), "__file__", None) or ""
    return "site-packages" not in location and "dist-packages" not in location


def _position(name: str, paths: list[str]) -> int | None:
    """Where that class, or a subclass of it, is listed."""
    for position, path in enumerate(paths):
        try:
            ancestry = getattr(import_string(path), "__mro__", ())
        except ImportError:  # Django reports it
            continue
        if any(f"{kind.__module__}.{kind.__name__}" == name for kind in ancestry):
            return position
    return None
