"""Usage by day and by billing period, from history(), the command and the admin."""

import csv
from datetime import UTC, date, datetime
from io import StringIO

import pytest
from asgiref.sync import async_to_sync
from django.core.management import call_command

from django_ratelimit_plans import (
    ahistory,
    charge,
    history,
    set_plan,
    testing,
)
from django_ratelimit_plans.billing.export import by_period
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Limit
from django_ratelimit_plans.quotas.history import HistoryQuery
from tests.shortcuts import ADMIN, limit

pytestmark = pytest.mark.usefixtures("store", "clock")
DAY = 86_400


@pytest.fixture
def clock():
    with testing.clock(datetime(2027, 3, 15, 12, tzinfo=UTC)) as frozen:
        yield frozen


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
