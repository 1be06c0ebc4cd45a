"""Metering everyone, overage, credits and history."""

import csv
import random
from datetime import UTC, date, datetime
from io import StringIO

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ValidationError
from django.core.management import call_command
from django.db import connections
from django.test import Client
from rest_framework_api_key.models import APIKey

from django_ratelimit_plans import (
    Subject,
    ahistory,
    charge,
    grant,
    history,
    reserve,
    reset,
    set_override,
    set_plan,
    testing,
    usage,
)
from django_ratelimit_plans.billing.export import by_period
from django_ratelimit_plans.contrib.api_key import verified_key
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import AccessRule, CreditGrant, KnownSubject, Limit
from django_ratelimit_plans.quotas.history import HistoryQuery
from django_ratelimit_plans.signals import quota_threshold
from tests.admin.helpers import Forms, customer_url, press, words
from tests.servers import in_parallel
from tests.shortcuts import ADMIN, edit, limit, logged_in, passed, plan

pytestmark = pytest.mark.usefixtures("store", "clock")
API, DAY = "/api/plain/", 86_400


@pytest.fixture
def clock():
    with testing.clock(datetime(2027, 3, 15, 12, tzinfo=UTC)) as frozen:
        yield frozen


@pytest.fixture
def calls(sam):
    client = logged_in(sam)
    return lambda count, url=API: passed(client, url, count)


def standing(who):
    item = usage(who)[0]
    return item.used, item.remaining, item.credits, item.overage


def recorded(*arguments, **options):
    writer.stop()
    return [(row.used, row.overage, row.credits) for row in history(*arguments, **options)]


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
@pytest.mark.parametrize("seed", range(2))
def test_reservations_that_overlap_cost_what_they_would_one_after_another(mode, seed):
    dice, credits, running, used = random.Random(seed), 60 if mode == "soft" else 900, [], 0
    limit("100/month", "tokens", mode=mode)
    grant("org:1", "tokens", credits)
    while used < 200 or running:
        if used < 200 and len(running) < dice.randint(1, 6):
            running.append(reserve("org:1", "tokens", 50).__enter__())
        else:
            running.pop(dice.randrange(len(running))).settle(actual := dice.randint(0, 20))
            used += actual
        past = max(used - 100, 0)  # an open hold is not billed
        assert standing("org:1")[2:] == (max(credits - past, 0), max(past - credits, 0))
    assert recorded("org:1") == [(used, max(used - 100 - credits, 0), min(used - 100, credits))]


@pytest.mark.parametrize("credits", [0, 300])
def test_what_another_refund_has_given_back_is_not_refunded_again_in_the_next_period(clock, credits):
    limit("100/month", "tokens", mode="soft")
    if credits:
        grant("org:1", "tokens", credits)
    with reserve("org:1", "tokens", 100) as first, reserve("org:1", "tokens", 50) as second:
        first.settle(10)
        clock.advance(20 * DAY)
        second.settle(5)
    assert standing("org:1") == (0, 100 + credits, credits, 0)
    assert recorded("org:1") == [(15, 0, 0)]


def test_a_reservation_that_is_settled_in_the_next_period_gets_its_credits_back(clock):
    limit("0/month", "tokens")
    grant("org:1", "tokens", 300)
    with reserve("org:1", "tokens", 100) as reservation:
        clock.advance(20 * DAY)
        reservation.settle(10)
    assert standing("org:1") == (0, 290, 290, 0)


def test_parallel_reservations_bill_no_overage_while_the_amount_lasts():
    limit("2000/month", "tokens", mode="soft")
    grant("org:1", "tokens", 500)

    def work(_):
        with reserve("org:1", "tokens", 900) as reservation:
            reservation.settle(10)
        connections.close_all()

    in_parallel(work, 80, 8)
    assert standing("org:1") == (800, 1700, 500, 0)
    assert recorded("org:1") == [(800, 0, 0)]


def test_a_flood_of_overage_does_not_go_by_old_counts():
    limit("100/month", "tokens", mode="soft")
    with reserve("org:1", "tokens", 100) as whole:
        for _ in range(25):
            with reserve("org:1", "tokens") as reservation:
                reservation.settle(0)
        whole.settle(0)
    with reserve("org:1", "tokens"):
        assert standing("org:1") == (1, 99, 0, 0)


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


def test_a_task_bills_no_overage_on_a_guessed_plan(configure):
    configure(SUBJECT=lambda request: Subject(request.headers["X-Org"], "pro"))
    limit("10/month", "tokens", of="free", mode="soft")
    limit("1000/month", "tokens", of="pro", mode="soft")
    with pytest.raises(ValueError, match="No request has shown the plan of org:1"):
        charge("org:1", "tokens", 50)
    charge(Subject("org:1", "pro"), "tokens", 50)
    writer.stop()
    charge("org:1", "tokens", 50)
    assert standing("org:1") == (100, 900, 0, 0)


def test_a_task_bills_no_key_or_user_that_may_be_an_organisations(configure, sam):
    configure(SUBJECT=lambda request: Subject(request.headers["X-Org"]))
    limit("10/month", "tokens")
    with pytest.raises(ValueError, match="whose allowance key:ab12 spends"):
        charge("key:ab12", "tokens", 5)
    assert charge(Subject("key:ab12", "free"), "tokens", 5)
    KnownSubject.objects.create(subject="user:999", counted_as="org:1", seen_at=1)
    with pytest.raises(ValueError, match=f"whose allowance user:{sam.pk} spends"):
        charge(sam, "tokens", 5)
    assert [(row.subject, row.used) for row in history()] == [("key:ab12", 5)]


@pytest.mark.parametrize("on_free", [None, "10/month", "unlimited"])
@pytest.mark.parametrize("mode", ["soft", "enforce"])
def test_a_task_gives_nothing_away_on_a_guessed_plan(configure, on_free, mode):
    configure(SUBJECT=lambda request: Subject(request.headers["X-Org"], "pro"))
    limit("5/month", "tokens", of="pro", mode=mode)
    if on_free:
        limit(on_free, "tokens", of="free", algorithm="quota")
    if mode == "enforce":
        grant("org:1", "tokens", 100)
    assert charge("org:1", "tokens", 0)  # the resolver has named no plan yet
    Client().get("/api/plain/", headers={"X-Org": "org:2"})
    writer.stop()
    with pytest.raises(ValueError, match="No request has shown the plan of org:1"):
        charge("org:1", "tokens", 8)
    with pytest.raises(ValueError, match="No request has shown the plan of org:1"):
        reserve("org:1", "tokens", 8).__enter__()
    assert not any(day.used for day in history("org:1", "tokens"))


def test_a_customer_who_only_runs_tasks_is_listed(admin_client):
    limit("10/month", "tokens")
    charge("org:1", "tokens", 5)
    writer.stop()
    assert "org:1" in words(admin_client.get(f"{ADMIN}/customer/"))


def test_an_override_is_soft_only_if_the_customers_own_limit_is(sam, calls):
    limit("100/month", of="pro", mode="soft")
    set_override(sam, "requests", "2/month")
    assert calls(4) == 2
    set_plan(sam, "pro")
    assert calls(4) == 4


def test_a_quota_that_an_override_has_made_a_rate_is_still_metered(sam, calls):
    limit("3/month")
    set_override(sam, "requests", "5/h")
    assert calls(6) == 5
    assert recorded(sam) == [(5, 0, 0)]
    assert [(item.limit, item.used) for item in usage(sam)] == [(5, 5)]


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


@pytest.mark.parametrize(
    ("changed_after", "periods"),
    [
        (20, [("03-01", "03-31", 30, True), ("04-01", "04-19", 1, True)]),
        (10, [("03-01", "03-19", 5, True), ("03-20", "04-19", 26, True)]),
    ],
)
def test_a_new_billing_day_puts_no_day_in_two_periods(clock, changed_after, periods):
    limit("5/month", mode="soft")
    for day in range(40):
        charge("org:1", "requests", {0: 5, 8: 25, 21: 1}.get(day, 0))
        if day == changed_after:
            set_plan("org:1", None, quota_day=20)
        clock.advance(DAY)
    writer.stop()
    rows = by_period(HistoryQuery())
    assert [(f"{r.first_day:%m-%d}", f"{r.last_day:%m-%d}", r.used, r.complete) for r in rows] == periods


def test_a_period_that_may_have_been_pruned_in_part_is_not_complete(clock):
    limit("5/month")
    charge("org:1", "requests", 1)
    writer.stop()
    clock.advance(395 * DAY)
    assert [row.complete for row in by_period(HistoryQuery())] == [False]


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


@pytest.fixture
def two_customers(clock, monkeypatch):
    monkeypatch.setattr("django_ratelimit_plans.quotas.history.SUBJECTS_AT_ONCE", 1)
    limit("5/month", mode="soft")
    set_plan("org:1", None, quota_day=17)
    for _ in range(3):
        for subject in ("org:1", "=cmd:2"):
            charge(subject, "requests", 4)
        clock.advance(DAY)
    writer.stop()


def test_history_includes_both_dates_and_is_lazy(two_customers, django_assert_num_queries):
    with django_assert_num_queries(0):
        rows = history(start=date(2027, 3, 16), end=date(2027, 3, 17))
    assert sorted((row.subject, row.day.day, row.used, row.overage) for row in rows) == [
        ("=cmd:2", 16, 4, 3),
        ("=cmd:2", 17, 4, 4),
        ("org:1", 16, 4, 3),
        ("org:1", 17, 4, 0),
    ]

    async def gather():
        return [row async for row in ahistory("org:1")]

    assert async_to_sync(gather)() == list(history("org:1", "requests"))
    Limit.objects.all().delete()
    assert len(list(history(name="requests"))) == 6


def test_the_command_and_the_admin_export_the_same_periods(two_customers, admin_client):
    dates = ["--from", "2027-02-17", "--to", "2027-03-31"]
    call_command("ratelimit", "export-usage", *dates, "--by", "period", stdout=(out := StringIO()))
    assert sorted(csv.reader(out.getvalue().splitlines()[1:])) == [
        ["'=cmd:2", "requests", "2027-03-01", "2027-03-31", "12", "7", "0", "False", ""],
        ["org:1", "requests", "2027-03-01", "2027-03-16", "8", "3", "0", "True", ""],
        ["org:1", "requests", "2027-03-17", "2027-04-16", "4", "0", "0", "False", ""],
    ]
    export = admin_client.post(
        f"{ADMIN}/customer/export/", {"start": dates[1], "end": dates[3], "by": "period"}
    )
    assert export.getvalue().decode("utf-8-sig") == out.getvalue()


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
    assert "Not refused" in page
    assert admin_client.get(customer_url(me)).context["periods"][0]["bill"].total.credits == 2
