import base64
from unittest import mock

import pytest
from django.urls import path as route
from rest_framework.authtoken.models import Token
from rest_framework.decorators import api_view, throttle_classes
from rest_framework.response import Response
from rest_framework.views import APIView
from rest_framework_simplejwt.tokens import AccessToken

from django_ratelimit_plans import (
    ratelimit,
    reset,
    set_override,
    set_plan,
)
from django_ratelimit_plans.adapters import drf
from tests.admin.helpers import customer_url, words
from tests.project.urls import OwnThrottle
from tests.shortcuts import (
    endpoint,
    limit,
    ok,
    passed,
    passes,
    send,
    statuses,
    with_token,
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


@pytest.mark.parametrize(("rate", "per"), [("3/m", "subject"), ("3/month", "subject"), ("3/m", "global")])
def test_rejected_credentials_are_counted_apart_from_other_calls(client, admin_client, rate, per):
    limit(rate, of="anonymous", per=per)
    assert statuses(client, "/api/drf/", 4, headers={"Authorization": "Bearer expired"}) == [401] * 3 + [429]
    page = words(admin_client.get(customer_url("ip:127.0.0.1")))
    assert "Its token or password was not accepted" in page
    assert "The same call would pass" not in page
    assert statuses(client, "/api/drf/", 4) == [200] * 3 + [429]


def test_drf_may_leave_the_user_as_none(tiers, client, monkeypatch):
    monkeypatch.setattr("rest_framework.request.api_settings.UNAUTHENTICATED_USER", None, raising=False)
    assert statuses(client, "/api/drf/", 2) == [200, 429]


def test_an_empty_throttle_classes_lifts_only_plans_limits(tiers, sam, client):
    limit("4/m", "for-everyone")
    assert passed(with_token(sam), "/api/opted-out/", 9) == 4
    assert passed(client, "/api/opted-out/", 9) == 4


def test_there_the_limit_for_everyone_is_not_replaced_by_a_plans(tiers, sam):
    limit("2/m")
    assert passed(with_token(sam), "/api/drf/", 9) == 3
    assert passed(with_token(sam), "/api/opted-out/", 9) == 2
    reset(sam)
    assert passed(with_token(sam), "/api/opted-out/", 9) == 2


@pytest.mark.parametrize(("decorator", "expected"), [(ratelimit("9/m"), 5), (ratelimit, 1)])
def test_there_only_a_bare_decorator_brings_plans_limits_back(tiers, client, settings, decorator, expected):
    view = api_view()(throttle_classes([])(decorator(lambda request: Response())))
    settings.ROOT_URLCONF = type("Urls", (), {"urlpatterns": [route("api/", view)]})
    assert passed(client, "/api/", 5) == expected


def test_a_response_that_never_reaches_the_throttles_is_counted_on_its_way_out(client):
    limit("2/m", per="ip")
    assert statuses(client, "/api/own-throttle/", 3, headers={"Accept": "image/png"}) == [406, 406, 429]


def test_an_override_brings_back_no_limit_that_was_lifted(tiers, sam):
    set_override(sam, "requests", "2/m")
    assert passed(with_token(sam), "/api/opted-out/", 9) == 9


def test_drfs_stock_token_view_meets_a_limit_for_everyone(sam, client):
    limit("2/m", on=endpoint("token", "/token/"))
    responses = [client.post("/token/", {"username": "sam", "password": "right"}) for _ in range(4)]
    assert [response.status_code for response in responses] == [200, 200, 429, 429]


@pytest.mark.parametrize("path", ["/api/own-throttle/", "/api/chosen-throttle/"])
def test_a_view_with_throttles_of_its_own_is_decided_after_authentication(tiers, sam, client, path):
    set_plan(sam, "pro")
    assert passed(with_token(sam), path, 9) == 5
    assert statuses(client, path, 2, headers={"Authorization": "Token no"}) == [401, 429]


def test_what_its_own_throttle_refuses_costs_nothing(tiers, client):
    assert statuses(client, "/api/own-throttle/?closed", 2) == [429, 429]
    assert statuses(client, "/api/own-throttle/", 2) == [200, 429]


def test_a_view_may_choose_to_have_no_throttles(tiers, client):
    assert passed(client, "/api/chosen-throttle/?none", 3) == 3


def test_an_exempt_endpoint_frees_such_a_view(tiers, client):
    endpoint("free", "/api/own-throttle/", exempt=True)
    assert passed(client, "/api/own-throttle/", 3) == 3


def test_a_method_that_a_projects_test_replaces_is_not_kept():
    view = type("Own", (APIView,), {"throttle_classes": [OwnThrottle], "get": ok})
    with mock.patch.object(APIView, "check_throttles"):
        drf.decide_after_throttles(view)
        assert send(view.as_view(), path="/?closed").status_code == 200
    assert send(view.as_view(), path="/?closed").status_code == 429
