from importlib import import_module

from django.apps import AppConfig
from django.core.signals import setting_changed
from django.utils.translation import gettext_lazy as _

# These register system checks and signal receivers as they are imported.
_LISTENERS = [
    "backends",
    "checks",
    "violations.log",
    "quotas.checkpoints",
    "quotas.thresholds",
    "quotas.arrears",
    "quotas.billing_day",
]


class RateLimitPlansConfig(AppConfig):
    name = "django_ratelimit_plans"
    verbose_name = _("Rate limits")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        for module in _LISTENERS:
            import_module(f"{self.name}.{module}")
        setting_changed.connect(_follow_settings)


def _follow_settings(setting: str, **kwargs: object) -> None:
    from . import stores
    from .conf import conf
    from .policy.cache import policy

    if setting in ("RATELIMIT_PLANS", "CACHES", "ROOT_URLCONF", "DATABASE_ROUTERS"):
        conf.cache_clear()
        stores.forget()
        policy.forget()
