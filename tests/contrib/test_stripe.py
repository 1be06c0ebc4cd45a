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
from django_ratelimit_plans.models import Assignment, Limit, StripeSubscriptions
from tests.manual import sample
from tests.quotas.helpers import ME, at, go_to, quota, refusal
from tests.servers import in_parallel
from tests.shortcuts import edit, limit
from tests.shortcuts import plan as plan_named

from .stripe_server import Refusal, StripeServer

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
        monkeypatch.setattr(stripe, "default_http_client", None)
        yield running


def item(price, quantity=1, **fields):
    """`price` is a price, or the lookup key of one that is made if need be."""
    period = {"current_period_start": int(START.timestamp()), "current_period_end": int(RENEWAL.timestamp())}
    return {"object": "subscription_item", "price": price, "quantity": quantity, **period, **fields}


@pytest.fixture
def change(server, clock):
    """Changes a subscription at Stripe, and returns the event."""

    def priced(each):
        if isinstance(price := each["price"], str):
            by_key = {each["lookup_key"]: each for each in server.prices.values()}
            price = by_key.get(price) or server.create_price(price)
        return {**each, "price": price}

    def make(id="sub_1", items=None, **fields):
        if id not in server.subscriptions:
            server.subscribe(id, fields.get("customer", "cus_1"), int(clock.now().timestamp()))
            fields, items = {"metadata": {"subject": ME}, **fields}, items or [item("pro")]
        stored = server.subscriptions[id]
        stored.update({name: int(v.timestamp()) if hasattr(v, "year") else v for name, v in fields.items()})
        stored["items"]["data"] = [priced(each) for each in items or stored["items"]["data"]]
        event = {
            "object": "event",
            "id": "evt_1",
            "type": "customer.subscription.updated",
            "data": {"object": stored},
        }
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


def plans(*subjects):
    return [subscription(each).plan for each in subjects or [ME]]


def errors(caplog):
    return [each.getMessage() for each in caplog.records if each.levelname == "ERROR"]


def test_a_plan_has_a_monthly_and_a_yearly_price(change, deliver):
    def new_price(**params):
        return stripe.Price.create(currency="usd", recurring={"interval": "year"}, **params).to_dict()

    deliver(change())
    with pytest.raises(stripe.InvalidRequestError, match="already uses that lookup key"):
        new_price(lookup_key="pro")
    yearly = new_price(lookup_key="pro-yearly", metadata={"plan": "pro"})
    assert deliver(change("sub_2", [item(yearly)], metadata={"subject": "org:2"})) == 200
    assert plans(ME, "org:2") == ["pro", "pro"]


def test_a_prices_metadata_comes_before_its_lookup_key(change, deliver, server):
    deliver(change(items=[item(server.create_price("pro", metadata={"plan": "Team"}))]))
    assert plans() == ["team"]


@pytest.mark.parametrize("before", ["active", "incomplete", "paused", "unpaid"])
def test_an_old_subscriber_is_followed_after_the_key_has_moved_to_a_dearer_price(
    change, deliver, server, before
):
    deliver(change(items=[item("support"), item("team", 2)], status=before))
    old = server.subscriptions["sub_1"]["items"]["data"][1]["price"]
    stripe.Price.create(currency="usd", lookup_key="team", transfer_lookup_key=True)
    assert old["lookup_key"] is None
    deliver(change())
    assert deliver(change(items=[item("support"), item(old, 5)], status="active")) == 200
    assert (subscription(ME).plan, subscription(ME).quantity) == ("team", 5)
    deliver(change(items=[item(server.create_price(), 5)]))
    assert plans() == ["free"]


def test_a_plan_is_kept_when_its_slug_changes(change, deliver):
    deliver(change())
    edit(plan_named("pro"), slug="plus")
    deliver(change(items=[item("pro", 2)]))
    assert (subscription(ME).plan, subscription(ME).quantity) == ("plus", 2)


def test_a_subscriber_whom_0_3_0_recorded_is_followed_after_the_key_has_moved(change, deliver, server):
    set_subscription(ME, "team", quantity=2)
    StripeSubscriptions.objects.create(subject=ME, by_id={"sub_1": [1.5, 1, 2**53]}, in_force="sub_1")
    deliver(change(items=[item("support"), item(server.create_price(), 5)]))
    assert (subscription(ME).plan, subscription(ME).quantity) == ("team", 5)
    deliver(change(items=[item(server.create_price(), 5)]))
    assert plans() == ["free"]


def test_no_seats_are_the_default_plan(change, deliver, caplog):
    deliver(change(items=[item("team", 10)]))
    assert deliver(change(items=[item("team", 0)])) == 200
    assert (subscription(ME).plan, subscription(ME).quantity, errors(caplog)) == ("free", 1, [])
    deliver(change(items=[item("team", 0), item("pro", None)]))  # a metered price has no quantity
    assert plans() == ["pro"]


def test_a_plan_moves_with_the_subject_and_an_old_event_does_not_bring_it_back(change, deliver, server):
    deliver(old := change())
    server.create_price("pro", transfer_lookup_key=True)
    for event in (change(metadata={"subject": "org:2"}), old):
        assert deliver(event) == 200
        assert plans(ME, "org:2") == ["free", "pro"]
    sync(ME, "sub_1")  # as the recipe of 0.3.0 would, with the old event's subject
    assert plans(ME, "org:2") == ["free", "pro"]
    deliver(change(metadata={"subject": ME}))
    assert plans(ME, "org:2") == ["pro", "free"]


def test_two_subjects_swap_their_subscriptions(change, deliver, clock):
    deliver(change())
    deliver(change("sub_2", [item("team")], metadata={"subject": "org:2"}))
    clock.advance(60)
    for event in (change(metadata={"subject": "org:2"}), change("sub_2", metadata={"subject": ME})) * 2:
        deliver(event)
    assert plans(ME, "org:2") == ["team", "pro"]


def test_a_subscription_whose_subject_is_removed_stays_with_its_last_one_until_it_ends(change, deliver):
    deliver(change(metadata={"subject": "org:2"}))
    deliver(change(metadata={"subject": ME}))
    deliver(change(metadata={}))
    assert plans(ME, "org:2") == ["pro", "free"]
    deliver(change(status="canceled"))
    assert plans() == ["free"]


def test_a_subscription_with_no_subject_is_for_whoever_is_given(change, deliver, caplog):
    assert deliver(change(metadata={})) == 200
    assert (StripeSubscriptions.objects.count(), errors(caplog)) == (0, [])
    assert sync(ME, stripe.Subscription.retrieve("sub_1"))
    assert plans() == ["pro"]


BEYOND_MENDING = {
    "an unknown plan": ({"items": [item("gold")]}, "price_2 (gold)"),
    "two plans": ({"items": [item("team"), item("free")]}, "Exactly one"),
    "a subject that is no id": ({"metadata": {"subject": "sam"}}, "'sam' is not an id"),
    "a user who does not exist": ({"metadata": {"subject": "user:404"}}, "There is no user:404"),
    "an unknown status": ({"status": "frozen"}, "'frozen'"),
}


@pytest.mark.parametrize("fault", BEYOND_MENDING)
def test_an_event_that_no_retry_could_mend_is_logged_and_ends_the_plan(change, deliver, caplog, fault):
    fields, cause = BEYOND_MENDING[fault]
    deliver(change())
    assert deliver(change(**fields)) == 200
    (logged,) = errors(caplog)
    assert cause in logged
    assert "sub_1" in logged
    assert (plans(), Assignment.objects.exclude(subject=ME).count()) == (["free"], 0)


def test_a_subscription_to_something_else_leaves_the_plan(change, deliver, clock):
    deliver(change())
    set_plan("org:2", "team")
    clock.advance(60)
    deliver(change("sub_2", [item("support")]))
    deliver(change("sub_3", [item("support")], metadata={"subject": "org:2"}))
    assert plans(ME, "org:2") == ["pro", "team"]


@pytest.mark.parametrize("status", ["active", "canceled"])
def test_a_deleted_user_gets_no_assignment_back(change, deliver, sam, status):
    deliver(change(metadata={"subject": f"user:{sam.pk}"}))
    assert plans(sam) == ["pro"]
    sam.delete()
    assert (deliver(change(status=status)), Assignment.objects.count()) == (200, 0)


def test_only_an_event_that_a_retry_could_mend_fails(change, deliver, server, monkeypatch, caplog):
    event = change()
    server.fail("get_subscription")
    with pytest.raises(stripe.APIError):
        deliver(event)
    server.subscriptions.clear()
    assert (deliver(event), len(errors(caplog))) == (200, 1)
    monkeypatch.setattr(stripe, "api_key", None)
    with pytest.raises(ValueError, match="api_key"):
        deliver(event)


def test_a_pause_in_collection_keeps_the_plan_unless_plan_of_says_otherwise(change, deliver, server):
    plan_of = recipe("def plan_of").plan_of
    change(items=[item(server.create_price(metadata={"plan": "team"}), 3)])
    sync(ME, "sub_1", plan_of=plan_of)
    assert (subscription(ME).plan, subscription(ME).quantity) == ("team", 3)
    deliver(change(pause_collection={"behavior": "void"}))
    assert plans() == ["team"]
    sync(ME, "sub_1", plan_of=plan_of)
    assert plans() == ["free"]


@pytest.mark.parametrize(
    ("status", "plan"), [("active", "team"), ("unpaid", "team"), ("canceled", "free"), ("incomplete", "free")]
)
def test_plan_of_decides_until_the_subscription_is_cancelled(change, server, status, plan):
    change(items=[item(server.create_price(), 4)], status=status)
    sync(ME, "sub_1", plan_of=lambda each: {"price_1": "team"}[each["items"].data[0].price.id])
    assert (subscription(ME).plan, subscription(ME).quantity) == (plan, 4 if plan == "team" else 1)


@pytest.mark.parametrize(
    ("subject", "given", "cause"), [("sam", "sub_1", "not an id"), (ME, {}, "Expected a")]
)
def test_a_mistake_in_the_call_is_raised_and_changes_nothing(change, deliver, subject, given, cause):
    deliver(change())
    with pytest.raises(ValueError, match=cause):
        sync(subject, given, plan_of=lambda _: "team")
    assert plans() == ["pro"]


@pytest.mark.parametrize("plan_of", [lambda _: "gold", lambda each: {}[each.id]])
def test_a_plan_of_that_finds_no_plan_leaves_nobody_with_their_old_one(change, deliver, caplog, plan_of):
    deliver(change())
    with pytest.raises(ZeroDivisionError):
        sync(ME, "sub_1", plan_of=lambda _: 1 / 0)
    assert plans() == ["pro"]
    sync(ME, "sub_1", plan_of=plan_of)
    assert plans() == ["free"]
    assert "`plan_of` has none" in caplog.text


@pytest.mark.parametrize(("status", "plan"), [("active", "pro"), ("canceled", "free")])
def test_a_trial_is_never_invoiced(change, deliver, clock, server, status, plan):
    edit(Limit.objects.get(plan__slug="pro"), rate="20/month")
    deliver(change(status="trialing", trial_end=TRIAL_END, billing_cycle_anchor=TRIAL_END))
    assert (refusal(20), refusal(1).name) == (None, "tokens")
    charge(ME, "tokens", 40)
    clock.advance(TRIAL_END - clock.now())
    deliver(change(status=status))
    assert (plans(), refusal(60)) == ([plan], None)
    go_to(clock, "2027-04-20")
    assert [(each.used, each.overage) for each in statements()] == [(60, 0), (60, 40 * (plan == "pro"))]
    assert (bill(next(statements())), server.billed()) == (None, [])


@pytest.mark.parametrize("setting", ["proxy", "default_http_client"])
def test_the_packages_own_proxy_or_http_client_is_used(change, server, monkeypatch, setting):
    change()
    monkeypatch.delenv("no_proxy")
    monkeypatch.delenv("NO_PROXY", raising=False)
    client = stripe.new_default_http_client(proxy=server.url)
    monkeypatch.setattr(stripe, setting, server.url if setting == "proxy" else client)
    sync(ME, "sub_1")
    assert server.urls == [f"{server.url}/v1/subscriptions/sub_1"]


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
    assert server.billed() == [("cus_1", "open", [1820]), ("cus_1", "paid", [11])]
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
            server.create_invoice(customer="cus_1")
    assert [bill(each) for each in statements(invoiced=False)] == ["in_1"]
    assert (
        [each for each in server.billed() if each[2]] == [server.billed()[0]] == [("cus_1", "open", [1820])]
    )


def test_options_and_a_client_reach_stripe(march, server, monkeypatch):
    client = stripe.StripeClient("sk_test_own", base_addresses={"api": server.url})
    monkeypatch.setattr(stripe, "api_key", None)
    with pytest.raises(stripe.InvalidRequestError, match="unknown parameter: foter"):
        bill(march, client=client, foter="Thanks")
    bill(march, client=client, footer="Thanks", auto_advance=False, metadata={"team": "api"})
    made = server.invoices["in_1"]
    assert (made["footer"], made["auto_advance"], made["metadata"]["team"]) == ("Thanks", False, "api")


AUTOMATIC = {"automatic_tax": {"enabled": True, "liability": {"type": "self"}, "disabled_reason": None}}
RATES = {"default_tax_rates": [{"object": "tax_rate", "id": "txr_1"}]}
SENT = {"collection_method": "send_invoice", "days_until_due": 30}
# The subscription's fields, the caller's options, and what the invoice then has.
SETTINGS = {
    "the card": ({}, {}, {"default_payment_method": "pm_sub_1", "auto_advance": True}),
    "cancelled": ({"status": "canceled"}, {}, {"default_payment_method": "pm_sub_1"}),
    "a source": (
        {"default_payment_method": None, "default_source": "src_1"},
        {},
        {"default_source": "src_1"},
    ),
    "another source": ({}, {"default_source": "src_2"}, {"default_payment_method": None}),
    "automatic tax": (AUTOMATIC, {}, {"automatic_tax": {"enabled": True}}),
    "rates": (RATES, {}, {"default_tax_rates": ["txr_1"]}),
    "the item's rates": (
        {**RATES, "items": [item("support"), item("pro", tax_rates=[{"id": "txr_2"}])]},
        {},
        {"default_tax_rates": ["txr_2"]},
    ),
    "rates instead": (AUTOMATIC, {"default_tax_rates": ["txr_3"]}, {"automatic_tax": {"enabled": False}}),
    "automatic instead": (RATES, {"automatic_tax": {"enabled": True}}, {"default_tax_rates": None}),
    "tax ids": ({"invoice_settings": {"account_tax_ids": ["txi_1"]}}, {}, {"account_tax_ids": ["txi_1"]}),
    "ways to pay": (
        {"payment_settings": {"payment_method_types": ["card"], "save_default_payment_method": "off"}},
        {},
        {"payment_settings": {"payment_method_types": ["card"]}},
    ),
    "sent": (SENT, {}, SENT),
    "sent with a date": (SENT, {"due_date": 2_000_000_000}, {"days_until_due": None}),
    "charged instead": (SENT, {"collection_method": "charge_automatically"}, {"days_until_due": None}),
    "paused": ({"pause_collection": {"behavior": "void"}}, {}, {"auto_advance": False}),
    "a named subscription": ({}, {"subscription": "sub_2"}, {"default_payment_method": "pm_sub_2"}),
}


@pytest.mark.parametrize("case", SETTINGS)
def test_an_invoice_is_collected_and_taxed_as_the_subscription_is(march, change, server, case):
    fields, options, expected = SETTINGS[case]
    change(**fields)
    for newer in ("sub_2", "sub_3"):
        change(newer, [item("support")], metadata={})
    bill(march, **options)
    assert {name: server.invoices["in_1"].get(name) for name in expected} == expected
    assert server.billed() == [("cus_1", "open", [1820])]


@pytest.mark.parametrize(("behavior", "sent"), [("inclusive", "inclusive"), ("unspecified", None)])
def test_automatic_tax_goes_by_the_plans_price_and_product(march, change, server, behavior, sent):
    change(**AUTOMATIC)
    server.prices["price_1"]["tax_behavior"] = behavior
    bill(march)
    line = server.items["ii_1"]
    assert (line.get("tax_behavior"), line["tax_code"]) == (sent, "txcd_10103001")


def test_a_card_that_has_been_removed_is_not_named(march, server):
    server.cards["pm_sub_1"] = None
    bill(march)
    assert "default_payment_method" not in server.invoices["in_1"]


@pytest.mark.parametrize(("customer", "card"), [("cus_2", "pm_sub_2"), ("cus_3", None)])
def test_a_customer_whom_sync_has_not_met_is_invoiced(march, change, server, customer, card):
    change("sub_2", customer="cus_2")
    change("sub_3", customer="cus_2", status="canceled")
    invoice(march, customer, unit_amount=1, currency="usd")
    assert server.invoices["in_1"].get("default_payment_method") == card


@pytest.mark.parametrize("tax", [{}, RATES, AUTOMATIC])
def test_a_negative_total_is_credited(march, change, server, tax):
    change(**tax)
    march.adjustment, march.due_by_plan = -92_000, {"pro": -1000}
    assert bill(march) == "in_1"
    assert server.billed() == [("cus_1", "paid", [-20])]
    assert server.items["ii_1"]["description"] == "tokens: correction of earlier overage, to 2027-04-05"


@pytest.mark.parametrize("due", [{}, {"pro": 24}, {"pro": 100, "team": -200}, {"gone": 0}])
def test_a_total_of_0_makes_no_invoice(march, server, due):
    march.due_by_plan = due
    assert bill(march, unit_amount={"pro": "0.02", "team": "0.01"}) is None
    assert (server.billed(), next(statements()).invoice) == ([], "nothing due")


def add_another_line(server):
    server.create_item(customer="cus_1", invoice="in_1", amount=30, currency="usd")


@pytest.mark.parametrize("is_days_later", [False, True])
def test_another_webhooks_line_is_not_taken_for_ours(march, server, is_days_later):
    server.fail("create_item")
    with pytest.raises(stripe.APIError):
        bill(march)
    add_another_line(server)
    if is_days_later:
        server.answers.clear()
    assert bill(march) == "in_1"
    assert server.billed() == [("cus_1", "open", [30, 1820])]


@pytest.mark.parametrize("is_during_the_call", [False, True])
def test_a_draft_that_someone_finalised_without_our_line_is_replaced(march, server, is_during_the_call):
    def meddle():
        add_another_line(server)
        server.finalize("in_1")
        raise Refusal("The invoice is no longer a draft", 400 if is_during_the_call else 500)

    server.before["create_item"] = meddle
    with pytest.raises(stripe.StripeError):
        bill(march)
    assert bill(march) == "in_2"
    assert server.billed() == [("cus_1", "paid", [30]), ("cus_1", "open", [1820])]


@pytest.mark.parametrize("status", [400, 500])
@pytest.mark.parametrize("step", ["create_invoice", "create_item", "finalize"])
def test_a_run_after_a_failure_has_the_corrected_price_and_options(march, change, server, step, status):
    change(**RATES)
    server.fail(step, status)
    with pytest.raises(stripe.StripeError):
        bill(march, unit_amount=2)
    assert bill(march, automatic_tax={"enabled": True}) == "in_1"
    assert server.billed() == [("cus_1", "open", [1820])]
    assert server.invoices["in_1"]["automatic_tax"] == {"enabled": True}


def test_a_draft_in_another_currency_has_to_be_deleted(march, server):
    server.fail("finalize")
    with pytest.raises(stripe.APIError):
        bill(march, currency="eur")
    with pytest.raises(ValueError, match="in_1 is in eur"):
        bill(march)
    del server.invoices["in_1"]
    assert bill(march) == "in_2"
    assert server.billed() == [("cus_1", "open", [1820])]


def test_the_unmarked_line_of_a_draft_from_0_3_0_is_not_added_again(march, server):
    server.fail("finalize")
    with pytest.raises(stripe.APIError):
        bill(march)
    server.items["ii_1"]["metadata"] = {}
    server.answers.clear()
    bill(march)
    assert server.billed() == [("cus_1", "open", [1820])]


def test_a_bad_price_or_customer_bills_nothing_and_can_be_put_right(march, server):
    with pytest.raises(ValueError, match="unit_amount"):
        bill(march, unit_amount="2 cents")
    with pytest.raises(stripe.InvalidRequestError, match="No such customer"):
        invoice(march, "org:1", unit_amount=1, currency="usd")
    assert (server.billed(), next(statements()).invoice) == ([], None)
    assert bill(march) == "in_1"
