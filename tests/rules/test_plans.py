from datetime import timedelta

import pytest

from django_ratelimit_plans import (
    set_plan,
    usage,
)
from tests.shortcuts import edit, endpoint, limit, logged_in, passed, statuses, with_token

pytestmark = pytest.mark.usefixtures("store", "clock")


def test_an_organisation_shares_a_pool_with_a_limit_per_user(sam, admin_user, configure, path):
    configure(SUBJECT="tests.project.hooks.organisation")
    limit("5/m", of="team")
    limit("3/m", "member", of="team", per="user")
    set_plan("org:acme", "team")
    for user in (sam, admin_user):
        edit(user, last_name="acme")
    assert [passed(logged_in(user), path, 9) for user in (sam, admin_user)] == [3, 2]


def test_a_free_customers_61st_call_is_refused_while_a_pro_carries_on(starter, sam, admin_user, clock):
    set_plan(admin_user, "pro")
    free, pro = with_token(sam), with_token(admin_user)
    assert statuses(free, "/api/drf/", 61) == [200] * 60 + [429]
    assert passed(pro, "/api/drf/", 61) == 61
    clock.advance(int(free.get("/api/drf/")["Retry-After"]) - 1)
    assert not passed(free, "/api/drf/", 1)
    clock.advance(1)
    assert passed(free, "/api/drf/", 1)


def test_editing_the_amount_keeps_usage_and_a_new_window_does_not(client):
    row = limit("10/h")
    passed(client, "/api/plain/", 8)
    edit(row, rate="5/h")
    assert int(client.get("/api/plain/")["Retry-After"]) > 3600
    edit(row, rate="20/h")
    assert passed(client, "/api/plain/", 30) == 12
    edit(row, rate="20/2h")
    assert passed(client, "/api/plain/", 30) == 20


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


@pytest.mark.parametrize(("slug", "allowed"), [("pro", 5), ("no-such-plan", 3)])
def test_the_resolver_may_name_a_plan(tiers, sam, configure, slug, allowed):
    configure(SUBJECT="tests.project.hooks.organisation")
    edit(sam, first_name=slug, last_name="acme")
    assert passed(with_token(sam), "/api/drf/", 9) == allowed
    assert usage("org:acme")[0].used == allowed
