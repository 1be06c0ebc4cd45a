"""Use past everything on a hard quota, and what a refusal says."""

from datetime import UTC, datetime

import pytest
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpResponse

from django_ratelimit_plans import (
    charge,
    grant,
    history,
    ratelimit,
    reserve,
    reset,
    set_override,
    set_plan,
    testing,
    usage,
)
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import AccessRule
from tests.admin.helpers import customer_url, words
from tests.shortcuts import ENTRY_POINTS, limit, logged_in, passed

pytestmark = pytest.mark.usefixtures("store", "clock")
ME, MONTH = "org:1", 31 * 86_400


@pytest.fixture
def clock():
    with testing.clock(datetime(2027, 3, 15, 12, tzinfo=UTC)) as frozen:
        yield frozen


def figures(*names):
    return [getattr(usage(ME)[0], name) for name in names]


@pytest.mark.parametrize("months_later", [0, 3, 15])
def test_on_a_prepaid_plan_it_comes_out_of_the_next_grant(clock, months_later, admin_client):
    limit("0/month", "tokens")
    grant(ME, "tokens", 100)
    charge(ME, "tokens", 900)
    assert [(row.credits, row.owed) for row in history(ME)] == [(100, 800)]
    assert "Owed: 800" in words(admin_client.get(customer_url(ME)))
    for _ in range(months_later):
        clock.advance(MONTH)
        charge(ME, "tokens", 0)
    grant(ME, "tokens", 1000)
    writer.stop()
    assert figures("credits", "remaining", "owed") == [200, 200, 0]
    assert [(row.credits, row.owed) for row in history(ME)] == [(900, 0)]


def test_an_upgrade_pays_it_and_leaves_later_credits_whole():
    limit("100/month", "tokens", of="free")
    limit("500/month", "tokens", of="pro")
    charge(ME, "tokens", 130)
    assert figures("owed") == [30]
    set_plan(ME, "pro")
    grant(ME, "tokens", 50)
    assert figures("owed", "credits", "remaining") == [0, 50, 370 + 50]


@pytest.mark.parametrize("by", ["a new period", "a reset"])
def test_it_is_forgiven(clock, by):
    limit("100/month", "tokens")
    charge(ME, "tokens", 130)
    if by == "a reset":
        reset(ME)
    else:
        clock.advance(MONTH)
    grant(ME, "tokens", 50)
    assert figures("owed", "remaining") == [0, 150]
    assert [row.owed for row in history(ME)] == [30]


def test_an_upgrade_to_another_window_pays_it_too():
    limit("100/day", "tokens", of="free", algorithm="quota")
    limit("1000/month", "tokens", of="pro")
    charge(ME, "tokens", 400)
    set_plan(ME, "pro")
    assert figures("owed", "remaining") == [0, 700]
    with reserve(ME, "tokens", 700):
        pass
    assert figures("owed", "remaining") == [0, 0]


def test_an_allow_rule_pays_none_of_it():
    limit("0/month", "tokens")
    charge(ME, "tokens", 800)
    rule = AccessRule.objects.create(action="allow", subject=ME)
    charge(ME, "tokens", 1)
    rule.delete()
    grant(ME, "tokens", 1000)
    assert figures("credits") == [200]


def test_a_reset_takes_none_of_it_from_another_plans_amount():
    limit("0/month", "tokens", of="free")
    limit("1000/day", "tokens", of="pro", algorithm="quota")
    charge(ME, "tokens", 800)
    reset(ME)
    set_plan(ME, "pro")
    assert figures("owed", "remaining") == [0, 1000]
    assert [row.owed for row in history(ME)] == [800]


def test_credits_can_be_spent_in_the_transaction_that_grants_them_and_after_it(clock, caplog):
    limit("0/month", "tokens")
    usage(ME)
    with transaction.atomic():
        grant(ME, "tokens", 100)
        assert figures("credits") == [100]
        with reserve(ME, "tokens", 10):
            pass
    with reserve(ME, "tokens", 90):
        pass
    assert figures("credits", "owed") == [0, 0]
    assert "Cannot write" not in caplog.text  # as when the transaction and the writer wait for each other


@pytest.mark.parametrize(
    "other",
    [
        {"rate": "1000/month", "key": "ip"},
        {"rate": "50/d", "algorithm": "quota"},
        {"rate": "50/d", "algorithm": "quota", "key": "user"},
    ],
)
def test_a_charge_reaches_each_quota_of_its_name(rf, sam, other, monkeypatch):
    monkeypatch.setattr("django_ratelimit_plans.limiter.rule._named_rules", {})

    @ratelimit(**other, name="stacked")
    @ratelimit("4/month", name="stacked")
    def view(request):
        charge(request, "stacked", 3)
        return HttpResponse()

    def call():
        request = rf.get("/")
        request.user = sam
        return view(request).status_code

    assert [call(), call()] == [200, 429]
    assert [(row.used, row.owed) for row in history(sam)] == [(4, 0)]


def test_a_grant_that_was_rolled_back_lets_no_later_one_pay_for_old_overage(clock):
    limit("10/month", "tokens", mode="soft")
    with transaction.atomic():
        grant(ME, "tokens", 100)
        charge(ME, "tokens", 30)
        transaction.set_rollback(True)
    writer.stop()
    clock.advance(3 * 86_400)
    grant(ME, "tokens", 50)
    assert figures("overage", "credits") == [20, 50]


def test_a_settlement_for_a_closed_period_is_billed_alike_before_and_after_it_is_written(clock, monkeypatch):
    limit("100/month", "tokens")
    grant(ME, "tokens", 50)
    charge(ME, "tokens", 100)
    with reserve(ME, "tokens", 30):
        for _ in range(2):
            clock.advance(MONTH)
            charge(ME, "tokens", 1)
            writer.stop()
        monkeypatch.setattr(writer, "write_due", lambda: None)
    assert figures("credits") == [20]
    writer.stop()
    assert figures("credits") == [20]


def test_resetting_for_a_test_keeps_history():
    limit("100/month", "tokens")
    charge(ME, "tokens", 5)
    charge(ME, "tokens", 7)
    testing.reset()
    assert (figures("used"), [row.used for row in history(ME)]) == ([0], [12])


def test_a_downgrade_makes_no_overage_of_earlier_use_and_an_upgrade_gives_none_back():
    limit("100/month", "tokens", mode="soft")
    charge(ME, "tokens", 120)
    set_override(ME, "tokens", "500/month")
    charge(ME, "tokens", 300)
    set_override(ME, "tokens", None)
    charge(ME, "tokens", 5)
    assert [(row.used, row.overage) for row in history(ME)] == [(425, 25)]


@pytest.mark.parametrize("path", ENTRY_POINTS)
@pytest.mark.parametrize(
    ("rule", "status", "kind"),
    [
        ({"rate": "1/h"}, 429, "rate"),
        ({"rate": "1/month"}, 429, "quota"),
        ({"rate": "1/month", "status": 402}, 402, "quota"),
        ({"rate": "0/h", "algorithm": "concurrency"}, 429, "concurrency"),
    ],
)
def test_a_refusal_says_its_kind(client, path, rule, status, kind):
    limit(**rule)
    client.get(path)
    response = client.get(path)
    assert (response.status_code, response.json()["limit_kind"]) == (status, kind)


@pytest.mark.parametrize(
    "rule", [{"rate": "1/m"}, {"rate": "unlimited"}, {"rate": "1/month", "mode": "soft"}]
)
def test_only_a_quota_that_refuses_can_answer_402(rule):
    with pytest.raises(ValidationError, match="402"):
        limit(**rule, status=402)


@pytest.mark.parametrize("path", ["/api/plain/", "/api/drf/"])
@pytest.mark.parametrize(
    ("rate", "wanted", "can_wait"),
    [("8000/m", 33_000, False), ("0/month", 1, False), ("50/month", 51, False), ("50/month", 50, True)],
)
def test_no_time_to_retry_is_given_if_waiting_cannot_help(client, path, rate, wanted, can_wait):
    limit(rate, "tokens", counts="charges", per="subject")
    limit("1/month", "other", mode="shadow")
    charge(ME, "tokens", 1)
    response = client.get(f"{path}?reserve={wanted}", headers={"X-Subject": ME})
    assert response.status_code == 429
    assert ("Retry-After" in response, "retry_after" in response.json()) == (can_wait, can_wait)


def test_of_two_refusals_the_one_that_waiting_cannot_end_is_given(client):
    limit("1/month", "monthly")
    client.get("/api/plain/")
    limit("0/m", "closed")
    assert client.get("/api/plain/").json()["limit_name"] == "closed"


@pytest.mark.parametrize("store", ["redis"], indirect=True)
@pytest.mark.parametrize("mode", ["enforce", "soft"])
def test_a_request_on_credits_or_overage_is_one_call_and_a_flood_needs_few(sam, redis, mode):
    limit("2/month", mode=mode)
    grant(sam, "requests", 30)
    client = logged_in(sam)
    passed(client, "/api/plain/", 32 if mode == "soft" else 3)
    assert len(redis.commands_during(lambda: passed(client, "/api/plain/", 10))) == 10
    if mode == "enforce":
        assert passed(client, "/api/plain/", 20) == 19
        assert len(redis.commands_during(lambda: passed(client, "/api/plain/", 200))) <= 21
