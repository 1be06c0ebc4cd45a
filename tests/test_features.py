"""Costs, refunds, concurrency, overrides, access rules, shadow mode and organisations."""

from datetime import timedelta

import pytest
from django.test import Client
from rest_framework_api_key.models import APIKey

from django_ratelimit_plans import set_override, set_plan, usage
from django_ratelimit_plans.models import AccessRule, Assignment, Violation
from django_ratelimit_plans.views import usage_view

from .rules import ENTRY_POINTS, edit, endpoint, limit, logged_in, passed, statuses, with_token

pytestmark = pytest.mark.usefixtures("store", "clock")


@pytest.fixture(params=ENTRY_POINTS)
def path(request, settings):
    if request.param != "/api/plain/":
        settings.MIDDLEWARE = settings.MIDDLEWARE[:-1]
    return request.param


def test_the_highest_cost_is_taken_only_by_limits_that_count_cost(sam, path):
    endpoint("dear", path, cost=4)
    limit("10/m", "credits", counts="cost")
    limit("10/m")
    assert passed(logged_in(sam), path, 5) == 2
    assert {item.name: item.used for item in usage(sam)} == {"credits": 8, "requests": 2}


@pytest.mark.parametrize(
    "algorithm", ["sliding_window", "fixed_window", "sliding_log", "token_bucket", "quota"]
)
def test_refund_on(path, algorithm):
    limit("2/d", refund_on="5xx, 404", algorithm=algorithm)
    client = Client(raise_request_exception=False)
    assert [client.get(f"{path}?{what}").status_code for what in ("status=503", "raise", "status=404")] == [
        503,
        500,
        404,
    ]
    assert statuses(client, f"{path}?status=400", 3) == [400, 400, 429]


def test_a_slot_is_held_until_the_stream_ends_and_freed_when_a_view_fails(path):
    limit("2/60s", algorithm="concurrency")
    client = Client(raise_request_exception=False)
    assert statuses(client, f"{path}?raise", 3) + statuses(client, path, 3) == [500] * 3 + [200] * 3
    streams = [client.get(f"{path}?stream=2") for _ in range(2)]
    assert client.get(path)["Retry-After"] == "1"
    streams[0].getvalue()
    assert passed(client, path, 2) == 2
    streams[1].getvalue()


def test_a_lease_ends_unless_its_stream_is_flowing(client, clock, path):
    limit("1/60s", algorithm="concurrency")
    chunks = iter(client.get(f"{path}?stream=9"))
    next(chunks)
    for _ in range(4):
        clock.advance(40)
        next(chunks)
        assert not passed(client, path, 1)
    clock.advance(60)
    assert passed(client, path, 1)
    list(chunks)


def test_an_override_ends_on_time_and_leaves_a_lasting_one(sam, admin_user, clock, path):
    limit("1/d")
    set_override(sam, "requests", "2/d")
    set_override(sam, "requests", "4/d", expires_at=clock.now() + timedelta(seconds=5))
    assert [passed(logged_in(user), path, 3) for user in (sam, admin_user)] == [3, 1]
    clock.advance(5)
    assert (passed(logged_in(sam), path, 1), usage(sam)[0].limit) == (0, 2)
    set_override(sam, "requests", "unlimited")
    assert passed(logged_in(sam), path, 9) == 9


def test_an_override_names_its_mistake(sam):
    limit("1/d")
    for name, rate, cause in [
        ("request", "1/d", "The names are: .*requests"),
        ("requests", "lots", "not a rate"),
    ]:
        with pytest.raises(ValueError, match=cause):
            set_override(sam, name, rate)


def test_allow_lifts_block_beats_it_and_both_expire(sam, clock, path):
    limit("0/m")
    client = logged_in(sam)
    AccessRule.objects.create(
        action="allow", subject=f"user:{sam.pk}", expires_at=clock.now() + timedelta(seconds=9)
    )
    assert client.get(path).status_code == 200
    AccessRule.objects.create(
        action="block", network="127.0.0.0/8", expires_at=clock.now() + timedelta(seconds=5)
    )
    assert (client.get(path).status_code, client.get(path).json()["error"]) == (403, "blocked")
    clock.advance(5)
    assert client.get(path).status_code == 200
    clock.advance(4)
    assert client.get(path).status_code == 429


def test_an_exempt_endpoint_lifts_stored_limits(client, path):
    limit("0/m")
    endpoint("health", path, exempt=True)
    assert passed(client, path, 2) == 2


def test_nothing_lifts_a_limit_in_code(client):
    endpoint("all", "/*", exempt=True)
    AccessRule.objects.create(action="allow", network="127.0.0.1")
    assert passed(client, "/in-code/", 5) == 2


def test_staff_can_always_reach_the_admin(client, admin_client):
    limit("0/m", on=endpoint("all", "/*"))
    AccessRule.objects.create(action="block", network="0.0.0.0/0")
    assert [client.get("/admin/login/").status_code, admin_client.get("/admin/").status_code] == [200, 200]
    assert [client.get("/admin/").status_code, admin_client.get("/free/").status_code] == [403, 403]


def test_a_shadow_limit_logs_and_displaces_nothing(sam, path):
    limit("4/m")
    limit("1/m", of="free", mode="shadow")
    assert passed(logged_in(sam), path, 5) == 4
    assert dict(Violation.objects.values_list("shadow", "count")) == {True: 4, False: 1}


def test_an_organisation_shares_a_pool_with_a_limit_per_user(sam, admin_user, configure, path):
    configure(SUBJECT="tests.project.hooks.organisation")
    limit("5/m", of="team")
    limit("3/m", "member", of="team", per="user")
    set_plan("org:acme", "team")
    for user in (sam, admin_user):
        edit(user, last_name="acme")
    assert [passed(logged_in(user), path, 9) for user in (sam, admin_user)] == [3, 2]


def test_made_up_api_keys_earn_no_fresh_counter(client, configure, path):
    configure(SUBJECT="django_ratelimit_plans.contrib.api_key.subject")
    limit("1/m", of="anonymous")
    limit("3/m", of="pro")
    key, secret = APIKey.objects.create_key(name="partner")
    set_plan(f"key:{key.prefix}", "pro")
    assert (
        sum(passed(client, path, 1, headers={"Authorization": f"Api-Key {key.prefix}.{n}"}) for n in range(5))
        == 1
    )
    assert passed(client, path, 5, headers={"Authorization": f"Api-Key {secret}"}) == 3


def test_the_usage_endpoint_costs_nothing_and_answers_an_exhausted_caller(sam, rf):
    limit("2/m", of="free")
    limit("9/m", "site", per="global")
    client = with_token(sam)
    assert passed(client, "/api/usage/", 5) + passed(client, "/api/drf/", 5) == 7
    expected = {
        "plan": "free",
        "limits": [{"name": "requests", "limit": 2, "used": 2, "remaining": 0, "reset": 60}],
    }
    assert client.get("/api/usage/").json() == expected
    request = rf.get("/")
    request.user = sam
    assert b'"used": 2' in usage_view(request).content


@pytest.mark.slow
def test_among_100_000_assignments_changing_one_reloads_no_other(sam, admin_user, django_assert_num_queries):
    pro = limit("9/m", of="pro").plan
    Assignment.objects.bulk_create(Assignment(subject=f"org:{n}", plan=pro) for n in range(100_000))
    for user in (sam, admin_user):
        set_plan(user, "pro")
        usage(user)
    set_plan(sam, None)
    with django_assert_num_queries(0):
        assert usage(admin_user)[0].limit == 9
    with django_assert_num_queries(1):
        assert usage(sam) == []


@pytest.mark.parametrize(("rate", "capacity"), [("2/s", 400), ("10/d", 10), ("10000/30d", 10_000)])
def test_an_override_scales_a_burst_only_within_its_window(sam, rate, capacity):
    limit("1/s", algorithm="token_bucket", burst=200)
    set_override(sam, "requests", rate)
    assert usage(sam)[0].limit == capacity


@pytest.mark.parametrize("algorithm", ["concurrency", ""])
def test_an_override_of_an_unlimited_limit_keeps_the_algorithm(sam, algorithm):
    limit("2/m", of="pro", algorithm="concurrency")
    limit("unlimited", of="free", algorithm=algorithm)
    set_override(sam, "requests", "1/m")
    assert passed(logged_in(sam), "/api/plain/", 3) == 3


def test_a_members_override_replaces_their_share_and_not_the_pool(sam, configure):
    configure(SUBJECT="tests.project.hooks.organisation")
    edit(sam, last_name="acme")
    limit("5/m")
    limit("1/m", "member", per="user")
    for name in ("member", "requests"):
        set_override(sam, name, "9/m")
    assert passed(with_token(sam), "/api/drf/", 9) == 5
    assert {item["limit"] for item in with_token(sam).get("/api/usage/").json()["limits"]} == {5, 9}


def test_a_token_users_dead_ends_leave_the_anonymous_allowance_alone(sam, client):
    limit("1/m", of="anonymous")
    assert statuses(with_token(sam), "/api/nowhere/", 3) == [404] * 3
    assert passed(client, "/api/plain/", 2) == 1
