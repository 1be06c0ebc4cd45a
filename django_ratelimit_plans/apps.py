from functools import cache
from importlib import import_module

from django.apps import AppConfig
from django.core.signals import setting_changed
from django.utils.translation import gettext_lazy as _

from .conf import conf

# Each has a connect(). They are imported by name because models cannot be imported before ready().
_PARTS = [
    *("stores", "db.setup", "rules.setup"),
    *("login.setup", "bans.setup", "billing.setup", "insights.setup"),
    *("backends", "checks", "isolation"),
]
_CACHED_SETTINGS = {
    "RATELIMIT_PLANS",
    "CACHES",
    "ROOT_URLCONF",
    "DATABASE_ROUTERS",
    "TIME_ZONE",
}


class RateLimitPlansConfig(AppConfig):
    name = "django_ratelimit_plans"
    verbose_name = _("Rate limits")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        _connect()


@cache  # Django calls ready() again whenever a test changes INSTALLED_APPS
def _connect() -> None:
    for part in _PARTS:
        import_module(f".{part}", __package__).connect()
    setting_changed.connect(_forget_settings)


def _forget_settings(setting: str, **kwargs: object) -> None:
    from . import stores
    from .rules.cache import rule_cache

    if setting in _CACHED_SETTINGS:
        conf.cache_clear()
        stores.forget_settings()
        rule_cache.forget()
