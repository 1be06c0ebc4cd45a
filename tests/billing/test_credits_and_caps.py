"""Credits that end, and caps on overage."""

from datetime import datetime, timedelta
from io import BytesIO

import pytest
from django.core.exceptions import ValidationError

from django_ratelimit_plans import charge, grant, reset, revoke, set_overage_cap, set_plan, testing
from django_ratelimit_plans.models import CreditGrant, Limit, OverageCap
from django_ratelimit_plans.rules import applying, rules_file
from tests.servers import in_parallel
from tests.shortcuts import edit, limit, logged_in, statuses

from ..quotas.helpers import ME, at, go_to, quota, refusal, total

START, DAY = at("2027-03-15 12:00"), timedelta(days=1)


@pytest.fixture(autouse=True)
def clock(db):
    with testing.clock(START) as frozen:
        yield frozen


def test_the_credits_that_expire_soonest_are_spent_first(store, clock):
    limit("0/month", "tokens")
    grant(ME, "tokens", 500)
    grant(ME, "tokens", 100, expires_at=START + DAY)
    assert refusal(60) is None
    clock.advance(DAY - timedelta(milliseconds=1))
    assert quota().credits == 540
    clock.advance(0.001)
    assert refusal(501) is not None
    assert refusal(500) is None
    assert (total("credits"), total("owed")) == (560, 0)


def test_use_on_both_sides_of_an_expiry_in_one_batch_is_billed_apart(store, clock):
    limit("0/month", "tokens", mode="soft")
    grant(ME, "tokens", 100, expires_at=START + timedelta(seconds=1))
    for _ in range(2):
        charge(ME, "tokens", 10)
        clock.advance(1)
    assert (total("credits"), total("overage")) == (10, 10)


def test_revoking_takes_back_only_what_is_unspent_and_only_once(store):
    limit("10/month", "tokens", mode="soft")
    grant(ME, "tokens", 100, reference="pay_1")
    grant(ME, "tokens", 5, reference="pay_2")
    charge(ME, "tokens", 40)
    assert sorted(in_parallel(lambda _: revoke(ME, "tokens", "pay_1"), 3)) == [0, 0, 70]
    assert not grant(ME, "tokens", 100, reference="pay_1")
    charge(ME, "tokens", 8)
    assert (total("credits"), total("overage"), quota().credits) == (35, 3, 0)


def test_a_grant_from_before_a_checkpoint_is_revoked_for_what_is_left_of_it(store, clock):
    limit("0/month", "tokens")
    grant(ME, "tokens", 100, reference="pay_1")
    grant(ME, "tokens", 100, reference="pay_2", expires_at=START + 300 * DAY)
    for _ in range(5):
        charge(ME, "tokens", 30)
        clock.advance(40 * DAY)
    assert [revoke(ME, "tokens", each) for each in ("pay_2", "pay_1")] == [0, 50]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: revoke(ME, "tokens", "pay_9"), "no grant on 'tokens' with the reference 'pay_9'"),
        (lambda: revoke(ME, "words", "pay_1"), "no limit named 'words'"),
        (lambda: revoke(ME, None, "pay_1"), "name is text"),
        (lambda: grant(ME, "tokens", 5, reference=False), "A reference is"),
        (lambda: revoke(ME, "tokens", None), "A reference is"),
        (lambda: grant(ME, "tokens", 5, expires_at=datetime(2030, 1, 1)), "naive"),
        (lambda: grant(ME, "tokens", 5, expires_at=START), "expired already"),
        (lambda: set_overage_cap(ME, "tokens", -1), "negative"),
        (lambda: set_overage_cap(ME, "tokens", 5), "soft on no plan"),
        (lambda: set_overage_cap(ME, "words", None), "no limit named"),
        (lambda: charge(ME, "tokens", 5, reference=" "), "A reference is"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(call, cause):
    limit("10/month", "tokens")
    grant(ME, "tokens", 7, reference="pay_1")
    with pytest.raises(ValueError, match=cause):
        call()
    assert (quota().credits, quota().used, CreditGrant.objects.count(), OverageCap.objects.count()) == (
        7,
        0,
        1,
        0,
    )


def test_a_request_is_refused_at_the_cap(store, sam):
    limit("3/month", mode="soft", max_overage=2, status=402)
    grant(sam, "requests", 1)
    assert statuses(logged_in(sam), "/api/plain/", 8) == [200] * 6 + [402] * 2
    assert total("overage", sam) == 2


@pytest.mark.parametrize(("own", "holds"), [(None, 200), (500, 200), (50, 50), (0, 0)])
def test_the_lower_cap_holds_and_nothing_past_it_is_billed(store, own, holds):
    limit("1000/month", "tokens", mode="soft", max_overage=200)
    set_overage_cap(ME, "tokens", own)
    charge(ME, "tokens", 1300)
    assert (total("overage"), total("owed"), quota().max_overage) == (holds, 300 - holds, holds)


def test_a_higher_cap_makes_room_and_bills_nothing_from_before(store):
    limit("1000/month", "tokens", mode="soft")
    set_overage_cap(ME, "tokens", 200)
    charge(ME, "tokens", 1300)
    set_overage_cap(ME, "tokens", 500)
    assert refusal(301) is not None
    assert refusal(300) is None
    set_overage_cap(ME, "tokens", None)
    assert refusal(1000) is None
    assert (total("overage"), total("owed")) == (1500, 100)


def test_a_new_period_renews_the_cap_but_a_reset_does_not(store, clock):
    limit("0/month", "tokens", mode="soft", max_overage=20)
    assert refusal(20) is None
    reset(ME)
    assert refusal(1).retry_after > 0
    assert refusal(21).reason == "never_fits"
    go_to(clock, "2027-04-01")
    assert refusal(20) is None


def test_a_charge_after_a_reset_is_not_billed_past_the_cap(store):
    limit("0/month", "tokens", mode="soft", max_overage=20)
    charge(ME, "tokens", 15)
    reset(ME)
    charge(ME, "tokens", 15)
    assert {part: total(part) for part in ("overage", "owed")} == {"overage": 20, "owed": 10}


def test_credits_after_a_spent_cap_fit_in_the_next_period(store):
    limit("1000/month", "tokens", mode="soft", max_overage=200)
    charge(ME, "tokens", 1200)
    grant(ME, "tokens", 100)
    assert [refusal(amount).reason for amount in (1300, 1301)] == ["rate_limited", "never_fits"]


def test_a_cap_follows_its_customer_across_plans_and_its_limit_to_a_new_name(store):
    row = limit("10/month", "words", of="pro", mode="soft")
    set_overage_cap(ME, "words", 5)
    set_plan(ME, "pro")
    edit(row, name="tokens")
    assert (refusal(16) is None, refusal(15) is None) == (False, True)


@pytest.mark.parametrize(
    ("rate", "fields"),
    [
        ("5/month", {"max_overage": 5}),
        ("5/month", {"alert_at": "150"}),
        ("5/month", {"alert_at": "half"}),
        ("5/m", {"alert_at": "50"}),
        ("5/m", {"per_seat": True, "per": "global"}),
    ],
)
def test_a_field_that_would_be_ignored_is_refused(rate, fields):
    with pytest.raises(ValidationError) as error:
        limit(rate, **fields)
    assert list(error.value.message_dict) == list(fields)[:1]


@pytest.mark.parametrize(("written", "stored"), [("[150, 50]", "50, 150"), ('"90%"', "90"), ("[]", "")])
def test_the_rules_file_has_the_new_fields(written, stored):
    text = f"""
        [plans.old]
        description = "Was $5"
        listed = false
        [endpoints.default]
        [[limits]]
        name = "tokens"
        rate = "5/month"
        mode = "soft"
        per_seat = true
        max_overage = 0
        alert_at = {written}
    """
    applying.apply(rules_file.read(BytesIO(text.encode())))
    assert list(Limit.objects.values_list("per_seat", "max_overage", "alert_at")) == [(True, 0, stored)]
    assert not applying.apply(rules_file.read(BytesIO(rules_file.export().encode())))
