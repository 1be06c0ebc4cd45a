"""What stands where on a customer's pages, the reasons in their history, and the actions that ask first."""

import pytest

from django_ratelimit_plans import block, charge, set_plan
from django_ratelimit_plans.models import AccessRule, CreditGrant, Override
from tests.shortcuts import ADMIN, limit, passed, plan, with_token

from .helpers import confirm, customer_url, history_of, is_asking, press, submit, words

pytestmark = pytest.mark.usefixtures("db", "clock")


@pytest.fixture
def me(sam):
    return f"user:{sam.pk}"


def status_box(client, subject_id):
    return client.get(customer_url(subject_id)).text.partition("rl-status")[2].partition("</section>")[0]


def test_only_the_button_that_mends_a_refusal_is_beside_it(admin_client, sam, me):
    limit("9/m", "alpha")
    limit("2/m", "beta")
    assert "<button" not in status_box(admin_client, me)
    passed(with_token(sam), "/api/drf/", 3)
    assert 'name="name" value="beta"' in status_box(admin_client, me)
    block(sam)
    assert "Unblock" in status_box(admin_client, me)
    assert "Raise" not in status_box(admin_client, me)


def test_limits_keep_their_order_and_unused_ones_are_folded_away(admin_client, sam, me):
    limit("2/m", "gamma")
    limit("9/month", "beta", counts="charges")
    limit("9/m", "alpha")
    passed(with_token(sam), "/api/drf/", 3)
    rows = admin_client.get(customer_url(me)).context["limits"]
    assert [row["rule"].name for row in rows if row["is_in_use"]] == ["alpha", "gamma"]


def test_the_login_is_folded_away_until_something_is_wrong_or_somebody_asks(admin_client, client, me):
    def is_folded(query=""):
        return "Check their login" in words(admin_client.get(customer_url(me) + query))

    assert is_folded()
    assert not is_folded("?address=")
    for _ in range(5):
        client.post("/password/", {"username": "sam", "password": "no"})
    assert not is_folded()


def test_a_site_that_sells_nothing_has_no_billing_until_a_first_grant(admin_client, me):
    limit("100/month", "tokens", counts="charges")
    charge(me, "tokens", 7, tags={"model": "large"})
    summary, used = (words(admin_client.get(customer_url(me, tab))) for tab in ("change", "usage"))
    assert "Grant credits" in summary
    assert "“tokens” by model" in used
    assert [word for word in ("Billing", "Overage") if word in summary + used] == []
    assert "Summary Usage Billing History" in press(admin_client, me, "grant", name="tokens", amount=5)


def test_the_history_keeps_every_action_in_pages(admin_client, me):
    for number in range(13):
        admin_client.post(customer_url(me, "block"), {"reason": f"Abuse {number}."})
        admin_client.post(customer_url(me, "unblock"))
    assert "Abuse 12." in history_of(admin_client, me)
    assert "Blocked. Reason: Abuse 0." not in history_of(admin_client, me)
    assert "Blocked. Reason: Abuse 0." in history_of(admin_client, me, "?page=2")
    assert "Abuse 12." in history_of(admin_client, me, "?page=x")


def test_the_reason_for_a_block_that_code_made_outlasts_the_block(admin_client, me):
    block(me, reason="Card fraud")
    press(admin_client, me, "unblock", reason="Paid")
    assert "Unblocked. Its reason was “Card fraud”. Reason: Paid" in history_of(admin_client, me)


def test_the_forms_put_their_reasons_in_the_history(admin_client, me):
    submit(admin_client, "assignment/add/", subject="sam", plan=plan("pro").pk, reason="A partner")
    submit(admin_client, "accessrule/add/", subject="sam", action="allow", reason="A monitor")
    assert "Reason: A partner" in history_of(admin_client, me)
    assert "Reason: A monitor" in history_of(admin_client, me)


@pytest.mark.parametrize("reason", ["x" * 501, "a\0b"], ids=["long", "nul"])
def test_a_reason_that_cannot_be_kept_stops_the_action(admin_client, me, reason):
    limit("5/month")
    press(admin_client, me, "grant", name="requests", amount=9, reason=reason)
    assert not CreditGrant.objects.exists()
    press(admin_client, me, "raise", name="requests", amount=9, reason="A launch")
    assert Override.objects.get().reason == "A launch"


@pytest.mark.parametrize(
    ("target", "asks"), [("org:7", True), ("ip:127.0.0.1", True), ("ip:192.0.2.1", False), ("sam", False)]
)
def test_blocking_an_organisation_or_your_own_address_asks_first(admin_client, me, target, asks):
    subject_id = me if target == "sam" else target
    response = admin_client.post(customer_url(subject_id, "block"), {"reason": "Abuse"})
    assert is_asking(response) == asks
    if asks:
        assert not AccessRule.objects.exists()
        confirm(admin_client, response)
    assert AccessRule.objects.values_list("subject", "reason").get() == (subject_id, "Abuse")


@pytest.mark.parametrize(
    ("fields", "asks"),
    [
        ({"subject": "org:7"}, True),
        ({"network": "127.0.0.0/8"}, True),
        ({"network": "2001:db8::/32"}, False),
        ({"subject": "org:7", "action": "allow"}, False),
    ],
)
def test_the_form_of_an_access_rule_asks_too(admin_client, fields, asks):
    response = admin_client.post(f"{ADMIN}/accessrule/add/", {"action": "block", **fields})
    assert is_asking(response) == asks
    if asks:
        assert not AccessRule.objects.exists()
        confirm(admin_client, response)
    assert AccessRule.objects.count() == 1


@pytest.mark.parametrize(
    ("slug", "amount", "asks"),
    [("basic", 1000, False), ("basic", 1001, True), ("open", 100_000, False), ("open", 100_001, True)],
)
def test_a_grant_of_many_times_their_own_amount_asks_first(admin_client, me, slug, amount, asks):
    limit("100/month", "tokens", of="basic")
    limit("1000000/month", "tokens", of="large")
    set_plan(me, plan(slug))
    response = admin_client.post(customer_url(me, "grant"), {"name": "tokens", "amount": amount})
    assert (is_asking(response), CreditGrant.objects.exists()) == (asks, not asks)
