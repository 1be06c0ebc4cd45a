"""Through the stripe package and the manual's recipes, against stripe_server.py."""

import hmac
import json
import random
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
import stripe

from django_ratelimit_plans import (
    charge,
    reserve,
    set_plan,
    set_subscription,
    statements,
    subscription,
    testing,
)
from django_ratelimit_plans.contrib.stripe import invoice, sync
from django_ratelimit_plans.models import Assignment, StripeSubscriptions
from tests.manual import sample
from tests.quotas.helpers import ME, at, go_to, quota
from tests.servers import in_parallel
from tests.shortcuts import limit

from .stripe_server import StripeServer

START, TRIAL_END, RENEWAL = at("2027-03-05 14:37"), at("2027-03-19 14:37"), at("2027-04-05 14:37")
SECRET = "whsec_test"


def recipe(containing):
    exec(sample("docs/subscriptions.md", containing), names := {"__name__": "sample"})
    return SimpleNamespace(**names)


@pytest.fixture(autouse=True)
def clock(db):
    with testing.clock(START) as frozen:
        limit("100/month", "tokens", of="free")
        limit("1000/month", "tokens", of="pro", mode="soft")
        limit("500/month", "tokens", of="team", mode="soft", per_seat=True)
        yield frozen


@pytest.fixture(autouse=True)
def server(monkeypatch, settings):
    settings.STRIPE_WEBHOOK_SECRET = SECRET
    with StripeServer() as running:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(stripe, "api_base", running.url)
        monkeypatch.setattr(stripe, "api_key", "sk_test_local")
        yield running


def item(lookup_key, quantity=1):
    price = {"object": "price", "id": f"price_{lookup_key}", "lookup_key": lookup_key}
    period = {"current_period_start": int(START.timestamp()), "current_period_end": int(RENEWAL.timestamp())}
    return {"object": "subscription_item", "price": price, "quantity": quantity, **period}


@pytest.fixture
def change(server, clock):
    """Changes a subscription at Stripe, and returns the event."""

    def make(id="sub_1", items=None, **fields):
        now = int(clock.now().timestamp())
        new = {
            "object": "subscription",
            "id": id,
            "customer": "cus_1",
            "created": now,
            "billing_cycle_anchor": now,
        }
        new |= {"status": "active", "cancel_at": None, "cancel_at_period_end": False, "trial_end": None}
        new |= {"metadata": {"subject": ME}, "items": {"object": "list", "data": [item("pro")]}}
        stored = server.subscriptions.setdefault(id, new)
        stored.update({name: int(v.timestamp()) if hasattr(v, "year") else v for name, v in fields.items()})
        stored["items"]["data"] = items or stored["items"]["data"]
        event = {"object": "event", "type": "customer.subscription.updated", "data": {"object": stored}}
        return json.dumps(event)

    return make


@pytest.fixture
def deliver(rf):
    view = recipe("def stripe_webhook").stripe_webhook

    def post(event, secret=SECRET):
        now = int(time.time())
        signature = hmac.new(secret.encode(), f"{now}.{event}".encode(), "sha256").hexdigest()
        headers = {"Stripe-Signature": f"t={now},v1={signature}"}
        return view(rf.post("/", event, "application/json", headers=headers)).status_code

    return post


def test_a_trial_has_its_plan_and_the_first_paid_period_begins_as_it_ends(change, deliver, clock):
    event = change(status="trialing", trial_end=TRIAL_END, billing_cycle_anchor=TRIAL_END)
    assert (deliver(event, "forged"), subscription(ME).plan) == (400, "free")
    for _ in range(2):
        assert deliver(event) == 200
        found = subscription(ME)
        assert (found.plan, found.reason, found.trial_ends_at) == ("pro", "trial", TRIAL_END)
        charge(ME, "tokens", 300)
        clock.advance(timedelta(days=3))
    clock.advance(TRIAL_END - clock.now())
    assert (quota().used, quota().limit, quota().period_start) == (0, 1000, TRIAL_END)
    deliver(change(status="active"))
    assert (subscription(ME).reason, subscription(ME).trial_ends_at) == ("assignment", None)


def test_a_trial_can_be_cancelled_for_before_its_end(change, deliver, clock):
    end = START + timedelta(days=2)
    deliver(change(status="trialing", trial_end=TRIAL_END, billing_cycle_anchor=TRIAL_END, cancel_at=end))
    assert (subscription(ME).plan, subscription(ME).trial_ends_at) == ("pro", end)
    clock.advance(timedelta(days=2))
    assert subscription(ME).plan == "free"


@pytest.mark.parametrize(
    ("status", "plan"), [("past_due", "pro"), ("unpaid", "free"), ("paused", "free"), ("canceled", "free")]
)
def test_a_status_keeps_the_plan_or_ends_it_but_keeps_the_period(change, deliver, status, plan):
    deliver(change())
    deliver(change(status=status))
    assert (subscription(ME).plan, subscription(ME).period_end) == (plan, RENEWAL)


def test_a_payment_that_never_went_through_changes_nothing(change, deliver):
    set_plan(ME, "team")
    for status in ("incomplete", "incomplete_expired", "canceled"):
        deliver(change(status=status))
    assert subscription(ME).plan == "team"


@pytest.mark.parametrize(("resumes", "plan"), [(False, "free"), (True, "pro")])
@pytest.mark.parametrize("cancellation", [{"cancel_at_period_end": True}, {"cancel_at": RENEWAL}])
def test_cancelling_at_the_periods_end_and_resuming(change, deliver, clock, cancellation, resumes, plan):
    deliver(change(**cancellation))
    assert (subscription(ME).plan, subscription(ME).ends_at) == ("pro", RENEWAL)
    if resumes:
        deliver(change(cancel_at_period_end=False, cancel_at=None))
    clock.advance(RENEWAL - START)
    assert subscription(ME).plan == plan


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("first_ends", [{"status": "canceled"}, {"cancel_at": RENEWAL}])
def test_events_of_two_subscriptions_repeated_and_shuffled(change, deliver, clock, seed, first_ends):
    events = [change(status="incomplete"), change(status="active"), change(**first_ends)]
    clock.advance(3600)
    events += [change("sub_2", [item("team", seats), item("support")]) for seats in (2, 7)]
    for event in random.Random(seed).sample(events * 2, 10):
        deliver(event)
        clock.advance(1)
    found = subscription(ME)
    assert (found.plan, found.quantity, found.ends_at, quota().limit) == ("team", 7, None, 3500)
    assert found.period_start == START + timedelta(hours=1)


def test_cancelling_a_second_subscription_leaves_the_first(change, deliver, clock):
    deliver(change())
    clock.advance(60)
    deliver(change("sub_3", metadata={"subject": "org:2"}, items=[item("team")]))
    deliver(change("sub_2", [item("team")]))
    deliver(change("sub_2", status="canceled"))
    assert (subscription(ME).plan, subscription(ME).period_end) == ("pro", RENEWAL)


@pytest.mark.parametrize("give", [set_plan, set_subscription])
def test_a_repeated_cancellation_leaves_a_later_contract(change, deliver, give):
    deliver(change())
    deliver(cancellation := change(status="canceled"))
    give(ME, "team")
    deliver(cancellation)
    assert subscription(ME).plan == "team"


@pytest.mark.parametrize("first", [{"status": "canceled"}, {"metadata": {"subject": "org:2"}}])
def test_an_older_subscription_comes_back_only_as_it_is_now(change, deliver, clock, first):
    deliver(change())
    clock.advance(60)
    deliver(change("sub_2", [item("team")]))
    change(**first)  # its event is lost
    deliver(change("sub_2", status="canceled"))
    assert (subscription(ME).plan, subscription(ME).period_end) == ("free", RENEWAL + timedelta(seconds=60))


def test_use_before_a_trial_is_in_the_period_that_ends_with_it(change, deliver, clock):
    charge(ME, "tokens", 5)
    deliver(change(status="trialing", trial_end=TRIAL_END, billing_cycle_anchor=TRIAL_END))
    for day, amount in (("03-10", 800), ("03-20", 1100), ("04-10", 100)):
        go_to(clock, f"2027-{day}")
        charge(ME, "tokens", amount)
    go_to(clock, "2027-05-01")
    found = [(each.end, each.used, each.overage) for each in statements()]
    assert found == [(TRIAL_END, 805, 0), (at("2027-04-19 14:37"), 1200, 200)]


def test_a_cancellation_ends_a_plan_that_was_corrected_by_hand(change, deliver):
    deliver(change())
    set_subscription(ME, "pro", quantity=2)
    deliver(change(status="canceled"))
    assert subscription(ME).plan == "free"


@pytest.mark.parametrize("first_ends", [{"status": "canceled"}, {"cancel_at": RENEWAL}])
def test_events_of_two_subscriptions_at_once(change, deliver, clock, first_ends):
    events = [change(**first_ends)]
    clock.advance(60)
    events.append(change("sub_2", [item("team")], customer="cus_2"))
    in_parallel(lambda number: deliver(events[number % 2]), 6)
    assert (subscription(ME).plan, subscription(ME).ends_at) == ("team", None)


def test_a_cancellation_ends_a_plan_from_before_the_first_sync(change, deliver):
    set_plan(ME, "pro")
    deliver(change(status="canceled"))
    assert subscription(ME).plan == "free"


def test_overage_has_the_price_of_its_own_plan(change, deliver, clock, server):
    deliver(change())
    charge(ME, "tokens", 101_000)
    deliver(change(items=[item("team")]))
    charge(ME, "tokens", 100)
    go_to(clock, "2027-04-06")
    with pytest.raises(ValueError, match="plan 'team'"):
        bill(next(statements()), unit_amount={"pro": "0.02"})
    bill(next(statements()), unit_amount={"pro": "0.02", "team": "0.01"})
    assert server.billed() == [("cus_1", "open", [2001])]


def test_a_slow_fetch_does_not_undo_a_later_one(change, clock, monkeypatch):
    change()
    retrieve = stripe.SubscriptionService.retrieve

    def slow(*arguments):
        monkeypatch.setattr(stripe.SubscriptionService, "retrieve", retrieve)
        outdated = retrieve(*arguments)
        clock.advance(1)
        change(status="canceled")
        assert sync(ME, "sub_1")
        return outdated

    monkeypatch.setattr(stripe.SubscriptionService, "retrieve", slow)
    assert not sync(ME, "sub_1")
    assert subscription(ME).plan == "free"


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([item("gold")], r"price_gold \(gold\)"),
        ([item(None)], "lookup key"),
        ([item("pro"), item("team")], "Exactly one"),
        ([item("pro", 0)], "quantity"),
    ],
)
def test_a_subscription_that_names_no_one_plan_changes_nothing(change, items, cause):
    change(items=items)
    with pytest.raises(ValueError, match=cause):
        sync(ME, stripe.Subscription.retrieve("sub_1"))
    assert (Assignment.objects.count(), StripeSubscriptions.objects.count()) == (0, 0)


@pytest.fixture
def march(change, deliver, clock):
    deliver(change())
    charge(ME, "tokens", 92_000)
    go_to(clock, "2027-04-06")
    return next(statements())


def bill(statement, **options):
    return invoice(statement, "cus_1", **{"unit_amount": "0.02", "currency": "usd", **options})


def test_the_recipe_bills_each_statement_once(march, server, clock):
    job = recipe("def invoice_with_stripe")
    job.CENTS_A_UNIT["tokens"], run = job.CENTS_A_UNIT["monthly"], job.invoice_with_stripe
    charge("org:free", "tokens", 5)
    set_plan("org:not-at-stripe", "pro")
    charge("org:not-at-stripe", "tokens", 5000)
    with reserve(ME, "tokens", 1525, lease=90 * 86_400):
        go_to(clock, "2027-05-06")
        charge(ME, "tokens", 1)
    for month in ("05", "05", "06"):
        go_to(clock, f"2027-{month}-07")
        run({ME: "cus_1"}.__getitem__)
    assert server.billed() == [("cus_1", "open", [1820]), ("cus_1", "open", [11])]
    assert [each.invoice for each in statements(ME)] == ["in_1", "in_2", "nothing due"]
    assert server.invoices["in_1"]["auto_advance"] is True


def test_many_at_once_make_one_invoice(march, server):
    server.conflicts = 1
    assert in_parallel(lambda _: bill(march), 6) == ["in_1"] * 6
    assert server.billed() == [("cus_1", "open", [1820])]


@pytest.mark.parametrize("is_days_later", [False, True])
@pytest.mark.parametrize(
    ("service", "call"),
    [("InvoiceService", "create"), ("InvoiceItemService", "create"), ("InvoiceService", "finalize_invoice")],
)
def test_a_crash_after_any_call_bills_once(march, server, monkeypatch, service, call, is_days_later):
    real = getattr(getattr(stripe, service), call)

    def crash(*arguments):
        real(*arguments)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(getattr(stripe, service), call, crash)
        bill(march)
    if is_days_later:
        server.answers.clear()
        for _ in range(3):
            server.create_invoice({"customer": "cus_1"})
    assert [bill(each) for each in statements(invoiced=False)] == ["in_1"]
    assert (
        [each for each in server.billed() if each[2]] == [server.billed()[0]] == [("cus_1", "open", [1820])]
    )


def test_a_negative_total_is_credited_and_options_reach_stripe(march, server):
    march.adjustment, march.due_by_plan = -92_000, {"pro": -1000}
    client = stripe.StripeClient("sk_test_own", base_addresses={"api": server.url})
    bill(march, client=client, default_payment_method="pm_1")
    assert server.billed() == [("cus_1", "open", [-20])]
    assert server.invoices["in_1"]["default_payment_method"] == "pm_1"


def test_a_bad_price_or_customer_bills_nothing_and_can_be_put_right(march, server):
    with pytest.raises(ValueError, match="unit_amount"):
        bill(march, unit_amount="2 cents")
    with pytest.raises(stripe.InvalidRequestError, match="No such customer"):
        invoice(march, "org:1", unit_amount=1, currency="usd")
    assert (server.billed(), next(statements()).invoice) == ([], None)
    assert bill(march) == "in_1"
