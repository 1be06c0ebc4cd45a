"""Stored limits, through the middleware, the decorator and the throttle."""

import pytest
from asgiref.sync import async_to_sync
from django.test import Client

from django_ratelimit_plans import set_plan, usage
from django_ratelimit_plans.models import Violation
from django_ratelimit_plans.signals import limit_exceeded
from tests.shortcuts import ENTRY_POINTS, endpoint, limit, logged_in, passed, statuses, with_token

pytestmark = pytest.mark.usefixtures("store", "clock")


def test_the_highest_cost_is_taken_only_by_limits_that_count_cost(sam, path):
    endpoint("dear", path, cost=4)
    limit("10/m", "credits", counts="cost")
    limit("10/m")
    assert passed(logged_in(sam), path, 5) == 2
    assert {item.name: item.used for item in usage(sam)} == {"credits": 8, "requests": 2}


def test_a_shadow_limit_logs_and_displaces_nothing(sam, path):
    limit("4/m")
    limit("1/m", of="free", mode="shadow")
    assert passed(logged_in(sam), path, 5) == 4
    assert dict(Violation.objects.values_list("shadow", "count")) == {True: 4, False: 1}


def test_a_token_users_dead_ends_leave_the_anonymous_allowance_alone(sam, client):
    limit("1/m", of="anonymous")
    assert statuses(with_token(sam), "/api/nowhere/", 3) == [404] * 3
    assert passed(client, "/api/plain/", 2) == 1


@pytest.mark.parametrize(
    "path", [*ENTRY_POINTS, "/api/decorated/", "/api/drf/", "/api/all-three/", "/api/async/"]
)
def test_each_caller_gets_their_plan_and_is_charged_once(tiers, sam, client, path):
    assert passed(client, path, 9) == 1
    assert passed(logged_in(sam), path, 9) == 3
    set_plan(sam, "pro")
    assert passed(logged_in(sam), path, 9) == 2


@pytest.mark.parametrize("path", ["/decorated/", "/throttled/"])
def test_the_decorator_and_the_throttle_need_no_middleware(tiers, sam, settings, path):
    settings.MIDDLEWARE = settings.MIDDLEWARE[:-1]
    client = logged_in(sam)
    assert client.get(path)["RateLimit"] == "limit=3, remaining=2, reset=60"
    assert passed(client, path, 9) == 2


def test_an_async_view_with_a_lazy_user_and_a_cold_rulebook(sam, async_client):
    limit("1/m")
    async_client.force_login(sam)
    assert [async_to_sync(async_client.get)("/api/async/").status_code for _ in range(2)] == [200, 429]
    assert usage(sam)[0].used == 1


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_refusal_by_one_limit_charges_no_other(sam, names):
    limit("5/s", names[0])
    limit("100/d", names[1])
    assert passed(with_token(sam), "/api/drf/", 150) == 5
    assert {item.name: item.remaining for item in usage(sam)} == {names[0]: 0, names[1]: 95}


def test_a_global_and_a_personal_limit_work_together(sam, admin_user):
    limit("3/m")
    limit("5/m", "site", per="global")
    assert [passed(with_token(user), "/api/drf/", 9) for user in (sam, admin_user)] == [3, 2]


def test_retry_after_is_the_longest_wait_and_at_least_one(client, clock):
    limit("1/20s", "short", algorithm="fixed_window")
    limit("1/900s", "long", algorithm="fixed_window")
    client.get("/api/plain/")
    assert client.get("/api/plain/")["Retry-After"] == "900"
    clock.advance(899.6)
    assert client.get("/api/plain/")["Retry-After"] == "1"


def test_a_later_refusal_gives_back_what_the_middleware_took(client, settings):
    limit("10/m", on=endpoint("pages", "/in-code/"))
    assert passed(client, "/in-code/", 5) == 2
    assert usage("127.0.0.1")[0].used == 2


def test_preflights_count_apart_and_the_429_keeps_its_cors_headers(settings):
    limit("4/m")
    asking = {"Origin": "https://app.example", "Access-Control-Request-Method": "GET"}
    client, responses = Client(), []
    for _ in range(5):
        client.options("/api/plain/", headers=asking)
        responses.append(client.get("/api/plain/", headers={"Origin": "https://app.example"}))
    assert [response.status_code for response in responses] == [200] * 4 + [429]
    assert responses[-1]["Access-Control-Allow-Origin"] == "*"

    settings.MIDDLEWARE = [path for path in settings.MIDDLEWARE if "cors" not in path]
    client = Client()
    assert [client.options("/api/plain/", headers=asking).status_code for _ in range(5)] == [200] * 4 + [429]


def test_the_signal_says_who_met_which_limit(tiers, sam):
    heard = []

    def listen(subject, decision, plan, **kwargs):
        heard.append((subject.id, decision.name, plan))
        raise RuntimeError("A receiver cannot fail the request.")

    limit_exceeded.connect(listen)
    assert statuses(with_token(sam), "/api/drf/", 4)[-1] == 429
    limit_exceeded.disconnect(listen)
    assert heard == [(f"user:{sam.pk}", "requests", "free")]


def test_the_off_switch(client, configure):
    limit("0/m")
    assert [passed(client, path, 3) for path in [*ENTRY_POINTS, "/in-code/"]] == [0, 0, 0, 2]
    configure(ENABLED=False)
    assert [passed(client, path, 3) for path in [*ENTRY_POINTS, "/in-code/"]] == [3] * 4
