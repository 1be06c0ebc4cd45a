from datetime import UTC, datetime

import pytest
from django.utils.functional import SimpleLazyObject

from django_ratelimit_plans import charge, history, ratelimit, reset, set_plan, testing, usage
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.signals import quota_threshold
from tests.shortcuts import ENTRY_POINTS, edit, endpoint, limit, logged_in, ok, passed, statuses

pytestmark = pytest.mark.usefixtures("store")


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.fixture
def clock():
    with testing.clock(at("2027-03-15 12:00")) as frozen:
        yield frozen


@pytest.fixture
def spend(sam, clock):
    endpoint(cost=100)
    limit("1000/month", counts="cost")
    client = logged_in(sam)
    return lambda calls: passed(client, "/api/plain/", calls)


@pytest.mark.parametrize(
    ("zone", "rate", "day", "now", "resets"),
    [
        ("UTC", "2/month", None, "2027-01-15", "2027-02-01"),
        ("UTC", "2/month", 31, "2027-02-01", "2027-02-28"),
        ("UTC", "2/month", 31, "2027-02-28", "2027-03-31"),
        ("UTC", "2/month", 30, "2028-02-01", "2028-02-29"),
        ("UTC", "2/week", None, "2027-01-01", "2027-01-04"),
        ("Asia/Seoul", "2/month", None, "2027-12-15", "2027-12-31 15:00"),
        ("America/New_York", "2/day", None, "2027-03-14 05:00", "2027-03-15 04:00"),
        ("America/New_York", "2/day", None, "2027-11-07 04:00", "2027-11-08 05:00"),
    ],
)
def test_a_period_ends_by_the_calendar(sam, settings, zone, rate, day, now, resets):
    settings.TIME_ZONE = zone
    limit(rate, algorithm="quota")
    client, length = logged_in(sam), (at(resets) - at(now)).total_seconds()
    with testing.clock(at(now)) as clock:
        set_plan(sam, None, quota_day=day)
        assert passed(client, "/api/plain/", 3) == 2
        assert int(client.get("/api/plain/")["Retry-After"]) == length
        clock.advance(length - 1)
        assert passed(client, "/api/plain/", 1) == 0
        clock.advance(1)
        assert passed(client, "/api/plain/", 3) == 2


@pytest.mark.parametrize("path", ENTRY_POINTS)
@pytest.mark.parametrize(("day", "left"), [(None, 2), (10, 2), (15, 2), (17, 4), (20, 5), (25, 2)])
def test_a_new_billing_day_keeps_what_is_inside_both_periods(sam, clock, store, path, day, left):
    limit("3/month", of="free")
    limit("5/month", of="pro")
    client = logged_in(sam)
    assert passed(client, path, 2) == 2
    clock.advance(3 * 86_400)
    assert passed(client, path, 9) == 1
    clock.advance(2 * 86_400)
    set_plan(sam, "pro", quota_day=day)
    assert usage(sam)[0].remaining == left
    writer.stop()
    store.clear()
    assert passed(client, path, 9) == left
    writer.stop()
    assert sum(row.used for row in history(sam)) == 3 + left


def test_so_do_a_members_share_and_the_overage(sam, clock, configure):
    configure(SUBJECT="tests.project.hooks.organisation")
    edit(sam, last_name="acme")
    limit("1/month", mode="soft")
    limit("5/month", "share", per="user")
    client = logged_in(sam)
    passed(client, "/api/plain/", 3)
    clock.advance(3 * 86_400)
    passed(client, "/api/plain/", 1)
    set_plan("org:acme", None, quota_day=17)
    assert [(item.name, item.used) for item in usage(sam)][:2] == [("requests", 1), ("share", 1)]


def test_a_vanished_counter_resumes_and_counts_nothing_twice(spend, sam, store, clock):
    spend(6)
    clock.advance(10)
    spend(1)
    for _ in range(2):
        store.clear()
        assert usage(sam)[0].used == 700
    store.clear()
    assert spend(9) == 3


def test_history_is_kept_by_day(spend, sam, clock):
    spend(2)
    clock.advance(86_400)
    spend(1)
    rows = history(sam, "requests")
    assert [(row.day.day, row.used) for row in rows] == [(15, 200), (16, 100)]


def test_reset_clears_the_checkpoint_too(spend, sam, store, clock):
    spend(6)
    clock.advance(1)
    reset(sam)
    clock.advance(10)
    logged_in(sam).get("/free/")
    store.clear()
    assert spend(11) == 10


def test_last_months_checkpoint_is_not_resumed(spend, store, clock):
    spend(6)
    clock.advance(20 * 86_400)
    store.clear()
    assert spend(11) == 10


def test_each_threshold_is_signalled_once_a_period(spend, sam, store, clock):
    heard = []

    def listen(subject, percent, used, **kwargs):
        heard.append((subject.id, percent, used))

    quota_threshold.connect(listen)
    spend(12)
    reset(sam)
    spend(12)
    clock.advance(20 * 86_400)
    spend(8)
    quota_threshold.disconnect(listen)
    assert heard == [(f"user:{sam.pk}", percent, percent * 10) for percent in (80, 100, 80)]


@pytest.mark.parametrize("path", ENTRY_POINTS)
@pytest.mark.parametrize("streamed", ["", "&stream=2"])
def test_charging_500_at_900_records_1400_and_refuses_the_next(sam, clock, path, streamed):
    limit("1000/month", "tokens", counts="charges")
    client = logged_in(sam)
    for amount in (900, 500):
        assert client.get(f"{path}?charge={amount}{streamed}").getvalue() in (b"ok", b"..")
    assert (usage(sam)[0].used, usage(sam)[0].remaining) == (1400, 0)
    assert client.get(path).status_code == 429


def test_a_preflight_never_meets_a_quota(client, clock):
    limit("1/month")
    client.options("/api/plain/", headers={"Access-Control-Request-Method": "GET"})
    assert statuses(client, "/api/plain/", 2) == [200, 429]


def test_a_long_stream_checkpoints_its_charges_as_it_goes(rf, store, clock):
    limit("1000/month", "tokens", counts="charges")
    request = rf.get("/api/plain/")
    ratelimit(ok)(request)
    for _ in range(16):
        clock.advance(1)
        charge(request, "tokens", 50)
    store.clear()
    assert usage("127.0.0.1")[0].used == 800


def test_a_charge_on_a_wrapped_request_counts(rf, clock):
    limit("1000/month", "tokens", counts="charges")
    request = rf.get("/api/plain/")
    ratelimit(ok)(request)
    charge(SimpleLazyObject(lambda: request), "tokens", 50)
    assert usage("127.0.0.1")[0].used == 50
