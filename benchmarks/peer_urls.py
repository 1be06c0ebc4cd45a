"""Views that other libraries guard, for exactness.py."""

from django.urls import path
from django_ratelimit.decorators import ratelimit
from rest_framework.decorators import api_view, throttle_classes
from rest_framework.throttling import AnonRateThrottle

from tests.project.urls import check_password, work


class Throttle(AnonRateThrottle):
    rate = "100/day"


@api_view()
@throttle_classes([Throttle])
def drf(request):
    return work(request)


urlpatterns = [
    path("free/", work),
    path("api/ours/", work),
    path("drf/", drf),
    path("django-ratelimit/", ratelimit(key="ip", rate="100/d")(lambda request: work(request))),
    path("password/", check_password),
]
