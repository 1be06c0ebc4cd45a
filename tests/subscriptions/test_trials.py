"""During a subscription's own trial, which contrib/stripe.py sets, a soft quota is hard."""

# ruff: noqa: F811 (two fixtures are imported)
from datetime import timedelta

import pytest
from django.test import Client

from django_ratelimit_plans import charge, grant, reserve, set_overage_cap, set_override, set_plan, testing
from django_ratelimit_plans.contrib.stripe import sync
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Limit
from tests.admin.helpers import customer_url, words
from tests.quotas.helpers import ME, at, quota, refusal, total
from tests.quotas.test_stale_terms import unheard  # noqa: F401
from tests.quotas.test_unknown_terms import database_down, meet_another_customer  # noqa: F401
from tests.shortcuts import command, edit, last_revision, limit, passed

START, END = at("2027-03-05 14:37"), at("2027-03-19 14:37")


@pytest.fixture(autouse=True)
def clock(db, configure):
    configure(SUBJECT="tests.project.hooks.named_in_header")
    with testing.clock(START) as frozen:
        limit("5/month", "tokens", of="free", mode="soft")
        limit("20/month", "tokens", of="pro", mode="soft")
        yield frozen


def subscribe(status="trialing", anchor=END):
    times = {"billing_cycle_anchor": anchor.timestamp(), "trial_end": END.timestamp()}
    sync(
        ME, {"id": "sub_1", "status": status, "items": {"data": [{"price": {"lookup_key": "pro"}}]}, **times}
    )


def calls(count, who=ME):
    return passed(Client(headers={"X-Subject": who}), "/api/plain/", count)


def bill():
    return {part: total(part) for part in ("overage", "owed")}


def test_requests_usage_and_the_page_agree_until_the_trial_ends(store, clock, admin_client):
    def page():
        return words(admin_client.get(customer_url(ME)))

    set_overage_cap(ME, "tokens", 7)
    subscribe()
    assert "limit=20, remaining=19" in Client(headers={"X-Subject": ME}).get("/api/plain/")["RateLimit"]
    assert calls(30) == 19
    assert (quota().soft, quota().max_overage, quota().remaining) == (False, None, 0)
    assert "20 a month" in page()
    assert "20 a month, then" not in page()
    clock.advance(END - START)  # with no event from Stripe
    assert (calls(30), quota().soft, bill()) == (27, True, {"overage": 7, "owed": 0})
    assert "20 a month, then up to 7 of overage" in page()


def test_an_override_and_credits_count_in_a_trial(store):
    subscribe()
    set_override(ME, "tokens", "25/month")
    grant(ME, "tokens", 3)
    assert calls(40) == 28


def test_a_trial_that_you_give_yourself_is_still_soft(store):
    set_plan(ME, "pro", expires_at=END)
    assert (calls(30), quota().soft, bill()) == (30, True, {"overage": 10, "owed": 0})


def test_a_reservation_that_is_settled_after_the_trial_is_no_overage(store, clock):
    subscribe()
    with reserve(ME, "tokens", 20, lease=30 * 86_400) as held:
        clock.advance(timedelta(days=15))
        held.settle(60)
    assert bill() == {"overage": 0, "owed": 40}


@pytest.mark.parametrize("worker_dies", [False, True])
@pytest.mark.parametrize(("status", "overage"), [("trialing", 0), ("active", 40)])
def test_a_worker_that_missed_the_trial_bills_no_overage(redis, unheard, worker_dies, status, overage):
    with unheard():
        subscribe("active")
    calls(1)
    with unheard():
        subscribe(status)
    assert refusal(59) is None
    if worker_dies:
        writer.discard()
    with unheard():
        subscribe("active")
    assert bill() == {"overage": overage, "owed": 40 - overage}


def test_use_while_the_database_is_down_is_no_overage(redis, database_down):
    subscribe()
    meet_another_customer(calls)
    with database_down():
        assert calls(60) == 60
    assert bill() == {"overage": 0, "owed": 40}


@pytest.mark.parametrize(
    "wrong", [{"rate": "10/month"}, {"mode": "enforce"}, {"rate": "unlimited", "mode": "enforce"}]
)
@pytest.mark.parametrize(("status", "overage"), [("trialing", 0), ("active", 40)])
def test_a_correction_keeps_the_quota_hard(store, clock, wrong, status, overage):
    subscribe(status)
    clock.advance(3600)
    edit(Limit.objects.get(plan__slug="pro"), **wrong)
    clock.advance(3600)
    charge(ME, "tokens", 60)
    command("undo", last_revision(), "--correct-usage")
    assert bill() == {"overage": overage, "owed": 40 - overage}


def test_a_correction_tells_the_trial_from_the_rest_of_its_last_day(store, clock):
    subscribe(anchor=START)
    edit(Limit.objects.get(plan__slug="pro"), mode="enforce")
    clock.advance(END - START - timedelta(hours=1))
    charge(ME, "tokens", 20)
    charge(ME, "tokens", 10)
    clock.advance(timedelta(hours=2))
    charge(ME, "tokens", 7)
    command("undo", last_revision(), "--correct-usage")
    assert bill() == {"overage": 7, "owed": 10}
