from django.apps import AppConfig
from django.core.signals import request_finished, setting_changed
from django.utils.translation import gettext_lazy as _

from .conf import PROXY_SETTINGS, conf

_CACHED_SETTINGS = {
    "RATELIMIT_PLANS",
    "CACHES",
    "ROOT_URLCONF",
    "DATABASE_ROUTERS",
    "TIME_ZONE",
    *PROXY_SETTINGS,
}


class RateLimitPlansConfig(AppConfig):
    name = "django_ratelimit_plans"
    verbose_name = _("Rate limits")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        """Connects every receiver. The imports are here because models cannot be imported any earlier."""
        from . import backends, checks, stores
        from .adapters import final_response, isolation, shutdown
        from .db.writer import writer
        from .limiter import bans, billing_day, renaming, traffic_resets
        from .login import passwords
        from .login.unfinished import unfinished
        from .metering import forgetting
        from .metering.admitted import admitted_requests
        from .metering.batches import batches
        from .metering.known_subjects import known_subjects, member_requests
        from .metering.thresholds import thresholds
        from .metering.traffic import traffic_log
        from .policy import changes
        from .violations import log

        for module in (
            backends,
            bans,
            billing_day,
            changes,
            checks,
            final_response,
            forgetting,
            isolation,
            log,
            passwords,
            renaming,
            shutdown,
            stores,
            traffic_resets,
        ):
            module.connect()
        writer.connect(
            log.violation_log,
            log.shed_log,
            unfinished,
            batches,
            thresholds,
            known_subjects,
            member_requests,
            traffic_log,
            admitted_requests,
        )
        request_finished.connect(writer.write_due)
        setting_changed.connect(_forget_settings)


def _forget_settings(setting: str, **kwargs: object) -> None:
    from . import stores
    from .policy.cache import policy_cache

    if setting in _CACHED_SETTINGS:
        conf.cache_clear()
        stores.forget_settings()
        policy_cache.forget()
