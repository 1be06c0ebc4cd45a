"""Include these URLs to serve `usage/`. With DRF installed it is a DRF view, so that API tokens work too."""

from django.apps import apps
from django.urls import path

from .views import usage_view

app_name = "django_ratelimit_plans"

if apps.is_installed("rest_framework"):
    from .billing.drf_view import UsageView

    urlpatterns = [path("usage/", UsageView.as_view(), name="usage")]
else:
    urlpatterns = [path("usage/", usage_view, name="usage")]
