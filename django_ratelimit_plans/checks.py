"""Django system checks of the settings, the middleware, the proxies, the database and the store.

docs/reference.md lists their ids.

A project that sets SECURE_PROXY_SSL_HEADER or USE_X_FORWARDED_HOST surely has a proxy. So there a missing
TRUSTED_PROXIES fails the ordinary check too, and not only `check --deploy`.
"""

import os
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core import mail
from django.core.checks import CheckMessage, Error, Tags, Warning, register
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.utils.module_loading import import_string

from . import stores
from .adapters.frameworks import (
    OUR_BACKEND,
    OUR_MIDDLEWARE,
    default_throttles,
    has_our_middleware,
    position_of,
)
from .conf import conf, read_settings
from .db.queries import app_alias
from .identity.requests import is_in_tenant_schemas
from .limiter.rule import dotted_paths, import_views
from .stores.database.connections import side_file

_PROXIES = "RATELIMIT_PLANS['TRUSTED_PROXIES'] and ['CLIENT_IP_HEADER']"
_RESPONSE = "RATELIMIT_PLANS['RESPONSE']"

# What takes the place of each setting of django-ratelimit, django-axes and DRF's throttles.
REPLACEMENTS = {
    "django_ratelimit": {
        "RATELIMIT_ENABLE": "RATELIMIT_PLANS['ENABLED']",
        "RATELIMIT_USE_CACHE": "RATELIMIT_PLANS['CACHE']",
        "RATELIMIT_CACHE_PREFIX": "the cache's KEY_PREFIX",
        "RATELIMIT_FAIL_OPEN": "RATELIMIT_PLANS['ON_STORE_FAILURE']",
        "RATELIMIT_IP_META_KEY": _PROXIES,
        "RATELIMIT_IPV4_MASK": "nothing; an IPv4 address is one client",
        "RATELIMIT_IPV6_MASK": "RATELIMIT_PLANS['IPV6_PREFIX']",
        "RATELIMIT_VIEW": _RESPONSE,
        "RATELIMIT_EXCEPTION_CLASS": _RESPONSE,
        "RATELIMIT_HASH_ALGORITHM": "nothing; keys are hashed with BLAKE2",
    },
    "axes": {
        "AXES_ENABLED": "RATELIMIT_PLANS['ENABLED']",
        "AXES_CACHE": "RATELIMIT_PLANS['CACHE']",
        "AXES_HANDLER": "RATELIMIT_PLANS['CACHE']",
        "AXES_FAILURE_LIMIT": "a login rule's rate, in the admin",
        "AXES_COOLOFF_TIME": "a login rule's lockout, in the admin",
        "AXES_LOCKOUT_PARAMETERS": "a login rule's per, in the admin",
        "AXES_LOCKOUT_CALLABLE": _RESPONSE,
        "AXES_LOCKOUT_URL": _RESPONSE,
        "AXES_LOCKOUT_TEMPLATE": "the template django_ratelimit_plans/429.html",
        "AXES_CLIENT_IP_CALLABLE": _PROXIES,
        "AXES_IPWARE_PROXY_ORDER": _PROXIES,
        "AXES_IPWARE_PROXY_COUNT": _PROXIES,
        "AXES_IPWARE_PROXY_TRUSTED_IPS": _PROXIES,
        "AXES_IPWARE_META_PRECEDENCE_ORDER": _PROXIES,
        "AXES_IP_BLACKLIST": "a block rule, under Access rules in the admin",
    },
}
DRF_REPLACEMENTS = {
    "DEFAULT_THROTTLE_RATES": "limits on plans, and on endpoints named after your scopes, in the admin",
    "NUM_PROXIES": "RATELIMIT_PLANS['TRUSTED_PROXIES']",
}


ID = "django_ratelimit_plans."
# Either of these tells Django that there is a proxy in front.
_PROXY_SETTINGS = ("SECURE_PROXY_SSL_HEADER", "USE_X_FORWARDED_HOST")
_UNSET = "RATELIMIT_PLANS['TRUSTED_PROXIES'] is not set"


# Middleware that must come before ours, and what goes wrong if it does not.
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
        check_known_proxy,
        check_database,
    ):
        register(check)
    register(check_proxies, Tags.security, deploy=True)
    register(check_store, Tags.caches, deploy=True)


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
    if apps.is_installed("rest_framework") and not default_throttles():
        message = "DEFAULT_THROTTLE_CLASSES is empty, which lifts plans' limits from every DRF view."
        hint = (
            "Add 'django_ratelimit_plans.throttling.PlanThrottle' "
            "to REST_FRAMEWORK['DEFAULT_THROTTLE_CLASSES']."
        )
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


def check_known_proxy(**kwargs: Any) -> list[CheckMessage]:
    is_test = hasattr(mail, "outbox")  # setup_test_environment() turns DEBUG off, and leaves this
    signs = [name for name in _PROXY_SETTINGS if getattr(settings, name)]
    if settings.DEBUG or is_test or not signs or not _trusts_nobody_by_default():
        return []
    hint = (
        'If one proxy is in front and adds to X-Forwarded-For, put "TRUSTED_PROXIES": 1 in RATELIMIT_PLANS. '
        "docs/security.md has the line for other set-ups."
    )
    message = f"{signs[0]} shows a proxy, but {_UNSET}, so all its clients share one counter."
    return [Error(message, hint=hint, id=f"{ID}E012")]


def check_proxies(**kwargs: Any) -> list[CheckMessage]:
    if check_known_proxy() or not _trusts_nobody_by_default():
        return []
    hint = "List your proxies, or give [] if there are none. The admin's overview shows what it sees."
    return [Error(f"{_UNSET}. Behind a proxy, all clients share one counter.", hint=hint, id=f"{ID}E012")]


def check_database(**kwargs: Any) -> list[CheckMessage]:
    """Checks the kind of database and the permissions of SQLite's files, without connecting."""
    connection = connections[app_alias()]
    if connection.vendor != "unknown" and not connection.features.supports_update_conflicts:
        message = f"Usage and violations cannot be recorded in a {connection.display_name} database."
        hint = "Have a database router keep this app in SQLite, PostgreSQL, MySQL or MariaDB."
        return [Error(message, hint=hint, id=f"{ID}E014")]
    if connection.vendor != "sqlite" or _store_kind() != "database":
        return []
    file = side_file(connection.settings_dict["NAME"])
    needed = [Path(file).parent, *(Path(file + ending) for ending in ("", "-wal", "-shm"))]
    if denied := [str(each) for each in needed if os.path.exists(each) and not os.access(each, os.W_OK)]:
        message = f"This user cannot write to {', '.join(denied)}, so each worker would count alone."
        hint = "Give the files and their folder to the user who runs the site."
        return [Warning(message, hint=hint, id=f"{ID}W013")]
    return []


def check_store(**kwargs: Any) -> list[CheckMessage]:
    """A store that cannot be reached is only a warning, because a build machine may have no access."""
    kind = _store_kind()
    if kind not in ("redis", "database") or check_database() or not (failure := stores.failure()):
        return []
    if kind == "redis":
        hint = "docs/redis.md lists the permissions that its user needs."
        return [Warning(f"Redis cannot count: {failure}", hint=hint, id=f"{ID}W013")]
    return [Warning(f"The database cannot count: {failure}", hint="Has `migrate` been run?", id=f"{ID}W013")]


def _trusts_nobody_by_default() -> bool:
    found, problems = read_settings()
    return not problems and found.enabled and not found.trusted_proxies.is_set


def _store_kind() -> str:
    """The kind of store, or an empty string if the app is off or check_settings() reports an error."""
    found, problems = read_settings()
    try:
        return stores.store_kind() if found.enabled and not problems and stores.get_store() else ""
    except ImproperlyConfigured:
        return ""
