"""Stored limits, through the middleware, the decorator and the throttle."""

import base64
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db.models import ProtectedError
from django.test import Client
from rest_framework_simplejwt.tokens import AccessToken

from django_ratelimit_plans import (
    Limiter,
    areset,
    aset_override,
    aset_plan,
    aunlock,
    ausage,
    reset,
    set_plan,
    usage,
)
from django_ratelimit_plans.models import Assignment, Limit
from django_ratelimit_plans.signals import limit_exceeded

from .rules import ENTRY_POINTS, edit, endpoint, limit, logged_in, passed, plan, statuses, with_token

pytestmark = pytest.mark.usefixtures("store", "clock")


@pytest.fixture
def tiers():
    for slug, rate in {"anonymous": "1/m", "free": "3/m", "pro": "5/m"}.items():
        limit(rate, of=slug)


def test_a_free_customers_61st_call_is_refused_while_a_pro_carries_on(starter, sam, admin_user, clock):
    set_plan(admin_user, "pro")
    free, pro = with_token(sam), with_token(admin_user)
    assert statuses(free, "/api/drf/", 61) == [200] * 60 + [429]
    assert passed(pro, "/api/drf/", 61) == 61
    clock.advance(int(free.get("/api/drf/")["Retry-After"]) - 1)
    assert not passed(free, "/api/drf/", 1)
    clock.advance(1)
    assert passed(free, "/api/drf/", 1)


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


@pytest.mark.parametrize("path", ["/api/drf/", "/api/all-three/"])
@pytest.mark.parametrize("scheme", ["Bearer", "Basic"])
def test_drf_users_leave_the_anonymous_allowance_alone(tiers, sam, client, path, scheme):
    set_plan(sam, "pro")
    credential = AccessToken.for_user(sam) if scheme == "Bearer" else base64.b64encode(b"sam:right").decode()
    assert passed(client, path, 9, headers={"Authorization": f"{scheme} {credential}"}) == 5
    assert passed(client, path, 9) == 1


def test_an_async_view_with_a_lazy_user_and_a_cold_rulebook(sam, async_client):
    limit("1/m")
    async_client.force_login(sam)
    assert [async_to_sync(async_client.get)("/api/async/").status_code for _ in range(2)] == [200, 429]
    assert usage(sam)[0].used == 1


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


def test_editing_the_amount_keeps_usage_and_a_new_window_does_not(client):
    row = limit("10/h")
    passed(client, "/api/plain/", 8)
    edit(row, rate="5/h")
    assert int(client.get("/api/plain/")["Retry-After"]) > 3600
    edit(row, rate="20/h")
    assert passed(client, "/api/plain/", 30) == 12
    edit(row, rate="20/2h")
    assert passed(client, "/api/plain/", 30) == 20


def test_a_change_that_sends_no_signal_applies_within_a_minute(client, clock):
    limit("1/d")
    assert passed(client, "/api/plain/", 3) == 1
    Limit.objects.update(rate="3/d")
    clock.advance(59)
    assert passed(client, "/api/plain/", 3) == 2


def test_a_row_spoiled_by_raw_sql_keeps_its_last_meaning(client, clock, caplog):
    limit("2/d")
    client.get("/api/plain/")
    Limit.objects.update(rate="banana")
    clock.advance(59)
    assert passed(client, "/api/plain/", 3) == 1
    assert "banana" in caplog.text


def test_the_plans_limit_beats_everyones_which_beats_the_codes(sam):
    client = logged_in(sam)
    assert passed(client, "/signup/", 9) == 2
    limit("3/m", "signup", on=endpoint("signup", ""))
    assert passed(client, "/signup/", 9) == 1
    limit("5/m", "signup", on=endpoint("signup"), of="free")
    assert passed(client, "/signup/", 9) == 2


def test_logging_out_gains_nothing(client):
    limit("30/m", of="anonymous")
    limit("2/d", "daily", of="free")
    assert passed(client, "/api/plain/", 5) == 2


def test_a_trial_ends_on_time_and_returns_to_the_lasting_plan(tiers, sam, clock):
    limit("9/m", of="gold")
    set_plan(sam, "pro")
    set_plan(sam, "gold", expires_at=clock.now() + timedelta(seconds=10))
    clock.advance(9.9)
    assert usage(sam)[0].limit == 9
    clock.advance(0.1)
    assert usage(sam)[0].limit == 5
    set_plan(sam, None)
    assert usage(sam)[0].limit == 3


def test_set_plan_is_idempotent_and_names_an_unknown_plan(tiers, sam):
    set_plan(sam, "pro", quota_day=7)
    set_plan(f"user:{sam.pk}", "pro")
    assert list(Assignment.objects.values_list("quota_day", flat=True)) == [7]
    with pytest.raises(ValueError, match="no plan 'gold'"):
        set_plan(sam, "gold")
    with pytest.raises(ProtectedError):
        plan("pro").delete()


@pytest.mark.parametrize(("slug", "allowed"), [("pro", 5), ("no-such-plan", 3)])
def test_the_resolver_may_name_a_plan(tiers, sam, configure, slug, allowed):
    configure(SUBJECT="tests.project.hooks.organisation")
    edit(sam, first_name=slug, last_name="acme")
    assert passed(with_token(sam), "/api/drf/", 9) == allowed
    assert usage("org:acme")[0].used == allowed


def test_reset_clears_one_subject_and_one_name(sam, admin_user):
    limit("9/m")
    limit("9/d", "daily")
    limit("99/m", "site", per="global")
    for user in (sam, admin_user):
        with_token(user).get("/api/drf/")
    reset(sam, "daily")
    assert [[item.used for item in usage(user)] for user in (sam, admin_user)] == [[0, 1], [1, 1]]
    reset(sam)
    assert [item.used for item in usage(sam)] == [0, 0]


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
    configure(ENABLED=False)
    assert [passed(client, path, 3) for path in [*ENTRY_POINTS, "/in-code/"]] == [3] * 4


def test_the_async_twins(tiers, sam):
    async def use():
        await aset_plan(sam, "pro")
        await aset_override(sam, "requests", "7/m")
        await areset(sam)
        limiter = Limiter("x", "2/m")
        left = [(await limiter.ahit("a")).remaining, (await limiter.apeek("a")).remaining]
        await limiter.areset("a")
        return (await ausage(sam))[0].limit, left, (await limiter.apeek("a")).remaining, await aunlock("sam")

    assert async_to_sync(use)() == (7, [1, 1], 2, 0)
