import base64

import pytest
from rest_framework.authtoken.models import Token
from rest_framework.decorators import api_view
from rest_framework.response import Response
from rest_framework.views import APIView
from rest_framework_simplejwt.tokens import AccessToken

from django_ratelimit_plans import (
    ratelimit,
    set_plan,
)
from tests.rules import (
    endpoint,
    limit,
    ok,
    passed,
    passes,
    send,
    statuses,
)

pytestmark = pytest.mark.usefixtures("store", "clock")


@pytest.mark.parametrize("place", ["class", "handler", "around api_view", "inside api_view"])
@pytest.mark.parametrize("throttles", [APIView.throttle_classes, []], ids=["throttle", "no throttle"])
def test_under_drf_it_decides_after_authentication(sam, admin_user, place, throttles):
    limited = ratelimit("2/m")

    class Plain(APIView):
        throttle_classes = throttles

        def get(self, request):
            return Response()

    def function(request):
        return Response()

    function.throttle_classes = throttles
    view = {
        "class": lambda: limited(Plain).as_view(),
        "handler": lambda: type("Sub", (Plain,), {"get": limited(Plain.get)}).as_view(),
        "around api_view": lambda: limited(api_view()(function)),
        "inside api_view": lambda: api_view()(limited(function)),
    }[place]()
    for user in (sam, admin_user):
        assert passes(view, HTTP_AUTHORIZATION=f"Token {Token.objects.create(user=user)}") == 2


def test_throttle_scope_names_an_endpoint():
    limit("3/m", on=endpoint("uploads", ""))
    assert passes(type("Upload", (APIView,), {"throttle_scope": "uploads", "get": ok}).as_view()) == 3


def test_a_drf_handler_that_returns_nothing_frees_its_slot():
    limit("1/h", algorithm="concurrency")
    seen = []

    @api_view()
    def view(request):
        seen.append(send(api_view()(ok)).status_code)  # a second request, while this one holds the slot

    for _ in range(2):
        with pytest.raises(AssertionError, match="Expected a `Response`"):
            send(view)
    assert seen == [429, 429]


@pytest.mark.parametrize("path", ["/api/drf/", "/api/all-three/"])
@pytest.mark.parametrize("scheme", ["Bearer", "Basic"])
def test_drf_users_leave_the_anonymous_allowance_alone(tiers, sam, client, path, scheme):
    set_plan(sam, "pro")
    credential = AccessToken.for_user(sam) if scheme == "Bearer" else base64.b64encode(b"sam:right").decode()
    assert passed(client, path, 9, headers={"Authorization": f"{scheme} {credential}"}) == 5
    assert passed(client, path, 9) == 1


@pytest.mark.parametrize("path", ["/api/drf/", "/api/all-three/", "/api/usage/"])
def test_bad_tokens_get_401_and_then_429(client, path):
    limit("5/m", of="anonymous")
    assert statuses(client, path, 8, headers={"Authorization": "Token no"}) == [401] * 5 + [429] * 3


def test_drf_may_leave_the_user_as_none(tiers, client, monkeypatch):
    monkeypatch.setattr("rest_framework.request.api_settings.UNAUTHENTICATED_USER", None, raising=False)
    assert statuses(client, "/api/drf/", 2) == [200, 429]


def test_a_view_that_opts_out_meets_only_limits_that_need_no_identity(tiers, client):
    limit("4/m", "by-address", per="ip")
    assert passed(client, "/api/opted-out/", 9) == 4
