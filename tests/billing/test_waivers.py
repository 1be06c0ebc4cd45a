from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import User

from django_ratelimit_plans import awaive, charge, forget, set_plan, statements, testing, waive
from django_ratelimit_plans.models import Waiver
from tests.servers import in_parallel
from tests.shortcuts import command, edit, last_revision, limit

from ..quotas.helpers import ME, at, go_to, quota, total
from .test_statements import billed, export


@pytest.fixture(autouse=True)
def clock(db):
    with testing.clock(at("2027-03-15 12:00")) as frozen:
        yield frozen


@pytest.fixture(autouse=True)
def tokens(clock):
    return limit("1000/month", "tokens", mode="soft", counts="charges")


def test_a_waiver_comes_off_the_periods_statement_and_leaves_history_alone(store, clock):
    charge(ME, "tokens", 1500)
    assert waive(ME, "tokens", 200, reference="ticket-1", reason="Our outage", author="ann")
    assert not async_to_sync(awaive)(ME, "tokens", 400, reference="ticket-1")
    assert (total("overage"), quota().overage) == (500, 500)
    go_to(clock, "2027-04-01")
    assert export()[0][5] == "300"
    (march,) = statements()
    assert (march.overage, march.adjustment, march.due_by_plan) == (500, -200, {None: 300})
    go_to(clock, "2027-07-01")
    assert billed() == [(3, 500, -200)]


@pytest.mark.parametrize("waived_on", ["2027-04-02", "2027-11-02", "2028-03-25"])
def test_a_waiver_of_a_closed_period_is_on_the_next_statement(clock, waived_on):
    charge(ME, "tokens", 1500)
    go_to(clock, waived_on)
    assert billed() == [(3, 500, 0)]
    waive(ME, "tokens", 500, reference="a")
    for _ in range(2):
        clock.advance(timedelta(days=40))
        command("prune")
        assert billed() == [(3, 500, 0), (4, 0, -500)]


def test_it_is_on_the_next_statement_to_close_whichever_overage_it_covers(clock):
    charge(ME, "tokens", 1500)
    go_to(clock, "2027-04-01 00:30")
    charge(ME, "tokens", 1010)
    waive(ME, "tokens", 30, reference="a")
    assert billed() == [(3, 500, -30)]
    go_to(clock, "2027-05-01")
    assert billed() == [(3, 500, -30), (4, 10, 0)]


def test_a_month_with_no_usage_gets_no_statement_ahead_of_the_waived_one(clock):
    charge(ME, "tokens", 1)
    go_to(clock, "2027-05-10")
    billed()
    charge(ME, "tokens", 1500)
    waive(ME, "tokens", 500, reference="a")
    assert billed() == [(3, 0, 0)]
    go_to(clock, "2027-06-01")
    assert billed() == [(3, 0, 0), (5, 500, -500)]


def test_the_latest_overage_is_waived_first(clock):
    for slug in ("pro", "team"):
        limit("0/month", "tokens", of=slug, mode="soft", counts="charges")
    for slug, amount in (("pro", 100), ("team", 20), ("pro", 50)):
        set_plan(ME, slug)
        clock.advance(2)
        charge(ME, "tokens", amount)
        clock.advance(2)
    waive(ME, "tokens", 50, reference="a")
    waive(ME, "tokens", 30, reference="b")
    go_to(clock, "2027-04-01")
    assert next(statements()).due_by_plan == {"pro": 90}


@pytest.mark.parametrize("is_closed", [False, True])
def test_overage_that_a_correction_removes_is_not_given_back_twice(tokens, clock, is_closed):
    clock.advance(5)
    edit(tokens, rate="100/month")
    mistake = last_revision()
    clock.advance(5)
    charge(ME, "tokens", 1050)
    waive(ME, "tokens", 900, reference="a")
    go_to(clock, "2027-04-02")
    if is_closed:
        assert billed() == [(3, 950, -900)]
    command("undo", mistake, "--correct-usage")
    go_to(clock, "2027-12-02")
    assert total("overage") == 50
    assert sum(overage + adjustment for _, overage, adjustment in billed()) == 0


def test_more_than_is_not_yet_waived_is_refused():
    charge(ME, "tokens", 1500)
    waive(ME, "tokens", 200, reference="a")
    with pytest.raises(ValueError, match="has 300 of overage on 'tokens' that is not yet waived"):
        waive(ME, "tokens", 301, reference="b")
    assert waive(ME, "tokens", 300, reference="b")


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"amount": 0}, "cannot be negative or 0"),
        ({"amount": 1.5}, "whole number"),
        ({"reference": None}, "A reference is"),
        ({"reason": "x" * 501}, "`reason` can have at most 500"),
        ({"author": "\0"}, "`author` has a NUL"),
        ({"name": "tkns"}, "tkns"),
        ({"subject": "acme"}, "is not an id"),
        ({"subject": "org:2"}, "org:2 has 0 of overage"),
    ],
)
def test_bad_input_is_refused(changes, error):
    charge(ME, "tokens", 1500)
    with pytest.raises(ValueError, match=error):
        waive(**{"subject": ME, "name": "tokens", "amount": 1, "reference": "a"} | changes)
    assert not Waiver.objects.exists()


def test_a_member_is_sent_to_the_organisation(configure):
    configure(SUBJECT="tests.project.hooks.organisation")
    charge(ann := User.objects.create_user("ann", last_name="1"), "tokens", 1500)
    with pytest.raises(ValueError, match="spends the allowance of org:1"):
        waive(ann, "tokens", 1, reference="a")


def test_waivers_at_once_cannot_take_the_same_overage():
    charge(ME, "tokens", 1500)
    references = list("aabbccdd")

    def attempt(*_):
        try:
            return waive(ME, "tokens", 200, reference=references.pop())
        except ValueError:
            return False

    assert sum(in_parallel(attempt, 8)) == Waiver.objects.count() == 2


def test_a_waiver_follows_a_rename_and_a_new_billing_day(tokens, clock):
    charge(ME, "tokens", 1500)
    waive(ME, "tokens", 200, reference="a")
    edit(tokens, name="units")
    clock.advance(86_400)
    set_plan(ME, None, quota_day=10)
    assert not waive(ME, "units", 200, reference="a")
    go_to(clock, "2027-05-01")
    assert billed() == [(3, 500, -200)]


def test_forgetting_a_customer_takes_their_name_out_of_the_reason(sam):
    charge(sam, "tokens", 1500)
    waive(sam, "tokens", 1, reference="a", reason="sam rang", author="sam")
    forget(sam)
    assert Waiver.objects.values_list("reason", "author").get() == (f"user:{sam.pk} rang", "")
