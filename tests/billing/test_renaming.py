"""Billing goes by a limit's key, so a new name changes none of its rows."""

import pytest

from django_ratelimit_plans import charge, grant, history, ratelimit, set_overage_cap, statements, testing
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import CreditGrant, OverageCap, Statement, UsageAccount
from tests.shortcuts import command, edit, last_revision, limit

from .helpers import ME, at, go_to, quota


@pytest.fixture(autouse=True)
def clock(store, monkeypatch):
    monkeypatch.setattr("django_ratelimit_plans.limiter.registry._named_rules", {})
    with testing.clock(at("2027-03-15 12:00")) as frozen:
        yield frozen


def sold(name):
    row = limit("100/month", name, mode="soft", counts="charges")
    charge(ME, name, 130)
    writer.stop()
    return row


def days():
    return [(row.name, row.used, row.overage) for row in history(ME)]


def test_a_rename_writes_no_row_of_billing_and_all_of_them_follow(clock):
    row = sold("tokens")
    grant(ME, "tokens", 7)
    set_overage_cap(ME, "tokens", 40)
    go_to(clock, "2027-04-02")
    list(statements())
    tables = [model.objects.values() for model in (UsageAccount, CreditGrant, OverageCap, Statement)]
    before = [list(rows.all()) for rows in tables]
    edit(row, name="words")
    assert [list(rows.all()) for rows in tables] == before
    assert (quota(name="words").credits, quota(name="words").max_overage) == (7, 40)
    assert [each.name for each in statements()] == [row.name for row in history(ME, "words")] == ["words"]


def test_a_new_limit_carries_on_from_a_deleted_one_of_its_name():
    row = sold("tokens")
    edit(row, name="words")
    row.delete()
    assert days() == [("words", 130, 30)]
    sold("words")
    assert days() == [("words", 260, 160)]


def test_a_limit_that_takes_the_name_of_a_deleted_one_joins_its_history():
    sold("words").delete()
    edit(sold("tokens"), name="words")
    assert days() == [("words", 260, 60)]


def test_a_new_limit_with_a_former_name_has_its_own_history():
    edit(sold("tokens"), name="words")
    sold("tokens")
    assert days() == [("tokens", 130, 30), ("words", 130, 30)]


def test_credits_leave_with_a_limit_whose_name_a_decorator_keeps_and_come_back():
    ratelimit("5/m", name="tokens")
    row = sold("tokens")
    grant(ME, "tokens", 7)
    edit(row, name="words")
    assert (days(), quota(name="words").credits) == ([("words", 130, 30)], 7)
    command("undo", last_revision())
    assert (days(), quota().credits) == ([("tokens", 130, 30)], 7)
