from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class RateLimitPlansConfig(AppConfig):
    name = "django_ratelimit_plans"
    verbose_name = _("Rate limits")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from . import wiring  # it imports the models, which Django allows only now

        wiring.connect()
