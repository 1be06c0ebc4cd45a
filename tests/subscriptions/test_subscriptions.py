from datetime import date, datetime, timedelta
from io import BytesIO
from zoneinfo import ZoneInfo

import pytest
from asgiref.sync import async_to_sync

from django_ratelimit_plans import (
    Subject,
    aset_subscription,
    asubscription,
    charge,
    list_plans,
    set_override,
    set_plan,
    set_subscription,
    statements,
    subscription,
    testing,
)
from django_ratelimit_plans.insights.customers.listing import Filters, customer_ids
from django_ratelimit_plans.insights.explain import explain
from django_ratelimit_plans.models import Assignment, Plan, TermsChange
from django_ratelimit_plans.rules import applying, rules_file
from tests.servers import in_parallel
from tests.shortcuts import edit, limit, logged_in, passed, plan

from ..quotas.helpers import ME, at, go_to, quota, total

START = at("2027-03-05 14:37")
DAY = timedelta(days=1)


@pytest.fixture(autouse=True)
def clock(db):
    with testing.clock(START) as frozen:
        limit("1000/month", "tokens", of="free", per_seat=True)
        limit("100000/month", "tokens", of="pro", mode="soft")
        limit("10000/month", "tokens", of="team", per_seat=True)
        limit("unlimited", "tokens", of="enterprise")
        yield frozen


def period():
    found, item = subscription(ME), quota()
    assert (found.period_start, found.period_end) == (item.period_start, item.period_end)
    return found.period_start, found.period_end


def test_an_upgrade_ends_a_plan_that_was_to_expire(store):
    set_plan(ME, "pro", expires_at=START + 20 * DAY)
    set_plan(ME, "enterprise")
    charge(ME, "tokens", 400_000)
    assert (subscription(ME).plan, total("overage")) == ("enterprise", 0)


@pytest.mark.parametrize("change", [set_plan, set_subscription])
@pytest.mark.parametrize(
    ("bought", "now_on", "reason"),
    [("pro", "team", "trial"), ("team", "team", "assignment"), ("enterprise", "enterprise", "assignment")],
)
def test_only_a_trial_of_a_higher_plan_outlasts_a_purchase(change, bought, now_on, reason, clock):
    set_plan(ME, "team", expires_at=START + DAY)
    change(ME, bought)
    found = subscription(ME)
    assert (found.plan, found.reason) == (now_on, reason)
    assert found.trial_ends_at == (START + DAY if reason == "trial" else None)
    clock.advance(DAY)
    assert subscription(ME).plan == bought


def test_an_old_event_does_not_undo_a_cancellation():
    assert set_subscription(ME, "pro", anchor=START, as_of=START)
    assert set_subscription(ME, None, as_of=START + DAY)
    assert not set_subscription(ME, "pro", anchor=START, as_of=START)
    set_plan(ME, None)
    assert not set_subscription(ME, "pro", anchor=START, as_of=START)
    assert subscription(ME).plan == "free"


def test_a_repeated_event_extends_no_trial_and_is_no_edit(clock):
    for _ in range(2):
        assert set_subscription(ME, "pro", ends_at=START + 14 * DAY, as_of=clock.now())
        clock.advance(3 * DAY)
    assert subscription(ME).ends_at == START + 14 * DAY
    assert TermsChange.objects.filter(subject=ME).count() == 1


@pytest.mark.parametrize("days", [1, 6])
def test_a_repeated_event_leaves_a_later_trial(clock, days):
    event = {"ends_at": START + 5 * DAY, "as_of": START}
    set_subscription(ME, "pro", **event)
    clock.advance(days * DAY)
    set_plan(ME, "pro", expires_at=START + 30 * DAY)
    set_subscription(ME, "pro", **event)
    assert subscription(ME).trial_ends_at == START + 30 * DAY


def test_a_call_with_no_time_undoes_one_from_the_future():
    set_subscription(ME, "pro", as_of=START + 3000 * DAY)
    set_subscription(ME, "pro")
    assert set_subscription(ME, "team", as_of=START)


def test_of_events_at_once_the_latest_holds():
    in_parallel(lambda n: set_subscription(ME, "team", quantity=n + 1, as_of=START + n * DAY), 8)
    assert subscription(ME).quantity == 8


@pytest.mark.parametrize("zone", ["UTC", "Asia/Seoul", "America/New_York"])
def test_a_period_ends_with_its_subscription_and_not_at_midnight(store, clock, settings, zone):
    settings.TIME_ZONE = zone
    set_subscription(ME, "pro", anchor=START, ends_at=at("2027-04-05 14:37"))
    charge(ME, "tokens", 91_000)
    go_to(clock, "2027-04-05 14:36:59.999")
    charge(ME, "tokens", 100_000)
    assert quota().overage == 91_000
    clock.advance(0.001)
    charge(ME, "tokens", 7)
    assert (subscription(ME).plan, quota().used, quota().limit) == ("free", 7, 1000)
    (only,) = statements(ME)
    assert (only.start, only.end, only.used, only.overage) == (START, clock.now(), 191_000, 91_000)


@pytest.mark.parametrize("pause", [0, 0.001, 30])
def test_a_new_anchor_begins_a_new_period(store, clock, pause):
    charge(ME, "tokens", 900)
    clock.advance(pause)
    set_subscription(ME, "pro", anchor=clock.now())
    charge(ME, "tokens", 5)
    assert (quota().used, period()[0]) == (5, clock.now())
    assert [(each.plan, each.used, each.end) for each in statements(ME)] == [("free", 900, clock.now())]
    clock.advance(1)
    set_subscription(ME, "pro", anchor=clock.now())  # within the same minute
    assert quota().used == 0


def test_an_anchor_on_the_31st_falls_on_the_last_day_of_a_shorter_month(clock):
    set_subscription(ME, "pro", anchor=datetime(2027, 2, 1, 8, 30, tzinfo=ZoneInfo("Asia/Seoul")))
    assert period() == (at("2027-02-28 23:30"), at("2027-03-31 23:30"))
    go_to(clock, "2027-04-01")
    assert period() == (at("2027-03-31 23:30"), at("2027-04-30 23:30"))


def test_a_past_anchor_keeps_use_since_but_not_that_of_an_ended_period(store, clock):
    charge(ME, "tokens", 1)
    go_to(clock, "2027-04-02")
    charge(ME, "tokens", 20)
    set_subscription(ME, "pro", anchor=at("2027-01-03 09:00"))
    assert (period(), quota().used) == ((at("2027-04-01"), at("2027-04-03 09:00")), 20)


def test_a_change_of_plan_keeps_the_anchor_and_a_billing_day_replaces_it():
    set_subscription(ME, "team", anchor=START, quantity=3, ends_at=START + DAY)
    set_plan(ME, "pro")
    found = subscription(ME)
    assert (found.period_end, found.quantity, found.ends_at) == (at("2027-04-05 14:37"), 3, None)
    set_plan(ME, "pro", quota_day=20)
    assert period() == (START, at("2027-03-20"))


@pytest.mark.parametrize(("then", "amount"), [(None, 1000), ("free", 1000), ("team", 100_000)])
def test_seats_do_not_go_on_under_the_default_plan(then, amount, clock):
    set_subscription(ME, "team", quantity=10, ends_at=START + DAY, then=then)
    assert (quota().limit, subscription(ME).then) == (100_000, then)
    clock.advance(DAY)
    found = subscription(ME)
    assert (quota().limit, found.plan, found.ends_at, found.then) == (amount, then or "free", None, None)
    assert customer_ids("name", Filters(plan(then or "free")), 5) == [ME]


def test_seats_multiply_a_rate_but_not_an_override(sam):
    limit("2/m", of="team", per_seat=True)
    set_subscription(sam, "team", quantity=3)
    assert passed(logged_in(sam), "/api/plain/", 10) == 6
    found = explain("GET", "/api/plain/", Subject(f"user:{sam.pk}"))
    assert ("6 a minute for 3 seats" in [line.words for line in found.applied], found.replaced) == (True, [])
    set_override(sam, "tokens", "20000/month", only_raises=True)
    assert quota(sam).limit == 30_000
    set_override(sam, "tokens", "20000/month")
    assert quota(sam).limit == 20_000


@pytest.mark.parametrize("change", [set_plan, set_subscription])
def test_a_member_has_the_organisations_subscription_and_can_have_no_other(change, sam, configure):
    configure(SUBJECT="tests.project.hooks.organisation")
    edit(sam, last_name="1")
    change(ME, "team")
    with pytest.raises(ValueError, match="spends the allowance of org:1"):
        change(sam, "pro")
    assert (subscription(sam).plan, Assignment.objects.count()) == ("team", 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"anchor": datetime(2027, 3, 5)}, "`anchor` is naive"),
        ({"ends_at": datetime(2027, 3, 9)}, "`ends_at` is naive"),
        ({"as_of": 1_800_000_000}, "`as_of` is a datetime"),
        ({"anchor": date(2027, 3, 5)}, "`anchor` is a datetime"),
        ({"ends_at": datetime.max.replace(tzinfo=START.tzinfo)}, "from 1970-01-01 to 9000-01-01"),
        ({"anchor": START, "ends_at": START - DAY}, "before the anchor"),
        ({"quantity": 0}, "quantity is a whole number"),
        ({"quantity": "3"}, "quantity is a whole number"),
        ({"plan": "gold"}, "no plan 'gold'"),
        ({"ends_at": START + DAY, "then": "gold"}, "no plan 'gold'"),
        ({"plan": Plan(slug="unsaved")}, "no plan"),
        ({"then": "free"}, "needs an `ends_at`"),
        ({"plan": None, "quantity": 2}, "no plan"),
        ({"subject": "sam"}, "not an id"),
        ({"subject": "user:999999"}, "no user:999999"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(arguments, cause):
    set_subscription(ME, "team", quantity=2)
    before = list(Assignment.objects.values())
    with pytest.raises(ValueError, match=cause):
        set_subscription(**{"subject": ME, "plan": "pro", **arguments})
    assert list(Assignment.objects.values()) == before


def test_without_time_zones_and_from_async_code(settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Seoul"
    async_to_sync(aset_subscription)(ME, "pro", anchor=START, ends_at=datetime(2027, 3, 9, 9))
    found = async_to_sync(asubscription)(ME)
    assert (found.period_start, found.ends_at) == (START, at("2027-03-09"))


def test_a_plan_can_be_pruned_once_no_subscription_needs_it(clock):
    def prune_team():
        others = b'[plans.free]\ndefault_for = "authenticated"\n[plans.pro]\n[plans.enterprise]'
        applying.apply(rules_file.read(BytesIO(others)), prune=True)

    plan("team").limits.all().delete()
    set_subscription(ME, "pro", ends_at=START + DAY, then="team")
    with pytest.raises(rules_file.RulesFileError, match="later assignments"):
        prune_team()
    set_subscription(ME, "team", quantity=2, ends_at=START + DAY, then="pro")
    clock.advance(DAY)
    prune_team()
    assert (subscription(ME).plan, subscription(ME).quantity) == ("pro", 2)
    assert not Plan.objects.filter(slug="team").exists()


def test_the_listed_plans_have_the_limits_that_their_customers_meet():
    limit("5/m")
    limit("9/m", of="team")
    limit("1/m", "trial", mode="shadow")
    limit("100/s", "site", per="global")
    edit(plan("pro"), listed=False)
    edit(plan("team"), description="For teams", position=1)
    listed = [(each.slug, each.description, [x.description for x in each.limits]) for each in list_plans()]
    assert listed == [
        ("team", "For teams", ["9 a minute", "10,000 a month per seat"]),
        ("free", "", ["5 a minute", "1,000 a month per seat"]),
        ("enterprise", "", ["5 a minute", "unlimited"]),
    ]
