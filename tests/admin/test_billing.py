"""The billing on a customer's page."""

import csv
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_ratelimit_plans import (
    charge,
    grant,
    reserve,
    reset,
    set_overage_cap,
    set_plan,
    set_subscription,
    statements,
    subscription,
    testing,
    usage,
    waive,
)
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Assignment, CreditGrant, Limit, Plan, Statement
from tests.quotas.helpers import ME, at, go_to, quota
from tests.shortcuts import ADMIN, edit, limit, plan, with_token

from .helpers import Forms, customer_url, is_asking, press, submit, words


@pytest.fixture(autouse=True)
def clock(db):
    with testing.clock(at("2027-03-05 14:37")) as frozen:
        plan("free")
        limit("100/month", "tokens", of="team", mode="soft", per_seat=True)
        set_subscription(ME, "team", anchor=frozen.now(), quantity=10, ends_at=at("2027-06-05 14:37"))
        yield frozen


@pytest.fixture
def page(admin_client):
    return lambda tab="billing", query="": words(admin_client.get(customer_url(ME, tab) + query))


def test_it_has_the_subscription_what_is_scheduled_and_the_cap(page):
    set_overage_cap(ME, "tokens", 2500)
    for text in (
        "Team (assigned) · 10 seats",
        "Billing period: March 5, 2027, 2:37 p.m. to April 5, 2027, 2:37 p.m.",
        "The subscription ends: June 5, 2027, 2:37 p.m. · then Free",
        "1,000 a month for 10 seats, then up to 2,500 of overage",
    ):
        assert text in page("change")
    assert "Their own cap on the overage of “tokens” is 2,500" in page()


def test_support_grants_credits_that_expire_and_revokes_one_with_no_reference(page, admin_client, clock):
    press(admin_client, ME, "grant", name="tokens", amount=50, days=2)
    grant(ME, "tokens", 300)
    charge(ME, "tokens", 1020)
    assert "March 7, 2027, 2:37 p.m." in page()
    clock.advance(timedelta(days=2))
    charge(ME, "tokens", 100)
    lasting = CreditGrant.objects.get(amount=300).pk
    assert "Nothing is left of that grant" in press(admin_client, "org:2", "revoke", grant=lasting)
    assert "Revoked 200 unspent credits" in press(admin_client, ME, "revoke", grant=lasting)
    assert "Expired on March 7, 2027, 2:37 p.m., with 30 unspent" in page()
    assert "Revoked on March 7, 2027, 2:37 p.m., with 200 unspent" in page()
    assert quota().credits == 0


def test_a_dispute_is_settled_from_a_statements_days(page, admin_client, clock):
    def table(query):
        (period,) = admin_client.get(customer_url(ME, "usage") + query).context["periods"]
        rows = [*((str(day), each) for day, each in period["days"]), ("total", period["bill"].total)]
        return [(day, each.used, each.included, each.credits, each.overage) for day, each in rows]

    grant(ME, "tokens", 200)
    charge(ME, "tokens", 900)
    go_to(clock, "2027-04-05 09:00")
    charge(ME, "tokens", 800)
    with reserve(ME, "tokens", 30, lease=86_400):
        go_to(clock, "2027-04-05 15:00")
        charge(ME, "tokens", 4)
        assert "Not closed yet" in page()
        assert not Statement.objects.exists()
        next(statements()).mark_invoiced("in_123")
    march = f"?period={Statement.objects.get().start}"
    assert table("") == [("2027-04-05", 4, 4, 0, 0), ("total", 4, 4, 0, 0)]
    assert table(march) == [
        ("2027-03-05", 900, 900, 0, 0),
        ("2027-04-05", 830, 100, 200, 530),
        ("total", 1730, 1000, 200, 530),
    ]
    assert "in_123" in page()
    assert "The overage has changed by 30 since this period was closed" in page("usage", march)


def test_saving_an_assignment_keeps_its_anchor_to_the_millisecond(admin_client):
    set_subscription(ME, "team", anchor=(anchor := at("2027-03-05 14:00:00.250")))
    submit(admin_client, f"assignment/{Assignment.objects.get().pk}/change/", quantity=4)
    assert list(Assignment.objects.values_list("anchor", "quantity")) == [(anchor, 4)]


def test_changing_the_plan_keeps_a_cancellation_and_is_refused_where_it_would_do_nothing(admin_client, clock):
    press(admin_client, ME, "plan", plan=plan("pro").pk)
    assert (subscription(ME).plan, subscription(ME).ends_at) == ("pro", at("2027-06-05 14:37"))
    go_to(clock, "2027-07-01")
    page = submit(admin_client, f"assignment/{Assignment.objects.get().pk}/change/", plan=plan("team").pk)
    assert "the new plan would have no effect" in words(page)


def test_a_new_cap_is_asked_about_and_a_copy_is_not_listed(admin_client):
    assert is_asking(submit(admin_client, f"limit/{plan('team').limits.get().pk}/change/", max_overage=5))
    admin_client.post(f"{ADMIN}/plan/{plan('team').pk}/copy/")
    assert not Plan.objects.get(slug="team-copy").listed


def test_support_waives_overage_with_a_reason(page, admin_client, clock):
    assert "Waive" not in page()
    charge(ME, "tokens", 1500)
    assert "Up to 500 of “tokens” can be waived." in page()
    fields = {"name": "tokens", "amount": 200, "once": "abc"}
    assert "Reason: This field is required." in press(admin_client, ME, "waive", **fields)
    fields["reason"] = "Our outage"
    assert "has 500 of overage" in press(admin_client, ME, "waive", **fields | {"amount": 501})
    assert "Waived 200 of overage on “tokens”." in press(admin_client, ME, "waive", **fields)
    assert "That overage has been waived." in press(admin_client, ME, "waive", **fields)
    assert "Up to 300 of “tokens” can be waived." in page()
    assert "300 of overage on “tokens”. That is 500, with an adjustment of -200." in page()
    go_to(clock, "2027-04-06")
    assert [each.due_by_plan for each in statements()] == [{"team": 300}]


def test_it_shows_what_each_tag_has_used_in_the_chosen_period(admin_client, clock):
    def tables(query=""):
        shown = admin_client.get(customer_url(ME, "usage") + query).context["breakdowns"]
        return {each["tag"]: (each["rows"][:2], each["rest"]) for each in shown}

    charge(ME, "tokens", 7)
    assert tables() == {}
    for number in range(12):
        charge(ME, "tokens", 100 + number, tags={"job": number, "model": "<b>"})
    first = {"job": ([("11", 111), ("10", 110)], 101 + 100 + 7), "model": ([("<b>", 1266), (None, 7)], 0)}
    assert tables() == first
    assert "&lt;b&gt;" in admin_client.get(customer_url(ME, "usage")).text
    start = round(clock.now().timestamp() * 1000)
    writer.stop()
    go_to(clock, "2027-08-06")
    assert tables() == first
    charge(ME, "tokens", 1, tags={"model": "small"})
    assert tables() == {"model": ([("small", 1)], 0)}
    assert tables(f"?period={start}") == first


def test_the_export_can_be_split_by_a_tag(admin_client):
    charge(ME, "tokens", 7, tags={"model": "large"})
    fields = {"start": "2027-03-01", "end": "2027-03-31", "by": "day", "breakdown": " model "}
    response = admin_client.post(f"{ADMIN}/customer/export/", fields)
    assert b'"2027-03-05","large","7"' in b"".join(response.streaming_content)
    assert "A tag's name is" in words(
        admin_client.post(f"{ADMIN}/customer/export/", fields | {"breakdown": "a,"})
    )


def exported(client, number):
    """The day, the usage, the overage and the adjustment of each row in a listed statement's export."""
    chosen = client.get(customer_url(ME, "billing")).context["statements"][number]["id"]
    response = client.post(customer_url(ME, "statement"), {"statement": chosen})
    rows = csv.DictReader(b"".join(response.streaming_content).decode("utf-8-sig").splitlines())
    return [(row["day"], *(int(row[each]) for each in ("used", "overage", "adjustment"))) for row in rows]


def test_a_statements_export_has_only_its_own_part_of_a_day(admin_client, clock):
    go_to(clock, "2027-04-05 09:00")
    charge(ME, "tokens", 2500)
    waive(ME, "tokens", 100, reference="sorry")
    with reserve(ME, "tokens", 30, lease=86_400):
        go_to(clock, "2027-04-05 15:00")
        charge(ME, "tokens", 8000)
        before_closing = exported(admin_client, 0)
        list(statements())
        assert exported(admin_client, 0) == before_closing
    assert before_closing == [("2027-04-05", 2500, 1500, 0), ("adjustment", 0, 0, -100)]
    assert exported(admin_client, 0) == [
        ("2027-04-05", 2530, 1530, 0),
        ("difference from the statement", -30, -30, 0),
        ("adjustment", 0, 0, -100),
    ]
    assert "Choose it again" in press(
        admin_client, "org:2", "statement", statement=Statement.objects.get().pk
    )


def test_what_will_be_invoiced_outlasts_a_reset_a_downgrade_and_the_limit(page, admin_client):
    due = "To be invoiced for this billing period: 400 of overage on “tokens”."
    assert "To be invoiced" not in page("change")
    charge(ME, "tokens", 1400)
    assert due in press(admin_client, ME, "reset", name="tokens")
    set_plan(ME, None)
    assert due in page("change")
    plan("team").limits.get().delete()
    assert due in page("change")
    assert "Summary Usage Billing History" in page("change")


def test_a_daily_quotas_overage_adds_up_over_the_billing_period(admin_client, sam, clock):
    def overage():
        limits = with_token(sam).get("/api/usage/").json()["limits"]
        return next((each["overage"], each["billing_period_overage"]) for each in limits if each["soft"])

    limit("2000/day", "daily", of="pro", algorithm="quota", mode="soft", counts="charges")
    set_plan(sam, "pro")
    charge(sam, "daily", 9000)
    go_to(clock, "2027-03-06 09:00")
    charge(sam, "daily", 2233)
    assert overage() == (233, 7233)
    assert "this billing period: 7,233 of overage" in words(admin_client.get(customer_url(f"user:{sam.pk}")))
    reset(sam, "daily")
    assert overage() == (0, 7233)
    go_to(clock, "2027-04-01 09:00")
    assert overage() == (0, 0)


def test_usage_reads_no_bill_for_a_quota_that_is_soft_on_no_plan():
    def reads_bill(who):
        charge(who, "tokens", 5)
        writer.stop()
        with CaptureQueriesContext(connection) as queries:
            usage(who)
        return any(Statement._meta.db_table in query["sql"] for query in queries)

    limit("100/month", "tokens", of="basic")
    set_plan("org:2", "basic")
    assert reads_bill(ME)
    edit(Limit.objects.get(mode="soft"), mode="enforce")
    assert not reads_bill(ME)
    assert quota("org:2").billing_period_overage is None


def test_lost_seats_are_told_and_can_be_set_again(admin_client):
    assert "Their seats went from 10 to 1." in press(admin_client, ME, "plan", plan="")
    assert "Give them a plan first." in press(admin_client, ME, "seats", seats=10)
    assert "Team (assigned) · 1 seat" in press(admin_client, ME, "plan", plan=plan("team").pk)
    assert "Seats: Ensure this value" in press(admin_client, ME, "seats", seats=0)
    assert "Team (assigned) · 10 seats" in press(admin_client, ME, "seats", seats=10)
    assert "that many seats already" in press(admin_client, ME, "seats", seats=10)
    assert (quota().limit, subscription(ME).period_start) == (1000, at("2027-03-05 14:37"))


def test_setting_seats_keeps_a_cancellation(admin_client):
    press(admin_client, ME, "seats", seats=3)
    assert (subscription(ME).quantity, subscription(ME).ends_at) == (3, at("2027-06-05 14:37"))


@pytest.mark.parametrize("action", ["waive", "grant"])
def test_what_was_typed_is_kept_after_an_error_or_a_no(admin_client, action):
    def form():
        fields = Forms(admin_client.get(customer_url(ME, "billing"))).by_action[customer_url(ME, action)]
        return fields["amount"], fields["reason"]

    charge(ME, "tokens", 1500)
    admin_client.post(customer_url(ME, action), {"name": "tokens", "amount": 900_000, "reason": "<Ours>"})
    assert [form(), form()] == [("900000", "<Ours>"), ("", "")]


def test_usage_gives_the_periods_overage_after_a_move_to_a_plan_that_has_none(clock):
    charge(ME, "tokens", 1400)
    clock.advance(5)
    set_subscription(ME, limit("unlimited", "tokens", of="large").plan, anchor=at("2027-03-05 14:37"))
    assert (quota().soft, quota().billing_period_overage) == (False, 400)


@pytest.mark.parametrize("new_rate", [None, "10/m"])
def test_usage_keeps_yesterdays_overage_on_a_quota_that_the_new_plan_lacks(clock, new_rate):
    if new_rate:
        limit(new_rate, "calls", of="free", counts="charges")
    set_plan(ME, limit("100/day", "calls", of="small", algorithm="quota", mode="soft", counts="charges").plan)
    charge(ME, "calls", 130)
    clock.advance(86_400)
    set_plan(ME, None)
    assert (quota(name="calls").used, quota(name="calls").billing_period_overage) == (0, 30)


def test_a_raise_that_fails_comes_back_with_the_same_limit(admin_client):
    limit("5/m")
    admin_client.post(customer_url(ME, "raise"), {"name": "tokens", "amount": 1})
    fields = Forms(admin_client.get(customer_url(ME))).by_action[customer_url(ME, "raise")]
    assert (fields["name"], fields["amount"]) == ("tokens", "1")
