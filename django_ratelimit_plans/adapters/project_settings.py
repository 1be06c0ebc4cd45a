"""Finding classes in the project's MIDDLEWARE and AUTHENTICATION_BACKENDS."""

from collections.abc import Iterable

from django.conf import settings
from django.utils.module_loading import import_string

OUR_BACKEND = "django_ratelimit_plans.backends.LoginProtectionBackend"
OUR_MIDDLEWARE = "django_ratelimit_plans.middleware.RateLimitMiddleware"


def has_our_middleware() -> bool:
    return position_of(OUR_MIDDLEWARE, settings.MIDDLEWARE) is not None


def position_of(name: str, paths: Iterable[str]) -> int | None:
    """Where the class with that dotted name, or a subclass of it, is listed."""
    for position, path in enumerate(paths):
        try:
            ancestry = getattr(import_string(path), "__mro__", ())
        except ImportError:  # Django reports it
            continue
        if any(f"{kind.__module__}.{kind.__name__}" == name for kind in ancestry):
            return position
    return None
