"""Soft quotas, overage and credits."""

from datetime import UTC, datetime
from io import StringIO

import pytest
from django.core.exceptions import ValidationError
from django.core.management import call_command

from django_ratelimit_plans import (
    Subject,
    charge,
    grant,
    reserve,
    reset,
    set_override,
    set_plan,
    testing,
    usage,
)
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import CreditGrant
from django_ratelimit_plans.signals import quota_threshold
from tests.admin.helpers import Forms, customer_url, press, words
from tests.quotas.helpers import recorded, standing
from tests.shortcuts import edit, limit, logged_in

pytestmark = pytest.mark.usefixtures("store", "clock")
API, DAY = "/api/plain/", 86_400


@pytest.fixture
def clock():
    with testing.clock(datetime(2027, 3, 15, 12, tzinfo=UTC)) as frozen:
        yield frozen


def test_a_soft_quota_refuses_nobody(sam, calls, clock):
    limit("3/month", mode="soft")
    assert calls(5) == 5
    assert standing(sam) == (5, 0, 0, 2)
    clock.advance(20 * DAY)
    calls(1)
    assert standing(sam) == (1, 2, 0, 0)
    assert recorded(sam) == [(5, 2, 0), (1, 0, 0)]


def test_only_a_quota_can_be_soft_and_only_in_an_enforced_ones_place():
    with pytest.raises(ValidationError, match="Only a quota"):
        limit("3/m", mode="soft")
    with pytest.raises(ValidationError, match="billed to a customer"):
        limit("3/month", mode="soft", per="ip")
    limit("3/month")
    with pytest.raises(ValidationError, match="already"):
        limit("3/month", mode="soft")


def test_credits_are_spent_last_and_kept_across_periods_and_plans(sam, calls, clock):
    limit("3/month", of="free")
    limit("4/d", of="pro", algorithm="quota")
    grant(sam, "requests", 5)
    assert "limit=3, remaining=7" in logged_in(sam).get(API)["RateLimit"]
    assert calls(4) == 4
    assert standing(sam) == (5, 3, 3, 0)
    clock.advance(20 * DAY)
    assert standing(sam) == (0, 6, 3, 0)
    set_plan(sam, "pro")
    assert calls(9) == 7
    reset(sam)
    assert standing(sam) == (0, 4, 0, 0)


def test_pure_prepaid(sam, calls):
    limit("0/month")
    assert [grant(sam, "requests", 2, reference=each) for each in ("pay_A", "pay_A", "pay_a")] == [
        True,
        False,
        True,
    ]
    assert calls(9) == 4
    refusal = logged_in(sam).get(API).json()
    assert (refusal["error"], refusal["message"]) == (
        "rate_limited",
        "There are not enough credits left for “requests”.",
    )


def test_a_request_that_another_limit_refuses_or_refunds_spends_no_credit(sam, calls):
    limit("0/month", refund_on="5xx")
    limit("3/m", "pace")
    grant(sam, "requests", 9)
    calls(1, f"{API}?status=500")
    assert calls(5) == 2
    assert next(item.credits for item in usage(sam) if item.name == "requests") == 7


def test_a_limit_that_counts_charges_admits_while_credits_are_left(sam, calls):
    limit("10/month", "tokens", counts="charges")
    grant(sam, "tokens", 15)
    assert calls(9, f"{API}?charge=10") == 3
    assert standing(sam) == (30, 0, 0, 0)


def test_credits_outlive_a_new_name_and_years_of_silence(sam, calls, clock, store):
    row = limit("0/month")
    grant(sam, "requests", 5)
    calls(2)
    edit(row, name="calls")
    writer.stop()
    clock.advance(500 * DAY)
    call_command("ratelimit", "prune", stdout=StringIO())
    store.clear()
    assert calls(9) == 3


@pytest.mark.parametrize("mode", ["soft", "enforce"])
def test_thresholds_go_by_what_a_reservation_came_to(mode):
    heard = []

    def listen(percent, used, **kwargs):
        heard.append((percent, used))

    limit("100/month", "tokens", mode=mode)
    quota_threshold.connect(listen)
    with reserve("org:1", "tokens", 100) as reservation:
        reservation.settle(4)
    with reserve("org:1", "tokens", 96) as reservation:
        reservation.settle(80)
    with reserve("org:1", "tokens", 16):
        pass
    writer.stop()
    quota_threshold.disconnect(listen)
    assert heard == [(80, 84), (100, 100)]


def test_an_override_is_soft_only_if_the_customers_own_limit_is(sam, calls):
    limit("100/month", of="pro", mode="soft")
    set_override(sam, "requests", "2/month")
    assert calls(4) == 2
    set_plan(sam, "pro")
    assert calls(4) == 4


def test_credits_under_a_reused_name_are_a_balance_of_their_own(sam, calls):
    renamed = limit("0/month")
    grant(sam, "requests", 5)
    calls(5)
    writer.stop()
    edit(renamed, name="calls")
    renamed.delete()
    again = limit("0/month")
    grant(sam, "requests", 5)
    assert calls(9) == 5
    with pytest.raises(ValidationError, match="credits under both names"):
        edit(again, name="calls")


def test_thresholds_are_sent_again_for_each_new_amount(sam, calls):
    heard = []

    def listen(percent, limit, **kwargs):
        heard.append((percent, limit))

    limit("5/month", of="free")
    limit("20/month", of="pro", mode="soft")
    quota_threshold.connect(listen)
    calls(6)
    grant(sam, "requests", 5)
    calls(6)
    set_plan(sam, "pro")
    calls(20)
    quota_threshold.disconnect(listen)
    assert heard == [(percent, amount) for amount in (5, 10, 25) for percent in (80, 100)]


@pytest.mark.parametrize(
    ("name", "amount", "cause"),
    [
        ("requests", -1, "negative"),
        ("requests", 1.5, "whole number"),
        ("requests", True, "whole number"),
        ("requests", 2**53, "too large"),
        ("nope", 1, "no limit named 'nope'"),
    ],
)
@pytest.mark.parametrize("spend", [grant, charge, lambda *given: reserve(*given).__enter__()])
def test_bad_input_names_its_cause_and_changes_nothing(sam, spend, name, amount, cause):
    limit("5/month")
    with pytest.raises(ValueError, match=cause):
        spend(sam, name, amount)
    assert standing(sam) == (0, 5, 0, 0)


def test_credits_that_could_never_be_spent_are_refused(sam, configure):
    limit("5/m", "pace")
    limit("5/month", "by-address", per="ip")
    limit("5/month")
    limit("5/m", "mixed", of="free")
    limit("5/month", "mixed", of="pro")
    for who, cause in [("sam", "not an id"), (f"User:{sam.pk}", "not an id"), ("user:0", "no user:0")]:
        with pytest.raises(ValueError, match=cause):
            grant(who, "requests", 1)
    for name, cause in [("pace", "not a quota"), ("mixed", "not a quota"), ("by-address", "counts per ip")]:
        with pytest.raises(ValueError, match=cause):
            grant(sam, name, 1)
    configure(SUBJECT=lambda request: Subject("org:1"))
    with pytest.raises(ValueError, match="allowance of org:1"):
        grant(sam, "requests", 1)
    assert not CreditGrant.objects.exists()


def test_support_grants_credits_once_and_sees_where_they_went(sam, calls, admin_client):
    limit("1/month")
    me = f"user:{sam.pk}"
    form = Forms(admin_client.get(customer_url(me))).by_action[customer_url(me, "grant")]
    for _ in range(2):
        press(admin_client, me, "grant", **{**form, "name": "requests", "amount": 5})
    assert calls(3) == 3
    writer.stop()
    page = words(admin_client.get(customer_url(me)))
    assert "Credits: 3 left, 2 spent this period" in page
    assert "Their calls are passing." in page
    assert admin_client.get(customer_url(me, "usage")).context["periods"][0]["bill"].total.credits == 2
