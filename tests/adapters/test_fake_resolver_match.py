"""A project's test may give its request a stand-in for resolver_match, as DRF's tests of versioning do."""

from types import SimpleNamespace

import pytest
from django.contrib.auth.models import AnonymousUser
from rest_framework.response import Response
from rest_framework.views import APIView

from django_ratelimit_plans import ratelimit
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Ban, BanRule, Violation
from tests.shortcuts import limit, ok

pytestmark = pytest.mark.usefixtures("db", "clock")
FAKE = SimpleNamespace(namespace="v1")


class Throttled(APIView):
    def get(self, request):
        return Response()


class Decorated(APIView):
    throttle_classes = []

    @ratelimit()
    def get(self, request):
        return Response()


@pytest.mark.parametrize("per", ["ip", "view", "url:pk"])
@pytest.mark.parametrize("view", [ratelimit()(ok), Throttled.as_view(), Decorated.as_view()])
def test_a_view_that_is_called_with_one_is_limited(rf, view, per):
    limit("2/m", per=per)
    requests = [rf.get("/api/books/") for _ in range(3)]
    for request in requests:
        request.user, request.resolver_match = AnonymousUser(), FAKE
    assert [view(request).status_code for request in requests] == [200, 200, 429]
    writer.stop()
    assert Violation.objects.get().route == "/api"


def answer_with_a_fake(get_response):
    def middleware(request):
        request.resolver_match = FAKE
        return ok(request)

    return middleware


def test_the_middleware_counts_a_response_to_one(settings, client):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.answer_with_a_fake"]
    BanRule.objects.create(name="all", on="200", rate="2/m")
    assert [client.get("/api/books/").status_code for _ in range(2)] == [200, 200]
    assert Ban.objects.count() == 1
