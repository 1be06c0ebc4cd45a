"""Undoing a wrong quota can bill the use under it as under the right one."""

import random

import pytest

from django_ratelimit_plans import (
    charge,
    grant,
    history,
    reserve,
    set_overage_cap,
    set_override,
    set_plan,
    set_subscription,
    statements,
    testing,
)
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Limit
from tests.shortcuts import command, edit, last_revision, limit, seeds

from ..quotas.helpers import ME, at, go_to, quota, refusal, total


@pytest.fixture(autouse=True)
def clock(db):
    with testing.clock(at("2027-03-15 12:00")) as frozen:
        yield frozen


@pytest.fixture
def wrong(store, clock):
    """The number of the revision that made 1,000 a month into 100."""
    row = limit("1000/month", "tokens", mode="soft", counts="charges")
    clock.advance(3600)
    edit(row, rate="100/month")
    clock.advance(3600)
    return last_revision()


def bill(who=ME):
    return {part: total(part, who) for part in ("used", "credits", "overage", "owed")}


@pytest.mark.parametrize("is_written", [True, False])
def test_overage_goes_and_credits_come_back_and_it_says_so_first(wrong, is_written):
    grant(ME, "tokens", 200)
    charge(ME, "tokens", 700)
    charge("org:2", "tokens", 50)
    if is_written:
        writer.stop()
    preview = command("undo", wrong, "--correct-usage", "--dry-run")
    assert (
        "changes for 1 customer: overage 400 → 0, credits spent 200 → 0.\n  org:1: overage 400 → 0" in preview
    )
    assert bill() == {"used": 700, "credits": 200, "overage": 400, "owed": 0}
    command("undo", wrong, "--correct-usage")
    for _ in range(2):
        assert bill() == {"used": 700, "credits": 0, "overage": 0, "owed": 0}
        assert (quota().credits, quota().remaining) == (200, 500)
        writer.stop()


def test_without_asking_the_bill_stays_and_can_be_corrected_later_but_only_once(wrong, clock):
    charge(ME, "tokens", 1100)
    command("restore", wrong - 1)
    assert total("overage") == 1000
    clock.advance(3600)
    assert "overage 1,000 → 100" in command("restore", wrong - 1, "--correct-usage")
    number = last_revision()
    for how in (("undo", wrong), ("restore", wrong - 1)):
        assert command(*how, "--correct-usage") == "No changes.\n"
    assert (total("overage"), last_revision()) == (100, number)


def test_a_closed_statement_stays_and_the_next_has_the_adjustment(wrong, clock):
    charge(ME, "tokens", 700)
    go_to(clock, "2027-04-02")
    assert [each.overage for each in statements(ME)] == [600]
    charge(ME, "tokens", 150)
    command("undo", wrong, "--correct-usage")
    go_to(clock, "2027-05-02")
    assert [(each.overage, each.adjustment) for each in statements(ME)] == [(600, 0), (0, -600)]


def test_a_reservation_that_is_settled_afterwards_is_billed_right_too(wrong, clock):
    with reserve(ME, "tokens", 900) as held:
        clock.advance(600)
        command("undo", wrong, "--correct-usage")
        clock.advance(600)
        held.settle(800)
    assert bill() == {"used": 800, "credits": 0, "overage": 0, "owed": 0}


def test_an_override_of_the_same_amount_and_other_plans_are_left_alone(wrong):
    limit("100/month", "tokens", of="pro", mode="soft", counts="charges")
    set_override(ME, "tokens", "100/month")
    set_plan("org:2", "pro")
    for who in (ME, "org:2", "org:3"):
        charge(who, "tokens", 300)
    command("undo", wrong, "--correct-usage")
    assert [total("overage", who) for who in (ME, "org:2", "org:3")] == [200, 200, 0]


def test_the_same_amount_set_on_purpose_later_is_left_alone(wrong, clock):
    charge(ME, "tokens", 300)
    command("undo", wrong, "--correct-usage")
    clock.advance(2)
    edit(Limit.objects.get(), rate="100/month")
    clock.advance(2)
    charge(ME, "tokens", 40)
    assert total("overage") == 40


def test_a_customer_whose_credits_came_back_can_spend_them(store, clock):
    row = limit("1000/month", "tokens", counts="charges")
    grant(ME, "tokens", 200)
    edit(row, rate="100/month")
    number = last_revision()
    assert refusal(300) is None
    clock.advance(10)
    command("undo", number, "--correct-usage")
    assert (refusal(901) is None, refusal(900) is None) == (False, True)


def test_it_says_what_it_cannot_correct(store):
    row = limit("1000/month", "tokens", mode="soft", counts="charges")
    edit(row, rate="10/day", algorithm="quota")
    charge(ME, "tokens", 50)
    assert "by another period or key is not corrected" in command("undo", last_revision(), "--correct-usage")


def test_a_raise_from_support_does_not_stand_in_the_way(wrong, clock):
    set_override(ME, "tokens", "200/month", expires_at=at("2027-03-16 12:00"), only_raises=True)
    charge(ME, "tokens", 1100)
    command("undo", wrong, "--correct-usage")
    assert total("overage") == 100


def test_two_wrong_edits_are_undone_and_corrected_one_after_the_other(wrong, clock):
    edit(Limit.objects.get(), rate="10/month")
    clock.advance(600)
    charge(ME, "tokens", 700)
    overages = []
    for number in (wrong + 1, wrong):
        clock.advance(600)
        command("undo", number, "--correct-usage")
        overages.append(total("overage"))
    assert (overages, Limit.objects.get().rate) == ([600, 0], "1000/month")


def test_a_correction_can_be_taken_back_and_made_again(wrong, clock):
    charge(ME, "tokens", 700)
    number, overages = wrong, []
    for _ in range(5):
        clock.advance(600)
        command("undo", number, "--correct-usage")
        number = last_revision()
        overages.append(total("overage"))
    assert overages == [0, 600, 0, 600, 0]


def test_the_same_terms_twice_in_a_day_are_told_apart(wrong, clock):
    charge(ME, "tokens", 10)
    for rate in ("1000/month", "100/month"):
        writer.stop()
        clock.advance(600)
        edit(Limit.objects.get(), rate=rate)
    clock.advance(600)
    charge(ME, "tokens", 700)
    command("undo", wrong, "--correct-usage")
    assert total("overage") == 610
    command("undo", wrong + 2, "--correct-usage")
    assert total("overage") == 0


def test_it_says_that_a_wrong_cost_cannot_be_corrected(store):
    edit(limit("1000/month", "tokens", mode="soft", counts="cost").endpoint, cost=500)
    assert "for how much, cannot be corrected" in command("undo", last_revision(), "--correct-usage")


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_two_wrong_fields_are_corrected_in_either_order(store, clock, order):
    row, numbers = limit("1000/month", "tokens", of="pro", mode="soft", counts="charges", per_seat=True), []
    set_subscription(ME, "pro", quantity=5)
    for change in ({"rate": "100/month"}, {"per_seat": False}):
        clock.advance(600)
        edit(row, **change)
        numbers.append(last_revision())
    clock.advance(600)
    charge(ME, "tokens", 5100)
    for index in order:
        clock.advance(600)
        command("undo", numbers[index], "--correct-usage")
    assert total("overage") == 100


def test_a_promotion_that_was_undone_with_no_correction_stays_as_it_was_billed(wrong, clock):
    edit(Limit.objects.get(), rate="5000/month")
    clock.advance(600)
    charge(ME, "tokens", 4000)
    clock.advance(600)
    command("undo", wrong + 1)
    command("undo", wrong, "--correct-usage")
    assert total("overage") == 0


def test_a_restore_keeps_the_correction_of_an_earlier_mistake(wrong, clock):
    charge(ME, "tokens", 700)
    edit(Limit.objects.get(), rate="1000/month")
    good = last_revision()
    clock.advance(600)
    limit("1/month", "images")
    command("undo", wrong, "--correct-usage")
    command("restore", good, "--correct-usage")
    assert total("overage") == 0


FORMS = [
    {"rate": "50/month"},
    {"rate": "0/month"},
    {"rate": "5000/month"},
    {"per_seat": False},
    {"max_overage": 20},
    {"mode": "enforce", "max_overage": None},
    {"rate": "unlimited", "mode": "enforce", "max_overage": None},
]


@pytest.mark.parametrize("seed", seeds(25, quick=5))
def test_the_corrected_bill_is_that_of_a_twin_whose_plan_was_never_wrong(redis, clock, seed):
    dice, twins = random.Random(seed), {"org:wronged": "pro", "org:twin": "team"}
    right = {"rate": "300/month", "mode": "soft", "per_seat": True, "max_overage": 400}
    row, _ = (limit(name="tokens", of=slug, counts="charges", **right) for slug in twins.values())
    for who, slug in twins.items():
        set_plan(who, slug)
    good = last_revision()
    for step in range(40):
        clock.advance(dice.choice([1, 7, 86_400, 4 * 86_400]))
        kind, amount = dice.random(), dice.randint(1, 200)
        if step == 8 or (step > 8 and kind < 0.08):
            edit(row, **right | dice.choice(FORMS))
        for who, slug in twins.items():
            if kind > 0.92:
                grant(who, "tokens", amount)
            elif kind > 0.85:
                set_subscription(who, slug, quantity=amount % 3 + 1)
            elif kind > 0.8:
                set_overage_cap(who, "tokens", amount)
            else:
                charge(who, "tokens", amount)
        if dice.random() < 0.2:
            list(statements())
        if step > 8 and dice.random() < 0.05 and last_revision() > good:
            command("undo", last_revision(), "--correct-usage")
            row.refresh_from_db()
    command("restore", good, "--correct-usage")
    wronged, twin = ([each[2:] for each in history(who)] for who in twins)
    assert wronged == twin
    clock.advance(70 * 86_400)
    due = [sum(each.overage + each.adjustment for each in statements(who)) for who in twins]
    assert due[0] == due[1]
