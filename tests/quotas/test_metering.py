"""Whose usage is recorded, and on which counter."""

from datetime import UTC, datetime

import pytest
from django.test import Client
from rest_framework_api_key.models import APIKey

from django_ratelimit_plans import (
    Subject,
    set_override,
    set_plan,
    testing,
    usage,
)
from django_ratelimit_plans.contrib.api_key import verified_key
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import AccessRule, UsageLine
from tests.shortcuts import edit, limit, logged_in, passed, plan

from .helpers import recorded

pytestmark = pytest.mark.usefixtures("store", "clock")
API = "/api/plain/"


@pytest.fixture
def clock():
    with testing.clock(datetime(2027, 3, 15, 12, tzinfo=UTC)) as frozen:
        yield frozen


@pytest.mark.parametrize("how", ["unlimited", "no limit", "override", "allow rule"])
def test_everyone_is_metered_on_the_same_counter(sam, calls, how):
    limit("5/week", of="free", algorithm="quota")
    if how == "unlimited":
        limit("unlimited", of="pro")
    if how in ("unlimited", "no limit"):
        set_plan(sam, plan("pro"))
    elif how == "override":
        set_override(sam, "requests", "unlimited")
    else:
        AccessRule.objects.create(action="allow", subject=f"user:{sam.pk}")
    assert calls(7) == 7
    assert "RateLimit" not in logged_in(sam).get(API)
    assert (usage(sam)[0].limit, usage(sam)[0].used, recorded(sam)) == (None, 8, [(8, 0, 0)])
    set_plan(sam, None)
    set_override(sam, "requests", None)
    AccessRule.objects.all().delete()
    assert calls(1) == 0


def test_what_another_limit_refuses_is_not_metered_nor_a_shadow_counted_twice(sam, calls):
    limit("unlimited", algorithm="quota")
    limit("1/month", mode="shadow")
    limit("2/m", "pace")
    calls(5)
    assert recorded(sam) == [(2, 0, 0)]


def test_a_shadow_quota_records_only_what_it_would_have_admitted(calls):
    limit("2/month", mode="shadow")
    assert calls(5) == 5
    writer.stop()
    assert sum(UsageLine.objects.values_list("used", flat=True)) == 2


def test_a_quota_that_an_override_has_made_a_rate_is_still_metered(sam, calls):
    limit("3/month")
    set_override(sam, "requests", "5/h")
    assert calls(6) == 5
    assert recorded(sam) == [(5, 0, 0)]
    assert [(item.limit, item.used) for item in usage(sam)] == [(5, 5)]


def test_a_spent_quota_says_when_it_renews_unless_it_has_a_message(client):
    row = limit("1/month")
    client.get(API)
    refusal = client.get(API).json()
    assert refusal["error"] == "rate_limited"
    assert refusal["message"] == "The quota “requests” is spent. It renews on April 1, 2027, midnight (UTC)."
    edit(row, message="<b>Upgrade</b> at 100%")
    assert client.get("/api/drf/").json()["message"] == row.message
    assert "&lt;b&gt;Upgrade" in client.get(API, headers={"Accept": "text/html"}).text


def test_a_key_inside_a_pool_can_be_capped(configure):
    configure(SUBJECT=lambda request: verified_key(request) and Subject("org:1"))
    limit("9/month", "pool")
    limit("unlimited", "per-key", per="api_key", algorithm="quota")
    (row, capped), (_, other) = (APIKey.objects.create_key(name=name) for name in "ab")
    set_override(f"key:{row.prefix}", "per-key", "2/month")
    capped, other = (Client(headers={"Authorization": f"Api-Key {key}"}) for key in (capped, other))
    assert (passed(capped, API, 5), passed(other, API, 5)) == (2, 5)
    shown = {
        each["name"]: (each["limit"], each["used"]) for each in capped.get("/api/usage/").json()["limits"]
    }
    assert shown == {"pool": (9, 7), "per-key": (2, 2)}
    assert recorded(f"key:{row.prefix}") == [(2, 0, 0)]
