"""While a customer's terms cannot be read, their quotas refuse nobody, and the ledger fills the terms in."""

from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from django.db import OperationalError
from django.db.backends.utils import CursorWrapper
from django.http import HttpResponse
from django.test import Client

from django_ratelimit_plans import (
    StoreError,
    Subject,
    charge,
    grant,
    history,
    ratelimit,
    set_overage_cap,
    set_override,
    set_plan,
    set_subscription,
    testing,
    usage,
)
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import AccessRule, BanRule
from django_ratelimit_plans.rules.cache import rule_cache
from tests.shortcuts import edit, endpoint, limit, ok, passed, passes

pytestmark = pytest.mark.usefixtures("db", "redis", "clock")
API = "/api/plain/"


@pytest.fixture
def clock():
    with testing.clock(datetime(2027, 3, 20, 12, tzinfo=UTC)) as frozen:
        yield frozen


@pytest.fixture
def calls(configure):
    configure(SUBJECT="tests.project.hooks.named_in_header")
    return lambda count, url=API, who="org:1": passed(Client(headers={"X-Subject": who}), url, count)


@pytest.fixture
def database_down(monkeypatch, clock):
    def fail(*arguments):
        raise OperationalError("It is down.")

    @contextmanager
    def outage():
        with monkeypatch.context() as patch:
            patch.setattr(CursorWrapper, "_execute", fail)
            yield
        clock.advance(3)

    return outage


def meet_another_customer(calls):
    """So that a new worker has the rules, and nothing else."""
    writer.stop()
    rule_cache.clear()
    calls(1, who="org:other")


def bill(who="org:1"):
    return [
        {"used": r.used, "credits": r.credits, "overage": r.overage, "owed": r.owed} for r in history(who)
    ]


def included(used):
    return {"used": used, "credits": 0, "overage": 0, "owed": 0}


@pytest.mark.parametrize("default_mode", ["soft", "enforce"])
@pytest.mark.parametrize("own_rate", ["9000/month", "9000/week", "unlimited"])
def test_nobody_is_billed_or_refused_under_the_default_plan(calls, database_down, default_mode, own_rate):
    limit("10/month", of="free", mode=default_mode)
    limit(own_rate, of="pro", algorithm="quota")
    set_plan("org:1", "pro")
    meet_another_customer(calls)
    with database_down():
        assert calls(50) == 50
    assert bill() == [included(50)]
    assert usage("org:1")[0].used == 50


def test_credits_pay_first_and_the_rest_is_owed(calls, database_down):
    limit("10/month")
    grant("org:1", "requests", 15)
    meet_another_customer(calls)
    with database_down():
        assert calls(30) == 30
    writer.stop()
    assert calls(1) == 0
    assert bill() == [{"used": 30, "credits": 15, "overage": 0, "owed": 5}]


def test_the_terms_are_those_of_the_time_of_use(calls, database_down, clock):
    limit("10/month", of="free", mode="soft")
    limit("90/month", of="pro")
    set_plan("org:1", "pro", expires_at=clock.now() + timedelta(seconds=60))
    meet_another_customer(calls)
    with database_down():
        calls(30)
        clock.advance(3600)
        calls(4)
    grant("org:1", "requests", 100)
    assert bill() == [{**included(34), "overage": 4}]


@pytest.mark.parametrize("how", ["override", "allow rule"])
def test_so_are_an_override_and_an_allow_rule(calls, database_down, how):
    limit("10/month", mode="soft")
    if how == "override":
        set_override("org:1", "requests", "40/month")
    else:
        AccessRule.objects.create(action="allow", network="127.0.0.0/8")
    meet_another_customer(calls)
    with database_down():
        calls(30)
    assert bill() == [included(30)]


def test_a_quota_that_only_an_override_makes_is_recorded_and_a_rate_is_not(calls, database_down):
    limit("100/m")
    set_override("org:1", "requests", "1000/month")
    meet_another_customer(calls)
    with database_down():
        assert (calls(50), calls(5, who="org:2")) == (50, 5)
    writer.stop()
    assert (bill(), bill("org:2")) == ([included(50)], [])


def test_an_upgrade_that_cannot_be_read_is_not_billed_under_the_old_plan(calls, database_down):
    limit("10/month", of="free", mode="soft")
    limit("90/month", of="pro")
    calls(10)
    set_plan("org:1", "pro")
    with database_down():
        calls(30)
    assert bill() == [included(40)]


def test_a_request_on_the_first_erases_nothing_of_a_period_from_the_15th(calls, database_down, clock):
    limit("10/month")
    set_plan("org:1", None, quota_day=15)
    assert calls(11) == 10
    clock.advance(12 * 86_400)
    meet_another_customer(calls)
    with database_down():
        assert calls(1) == 1
    assert calls(1) == 0
    writer.stop()
    assert (usage("org:1")[0].used, usage("org:1")[0].owed) == (11, 1)


def test_a_quota_in_code_follows_the_billing_day_too(calls, database_down):
    view = ratelimit("10/month")(ok)
    set_plan("org:1", None, quota_day=15)
    meet_another_customer(calls)
    rule_cache.rulebook()
    with database_down():
        assert passes(view, 4, HTTP_X_SUBJECT="org:1") == 4
    writer.stop()
    assert passes(view, 9, HTTP_X_SUBJECT="org:1") == 6


def test_a_rate_still_holds_and_so_does_an_addresss_quota(calls, database_down, client):
    limit("3/month")
    limit("5/m", "pace")
    meet_another_customer(calls)
    with database_down():
        assert (calls(9), passed(client, API, 9)) == (5, 3)


def test_a_new_worker_takes_the_rules_from_redis(calls, database_down, redis):
    row = limit("10/month", of="free", mode="soft")
    limit("90/month", of="pro")
    limit("30/m", "pace")
    edit(row, name="monthly", update_same_name=True)
    BanRule.objects.create(name="scans", on="404", rate="9/m", duration="1h", endpoint=endpoint())
    AccessRule.objects.create(action="block", subject="org:bad", reason="A private remark")
    set_plan("org:1", "pro")
    meet_another_customer(calls)
    assert b"private" not in redis.client.get("rl:{rules}")
    rule_cache.clear()
    with database_down():
        assert (calls(40), calls(1, who="org:bad")) == (30, 0)
    assert [(row.name, row.used, row.overage) for row in history("org:1")] == [("monthly", 30, 0)]


def test_a_copy_of_the_rules_that_makes_no_sense_fails_no_request(calls, database_down, redis, caplog):
    redis.client.set("rl:{rules}", "[")
    rule_cache.clear()
    with database_down():
        assert calls(1) == 1
    assert "copy of the rules" in caplog.text


def test_credits_are_not_refused_when_only_the_ledger_cannot_be_read(calls, database_down, redis):
    limit("2/month")
    grant("org:1", "requests", 5)
    assert calls(1) == 1
    redis.client.flushall()
    testing.clock.advance(61)
    with database_down():
        response = Client(headers={"X-Subject": "org:1"}).get(API)
        assert (calls(5), "RateLimit" in response) == (5, False)
    writer.stop()
    assert calls(1) == 0


def test_usage_gives_no_figures_rather_than_a_guess(database_down):
    limit("10/month")
    charge(Subject("org:1"), "requests", 5)
    with database_down(), pytest.raises(StoreError, match="database cannot be read"):
        usage("org:1")


def test_an_upgrade_reaches_a_worker_within_seconds_while_redis_is_down(calls, own_redis, clock, monkeypatch):
    limit("10/month", of="free", mode="soft")
    limit("90/month", of="pro")
    own_redis.kill()
    calls(10)
    with monkeypatch.context() as patch:  # as in another worker
        patch.setattr(rule_cache, "changed", lambda *change: None)
        set_plan("org:1", "pro")
    clock.advance(5)
    calls(20)
    assert bill() == [included(30)]


@pytest.mark.parametrize("edited", ["their plan", "the limit", "another customer's plan"])
def test_an_edit_before_the_write_changes_nothing_of_earlier_use(calls, database_down, edited):
    limit("10/month", of="free", mode="soft")
    row = limit("25/month", of="pro", mode="soft")
    set_plan("org:1", "pro")
    meet_another_customer(calls)
    with database_down():
        calls(30)
    if edited == "the limit":
        edit(row, rate="1/month")
    else:
        set_plan("org:1" if edited == "their plan" else "org:2", None)
    writer.stop()
    assert bill() == [{**included(30), "overage": 5}]


def test_use_stays_in_history_though_its_limit_has_become_a_rate(calls, database_down):
    row = limit("100/month")
    meet_another_customer(calls)
    with database_down():
        calls(30)
    edit(row, rate="100/m")
    assert bill() == [included(30)]


def test_a_refund_finds_its_charge_though_the_limits_were_edited_in_between(calls, database_down, rf):
    limit("10/month", mode="soft", refund_on="5xx")
    meet_another_customer(calls)
    with ExitStack() as outage:
        outage.enter_context(database_down())
        calls(10)

        @ratelimit
        def view(request):
            outage.close()
            writer.stop()
            limit("5/m", "other")
            return HttpResponse(status=500)

        view(rf.get("/", headers={"X-Subject": "org:1"}))
    assert bill() == [included(10)]


def test_a_cap_and_an_expiry_are_filled_in(calls, database_down, clock):
    limit("1/month", mode="soft")
    grant("org:1", "requests", 50, expires_at=clock.now() + timedelta(seconds=1))
    set_overage_cap("org:1", "requests", 2)
    clock.advance(1)
    meet_another_customer(calls)
    with database_down():
        assert calls(5) == 5
    assert bill() == [{"used": 5, "credits": 0, "overage": 2, "owed": 2}]


def test_use_that_may_be_from_either_side_of_an_anchor_is_not_billed(calls, database_down, clock):
    limit("3/month", of="pro", mode="soft")
    set_subscription("org:1", "pro", anchor=clock.now() + timedelta(seconds=100))
    meet_another_customer(calls)
    with database_down():
        calls(3)
        clock.advance(200)
        calls(3)
    assert bill() == [included(6)]


def test_use_before_a_period_that_ends_during_the_outage_is_billed(calls, database_down, clock):
    limit("10/month", of="pro", mode="soft")
    set_subscription("org:1", "pro", anchor=clock.now() - timedelta(days=28, seconds=-100))
    meet_another_customer(calls)
    with database_down():
        for _ in range(50):
            calls(1)
            clock.advance(1)
        clock.advance(100)
    assert bill() == [{**included(50), "overage": 40}]
