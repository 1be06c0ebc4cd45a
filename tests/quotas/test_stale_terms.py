"""A worker that has not heard of an edit goes by old terms, and the bill goes by those of the database."""

from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.test import Client

from django_ratelimit_plans import (
    charge,
    grant,
    history,
    revoke,
    set_overage_cap,
    set_override,
    set_plan,
    set_subscription,
    statements,
    testing,
)
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Limit, QuotaNotice
from django_ratelimit_plans.rules.cache import RuleCache, rule_cache
from tests.shortcuts import edit, limit, passed

from .helpers import ME, at, go_to

pytestmark = pytest.mark.usefixtures("db", "redis")


@pytest.fixture(autouse=True)
def clock():
    with testing.clock(at("2027-03-20 12:00")) as frozen:
        yield frozen


@pytest.fixture
def calls(configure):
    configure(SUBJECT="tests.project.hooks.named_in_header")
    limit("10/month", "monthly", of="free", mode="soft")
    limit("25/month", "monthly", of="pro", mode="soft", per_seat=True)
    return lambda count: passed(Client(headers={"X-Subject": ME}), "/api/plain/", count)


@pytest.fixture
def unheard(monkeypatch, clock):
    """Edits inside it are another process's, whose notices are lost."""

    @contextmanager
    def elsewhere():
        clock.advance(1)
        own_state = vars(rule_cache)
        with monkeypatch.context() as patch:
            patch.setattr(RuleCache, "_publish", RuleCache._invalidate)
            rule_cache.__dict__ = vars(RuleCache())
            yield
        rule_cache.__dict__ = own_state
        clock.advance(1)

    return elsewhere


def bill():
    return {part: sum(getattr(row, part) for row in history(ME)) for part in ("credits", "overage", "owed")}


EDITS = {
    "an upgrade": (lambda: set_plan(ME, "pro"), {"overage": 15}),
    "seats": (lambda: set_subscription(ME, "pro", quantity=2), {}),
    "a grant": (lambda: grant(ME, "monthly", 12), {"credits": 12, "overage": 18}),
    "an override": (lambda: set_override(ME, "monthly", "33/month"), {"overage": 7}),
    "a cap": (lambda: set_overage_cap(ME, "monthly", 4), {"overage": 4, "owed": 26}),
    "the limit": (lambda: edit(Limit.objects.get(plan__slug="free"), rate="38/month"), {"overage": 2}),
    "another customer": (lambda: set_plan("org:2", "pro"), {"overage": 30}),
}


@pytest.mark.parametrize("edited", EDITS)
@pytest.mark.parametrize("worker_dies", [False, True])
def test_use_after_an_edit_is_billed_under_it(calls, unheard, edited, worker_dies):
    change, expected = EDITS[edited]
    calls(10)
    with unheard():
        change()
    calls(30)
    if worker_dies:
        writer.discard()
    for _ in range(2):
        assert bill() == {"credits": 0, "overage": 0, "owed": 0} | expected
        writer.stop()


def test_the_write_has_the_worker_drop_its_copy(calls, unheard):
    def amount():
        return Client(headers={"X-Subject": ME}).get("/api/plain/")["RateLimit-Policy"].split(";")[0]

    Limit.objects.update(mode="enforce")
    calls(1)
    with unheard():
        set_plan(ME, "pro")
    assert amount() == "10"
    writer.stop()
    assert amount() == "25"


def test_use_between_two_edits_is_billed_under_the_first(calls, unheard):
    calls(10)
    with unheard():
        set_plan(ME, "pro")
    calls(20)
    with unheard():
        set_subscription(ME, "pro", quantity=9)
        edit(Limit.objects.get(plan__slug="pro"), rate="1/month")
    assert bill()["overage"] == 5


def test_use_before_a_downgrade_stays_included_and_later_use_does_not(calls, unheard):
    set_plan(ME, "pro")
    calls(20)
    with unheard():
        set_plan(ME, None)
    calls(3)
    assert bill()["overage"] == 3


def test_revoked_credits_are_not_spent(calls, unheard):
    grant(ME, "monthly", 50, reference="pay")
    calls(12)
    with unheard():
        revoke(ME, "monthly", "pay")
    calls(5)
    assert bill() == {"credits": 2, "overage": 5, "owed": 0}


def test_a_new_anchor_puts_use_in_its_period(calls, unheard, clock):
    calls(12)
    with unheard():
        set_subscription(ME, "pro", anchor=clock.now())
    calls(27)
    writer.stop()
    go_to(clock, "2027-05-01")
    assert [(each.used, each.due_by_plan) for each in statements(ME)] == [(12, {"free": 2}), (27, {"pro": 2})]


def test_an_override_holds_through_a_rename(calls, unheard):
    set_override(ME, "monthly", "33/month")
    calls(10)
    with unheard():
        edit(Limit.objects.first(), name="calls", update_same_name=True)
    calls(30)
    assert [(row.name, row.overage) for row in history(ME)] == [("calls", 7)]


def test_a_quota_whose_key_needs_the_request_is_given_its_terms_too(calls, unheard):
    limit("50/month", "by-team", per="subject+header:X-Team")
    calls(1)
    with unheard():
        edit(Limit.objects.get(name="by-team"), rate="3/month")
    calls(4)
    writer.stop()
    assert [(row.used, row.owed) for row in history(ME, "by-team")] == [(5, 2)]


def test_use_of_a_limit_that_had_been_deleted_costs_nothing(calls, unheard):
    calls(11)
    with unheard():
        Limit.objects.all().delete()
    calls(5)
    assert [(row.used, row.overage) for row in history(ME)] == [(16, 1)]


def test_an_edit_whose_clock_is_ahead_is_not_taken_back(calls, clock):
    calls(10)
    with testing.clock(clock.now() + timedelta(seconds=30)):
        set_plan(ME, "pro")
    calls(15)
    assert bill()["overage"] == 0


def test_no_threshold_is_sent_for_the_old_amount(calls, unheard, thresholds):
    calls(1)
    with unheard():
        set_plan(ME, "pro")
    calls(11)
    writer.stop()
    assert thresholds == []
    calls(8)
    writer.stop()
    assert thresholds == [(80, 20)]


def test_a_grant_under_a_name_that_has_just_changed_is_not_lost(calls, unheard):
    calls(10)
    with unheard():
        edit(Limit.objects.first(), name="calls", update_same_name=True)
    assert grant(ME, "monthly", 5)
    rule_cache.clear()
    assert grant(ME, "calls", 2)
    calls(9)
    assert [(row.name, row.credits, row.overage) for row in history(ME)] == [("calls", 7, 2)]


def test_an_edit_that_changes_no_terms_holds_up_no_threshold(calls, unheard):
    calls(1)
    with unheard():
        limit("5/m", "unrelated", of="pro")
    charge(ME, "monthly", 30)
    writer.stop()
    assert QuotaNotice.objects.filter(percent=100).count() == 1
