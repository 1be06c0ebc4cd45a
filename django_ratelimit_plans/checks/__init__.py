"""System checks. docs/reference.md lists their ids."""

from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error, Tags, Warning, register
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from .. import stores
from ..adapters.project_settings import OUR_BACKEND, OUR_MIDDLEWARE, has_our_middleware, position_of
from ..conf import conf, read_settings
from ..identity.tenants import is_in_tenant_schemas
from ..limiter.registry import dotted_paths, import_views
from . import servers
from .legacy_settings import DRF_REPLACEMENTS, REPLACEMENTS
from .servers import ID

_THROTTLE = "django_ratelimit_plans.throttling.PlanThrottle"
_MUST_COME_FIRST = {
    "django.contrib.auth.middleware.AuthenticationMiddleware": "every caller would look anonymous",
    "corsheaders.middleware.CorsMiddleware": "some refusals would lose their CORS headers",
}


def connect() -> None:
    for check in (
        check_settings,
        check_middleware,
        check_dotted_paths,
        check_login_protection,
        check_legacy_settings,
        check_tenants,
        servers.check_known_proxy,
        servers.check_database,
    ):
        register(check)
    register(servers.check_proxies, Tags.security, deploy=True)
    register(servers.check_store, Tags.caches, deploy=True)


def check_settings(**kwargs: Any) -> list[CheckMessage]:
    if problems := read_settings()[1]:
        hint = "docs/reference.md lists every key and what it takes."
        return [Error(problem, hint=hint, id=f"{ID}E001") for problem in problems]
    try:
        if conf().enabled:
            stores.get_store()
    except ImproperlyConfigured as error:
        hint = "CACHES = {'default': {'BACKEND': 'django_redis.cache.RedisCache', 'LOCATION': 'redis://...'}}"
        return [Error(str(error), hint=hint, id=f"{ID}E002")]
    return []


def check_middleware(**kwargs: Any) -> list[CheckMessage]:
    ours = position_of(OUR_MIDDLEWARE, settings.MIDDLEWARE)
    if ours is None:
        return []
    found: list[CheckMessage] = [
        Error(
            f"RateLimitMiddleware comes before {path.rpartition('.')[2]}, so {harm}.",
            hint=f"Move {OUR_MIDDLEWARE!r} to the end of MIDDLEWARE.",
            id=f"{ID}E003",
        )
        for path, harm in _MUST_COME_FIRST.items()
        if (position_of(path, settings.MIDDLEWARE) or 0) > ours
    ]
    if apps.is_installed("rest_framework"):
        from ..adapters import drf  # DRF is optional

        if not drf.default_throttles():
            message = "DEFAULT_THROTTLE_CLASSES is empty, which lifts plans' limits from every DRF view."
            hint = f"Add {_THROTTLE!r} to REST_FRAMEWORK['DEFAULT_THROTTLE_CLASSES']."
            found.append(Error(message, hint=hint, id=f"{ID}E004"))
    return found


def check_dotted_paths(**kwargs: Any) -> list[CheckMessage]:
    import_views()
    found: list[CheckMessage] = []
    for path in sorted(dotted_paths):
        try:
            import_string(path)
        except ImportError as error:
            hint = "Give the dotted path of a function that takes (group, request)."
            found.append(Error(f"@ratelimit names {path!r}: {error}.", hint=hint, id=f"{ID}E006"))
    return found


def check_login_protection(**kwargs: Any) -> list[CheckMessage]:
    position = position_of(OUR_BACKEND, settings.AUTHENTICATION_BACKENDS)
    found: list[CheckMessage] = []
    if position:
        message = "LoginProtectionBackend is not first, so the backends before it check passwords unguarded."
        found.append(
            Error(message, hint=f"Put {OUR_BACKEND!r} first in AUTHENTICATION_BACKENDS.", id=f"{ID}E007")
        )
    if position is not None and len(settings.AUTHENTICATION_BACKENDS) == 1:
        message = "LoginProtectionBackend checks no password itself, so nobody could log in."
        hint = "List 'django.contrib.auth.backends.ModelBackend' after it."
        found.append(Error(message, hint=hint, id=f"{ID}E008"))
    if position is not None and not has_our_middleware():
        message = (
            "Without RateLimitMiddleware, a locked login form says the password is wrong instead of "
            "answering 429, and no device cookie is set."
        )
        found.append(Warning(message, hint=f"Add {OUR_MIDDLEWARE!r} to MIDDLEWARE.", id=f"{ID}W009"))
    return found


def check_legacy_settings(**kwargs: Any) -> list[CheckMessage]:
    """Settings of the libraries that this app replaces, which nothing reads once those are gone."""
    left = {
        name: ours
        for app, replacements in REPLACEMENTS.items()
        if not apps.is_installed(app)
        for name, ours in replacements.items()
        if hasattr(settings, name)
    }
    if not apps.is_installed("axes"):
        left = {name: "nothing; remove it" for name in dir(settings) if name.startswith("AXES_")} | left
    drf = getattr(settings, "REST_FRAMEWORK", {})
    if not any("RateThrottle" in str(path) for path in drf.get("DEFAULT_THROTTLE_CLASSES", ())):
        left |= {
            f"REST_FRAMEWORK[{name!r}]": ours for name, ours in DRF_REPLACEMENTS.items() if drf.get(name)
        }
    return [
        Warning(
            f"django-ratelimit-plans does not read {name}.", hint=f"In its place: {ours}.", id=f"{ID}W010"
        )
        for name, ours in left.items()
    ]


def check_tenants(**kwargs: Any) -> list[CheckMessage]:
    if not is_in_tenant_schemas("django_ratelimit_plans"):
        return []
    message = "django_ratelimit_plans is a tenant app, but its rules and counters are site-wide."
    return [Error(message, hint="List it in SHARED_APPS only.", id=f"{ID}E011")]
