from django.apps import AppConfig
from django.core.signals import request_finished, request_started, setting_changed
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
        from .billing import setup as billing
        from .billing.batches import batches
        from .db.writer import writer
        from .limiter import bans, renaming, traffic_resets
        from .login import passwords
        from .login.unfinished import unfinished
        from .metering import forgetting
        from .metering.admitted import admitted_requests
        from .metering.known_subjects import known_subjects, member_requests
        from .metering.traffic import traffic_log
        from .policy import changes
        from .violations import log

        for module in (
            backends,
            bans,
            changes,
            checks,
            final_response,
            forgetting,
            isolation,
            log,
            passwords,
            renaming,
            billing,  # after renaming, which finds out that a limit has a new name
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
            known_subjects,
            member_requests,
            traffic_log,
            admitted_requests,
        )
        request_started.connect(writer.notice_fork)
        request_finished.connect(writer.write_due)
        setting_changed.connect(_forget_settings)


def _forget_settings(setting: str, **kwargs: object) -> None:
    from . import stores
    from .policy.cache import policy_cache

    if setting in _CACHED_SETTINGS:
        conf.cache_clear()
        stores.forget_settings()
        policy_cache.forget()
