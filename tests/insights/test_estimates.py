"""Estimates and suggestions, from the traffic that limits have seen."""

from contextlib import suppress
from datetime import UTC, date, datetime
from io import StringIO

import pytest
from asgiref.sync import async_to_sync
from django.core.management import CommandError, call_command
from django.http import HttpResponse
from django.test import Client

from django_ratelimit_plans import (
    Limiter,
    LimitExceeded,
    aestimate,
    charge,
    estimate,
    grant,
    ratelimit,
    reserve,
    set_override,
    set_plan,
    testing,
)
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.insights.traffic.recording import bin_of, count_above
from django_ratelimit_plans.insights.traffic.report import TrafficReport
from django_ratelimit_plans.models import LimitTraffic
from django_ratelimit_plans.rules.parsing import stored_rule
from tests.admin.helpers import confirm, is_asking, submit, words
from tests.shortcuts import ADMIN, edit, endpoint, limit, logged_in, passed, plan, send

from . import traces

pytestmark = pytest.mark.usefixtures("db", "clock")
API, DAY = "/api/plain/", 86_400


@pytest.fixture
def clock():
    with testing.clock(datetime(2027, 3, 1, tzinfo=UTC)) as frozen:
        yield frozen


def spend(subject, count, name="requests"):
    for _ in range(count):
        try:
            with reserve(subject, name):
                pass
        except LimitExceeded:
            pass


def one_to_twenty():
    """210 requests. Customer n sends n in one window."""
    for number in range(1, 21):
        spend(f"org:{number}", number)


def suggest(*arguments):
    call_command("ratelimit", "suggest", *arguments, stdout=(out := StringIO()))
    return out.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [traces.even, traces.steady, traces.alike, traces.bursty])
@pytest.mark.parametrize("algorithm", ["sliding_window", "fixed_window", "sliding_log", "quota"])
def test_an_estimate_equals_a_replay_or_for_a_sliding_limit_bounds_it(clock, monkeypatch, algorithm, kind):
    monkeypatch.setattr("django_ratelimit_plans.rules.cache.POLL_INTERVAL", 10**10)
    monkeypatch.setattr("django_ratelimit_plans.rules.cache.MAX_AGE", 10**10)
    monkeypatch.setattr(writer, "write_due", lambda: None)
    unit, window = ("d", DAY) if algorithm == "quota" else ("m", 60)
    limit(f"100/{unit}", algorithm=algorithm)
    limit(f"99/{unit}", algorithm=algorithm, mode="shadow")  # one limit's record must not sway another's
    requests = traces.trace(kind, window, customers=30, windows=20)
    replays = {
        amount: Limiter(f"replay-{amount}", f"{amount}/{unit}", algorithm=algorithm)
        for amount in (10, 20, 25, 45)
    }
    refused, start = dict.fromkeys(replays, 0), clock.now()
    for moment, customer in requests:
        clock.advance(moment - (clock.now() - start).total_seconds())
        spend(f"org:{customer}", 1)
        for amount, replay in replays.items():
            refused[amount] += not replay.hit(str(customer))
    ratios = {
        amount: round(estimate("requests", amount, days=30).refused / count, 2)
        for amount, count in refused.items()
        if count > len(requests) / 200
    }
    print("estimate / replay", algorithm, kind.__name__, ratios)
    assert len(ratios) >= 3
    for amount, count in refused.items():
        least = estimate("requests", amount, days=30).refused_at_least
        assert least <= count if "sliding" in algorithm else least == count
    assert all(1 <= ratio <= (5 if "sliding" in algorithm else 1) for ratio in ratios.values()), ratios


@pytest.mark.parametrize("algorithm", ["sliding_window", "fixed_window", "sliding_log"])
def test_every_entry_point_and_store_records_each_request_once(store, path, sam, algorithm):
    limit("8/m", algorithm=algorithm)
    passed(logged_in(sam), path, 10)
    writer.stop()
    row = LimitTraffic.objects.get()
    assert row.positions == [[0, 2], *([position, 1] for position in range(1, 9))]
    assert row.nearest == [[f"user:{sam.pk}", 9]]


def test_recording_takes_no_call_to_redis(redis, client):
    limit("8/m")
    client.get(API)
    redis.client.config_resetstat()
    passed(client, API, 5)
    assert redis.client.info("commandstats")["cmdstat_evalsha"]["calls"] == 5


def test_written_and_unwritten_traffic_add_up():
    limit("15/m")
    one_to_twenty()
    before = estimate("requests", 10)
    assert (before.requests, before.refused, before.since) == (210, 55, date(2027, 3, 1))
    writer.stop()
    assert async_to_sync(aestimate)("Requests", 10) == before
    spend("org:21", 12)
    assert estimate("requests", 10).refused == 57


@pytest.mark.parametrize(("algorithm", "least"), [("sliding_window", 23), ("fixed_window", 55)])
def test_a_sliding_limits_estimate_is_a_range(admin_client, algorithm, least):
    """The 15 that were refused count in full, and the 10 at position 11 for 1/11 each, and so on up to 15."""
    row = limit("15/m", algorithm=algorithm)
    one_to_twenty()
    assert (estimate("requests", 10).refused_at_least, estimate("requests", 10).refused) == (least, 55)
    assert [estimate("requests", amount).refused_at_least for amount in (15, 16)] == [15, None]
    page = words(admin_client.get(f"{ADMIN}/limit/{row.pk}/change/"))
    assert ("halved, to 7: Between 40 (19.0%) and 91" in page) == (algorithm == "sliding_window")


def test_rows_do_not_grow_with_the_clients():
    limit("60/m")
    for number in range(300):
        spend(f"10.0.{number // 250}.{number % 250}", 3 + (number % 100 == 0))
        if number % 100 == 0:
            writer.stop()
    writer.stop()
    row = LimitTraffic.objects.get()
    assert [used for _, used in row.nearest][:5] == [4, 4, 4, 3, 3]
    assert len(row.nearest) == 50
    assert len(row.positions) == 4


@pytest.mark.parametrize(
    ("fields", "amount", "reason"),
    [
        ({"rate": "30/m"}, 31, "above the amount in force, which is 30 a minute"),
        ({"rate": "30/m", "algorithm": "token_bucket"}, 10, "bucket"),
        ({"rate": "30/m", "algorithm": "concurrency"}, 10, "concurrency"),
        ({"rate": "unlimited"}, 10, "has an amount"),
    ],
)
def test_where_there_is_no_estimate_it_says_why(fields, amount, reason):
    limit(**fields)
    one_to_twenty()
    found = estimate("requests", amount)
    assert found.refused is None
    assert reason in found.reason


def test_too_little_traffic_gives_no_estimate():
    limit("200/m")
    spend("org:1", 99)
    assert "too little traffic" in estimate("requests", 10).reason
    spend("org:1", 1)
    assert estimate("requests", 10).refused == 90


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"name": "nope"}, "no limit named"),
        ({"amount": -1}, "negative"),
        ({"plan": "x"}, "no plan"),
        ({"days": 0}, "days"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    limit("5/m")
    with pytest.raises(ValueError, match=cause):
        estimate(**{"name": "requests", "amount": 1, **arguments})


@pytest.mark.parametrize(
    ("changes", "requests"),
    [
        ({"rate": "20/m"}, 210),
        ({"name": "calls"}, 210),
        ({"mode": "shadow"}, 210),
        ({"rate": "31/m"}, 0),
        ({"rate": "30/h"}, 0),
        ({"per": "user"}, 0),
    ],
)
def test_traffic_outlives_only_the_edits_that_leave_it_true(clock, changes, requests):
    row = limit("30/m")
    one_to_twenty()
    edit(row, **changes)
    assert estimate(row.name, 10).requests == requests


def test_plans_are_told_apart_and_a_shadow_counts_nothing_twice():
    limit("30/m", of="free")
    limit("25/m", of="free", mode="shadow")
    pro = limit("200/m", of="pro")
    set_plan("org:pro", "pro")
    one_to_twenty()
    spend("org:pro", 150)
    assert [estimate("requests", 10, plan=plan).refused for plan in ("free", "pro", None)] == [55, 140, 195]
    assert estimate("requests", 100).refused is None
    edit(pro, rate="200/h")
    spend("org:pro", 1)
    assert "choose a plan" in estimate("requests", 10).reason


def test_those_whom_an_edit_would_not_touch_are_left_out(clock):
    limit("300/month")
    limit("5/m", "pace")
    set_override("org:1", "requests", "200/month")
    grant("org:2", "requests", 5)
    for subject in ("org:1", "org:2"):
        spend(subject, 10)
    assert passed(Client(), API, 9) == 5
    assert estimate("requests", 1).requests == 5


def test_days_are_counted_back_from_today_and_pruned_with_violations(clock):
    limit("30/m")
    one_to_twenty()
    writer.stop()
    clock.advance(7 * DAY)
    assert [estimate("requests", 10, days=days).requests for days in (7, 8)] == [0, 210]
    for days, rows in (("7", 1), ("6", 0)):
        call_command("ratelimit", "prune", "--days", days, stdout=StringIO())
        assert LimitTraffic.objects.count() == rows


def test_a_months_need_has_room_to_reserve_and_is_known_after_four_weeks(clock):
    row = limit("100k/month", "tokens", counts="charges")
    for _ in range(5):
        for number in range(1, 21):
            with reserve(f"org:{number}", "tokens", 4000) as reservation:
                reservation.settle(150 * number)
            charge(f"org:{number}", "tokens", 50 * number)
        clock.advance(5 * DAY)
    assert "does not cover a whole period" in suggest()
    clock.advance(3 * DAY)
    report = TrafficReport(stored_rule(row))
    # The customer who uses most has used 16,000 by their last reservation, and the next one 15,200.
    assert [report.need(percent).amount for percent in (99, 99.9)] == [20_000, None]
    assert report.suggested_amount() == 30_000


@pytest.mark.parametrize(("added_on", "suggested"), [(1, 29), (28, None)])
def test_a_month_that_was_seen_only_in_part_suggests_nothing(clock, added_on, suggested):
    clock.advance((added_on - 1) * DAY)
    row = limit("1000/month", mode="shadow")
    one_to_twenty()
    clock.advance((32 - added_on) * DAY)
    assert TrafficReport(stored_rule(row)).suggested_amount() == suggested


def test_use_from_before_a_change_of_plan_is_part_of_what_is_needed(clock):
    limit("100/month", of="free")
    pro = limit("1000/month", of="pro")
    one_to_twenty()
    for number in range(1, 21):
        set_plan(f"org:{number}", "pro")
        spend(f"org:{number}", 20)
    clock.advance(31 * DAY)
    assert TrafficReport(stored_rule(pro)).need(99).amount == 38


def test_a_days_limit_suggests_nothing_from_the_minutes_around_midnight(clock):
    clock.advance(DAY - 60)
    row = limit("100/d", algorithm="sliding_log")
    one_to_twenty()
    for seconds, suggested in ((120, None), (DAY, 29)):
        clock.advance(seconds)
        assert TrafficReport(stored_rule(row)).suggested_amount() == suggested


def test_a_reservation_in_a_view_needs_room_for_all_of_it(rf, clock):
    limit("50k/d", "tokens", algorithm="quota", counts="charges")

    @ratelimit
    def view(request):
        with reserve(request, "tokens", 4000) as reservation:
            reservation.settle(100)
        return HttpResponse()

    for number in range(150):
        send(view, REMOTE_ADDR=f"192.0.2.{number % 30}")
    clock.advance(DAY)
    assert [estimate("tokens", amount).refused for amount in (3900, 4200, 4400)] == [150, 60, 0]
    assert "Suggested: 6,600 a day" in suggest()


def test_a_window_that_refused_a_costly_request_wanted_more():
    limit("100/m", on=endpoint(cost=60), counts="cost")
    for number in range(25):
        assert passed(Client(REMOTE_ADDR=f"192.0.2.{number}"), API, 4) == 1
    assert "come up against 100 a minute" in suggest()
    assert "If costs vary" in suggest()


@pytest.mark.parametrize(
    ("per", "nearest"), [("ip", [("ip:127.0.0.1", 4)]), ("header:X-Team", []), ("global", [])]
)
def test_the_nearest_are_those_whose_counter_it_is(sam, per, nearest):
    row = limit("9/m", per=per)
    passed(Client(), API, 3)
    passed(logged_in(sam), API, 1)
    assert TrafficReport(stored_rule(row)).nearest() == nearest


def test_an_endpoint_that_matches_other_requests_starts_afresh(clock):
    row = limit("30/m")
    one_to_twenty()
    edit(row.endpoint)
    assert estimate("requests", 10).requests == 210
    edit(row.endpoint, paths="/v2/*")
    assert estimate("requests", 10).requests == 0


def test_a_lower_shadow_gives_its_estimate_and_asks_only_if_it_is_enforced(admin_client):
    page = f"limit/{limit('1000/m', mode='shadow').pk}/change/"
    one_to_twenty()
    saved = submit(admin_client, page, rate="15/m")
    assert not is_asking(saved)
    assert "Between 1 (0.5%) and 15 (7.1%) of the 210" in saved.text
    asked = submit(admin_client, page, rate="10/m", mode="enforce")
    assert is_asking(asked)
    assert "the enforced limit" not in words(asked)


@pytest.mark.parametrize(
    ("enforced", "asks"), [("1000/m", True), ("1000/h", True), (None, True), ("9/m", False)]
)
def test_enforcing_a_shadow_asks_if_it_would_refuse_more(admin_client, enforced, asks):
    if enforced:
        limit(enforced)
    shadow = limit("10/m", mode="shadow")
    one_to_twenty()
    response = admin_client.post(f"{ADMIN}/limit/{shadow.pk}/enforce/", follow=True)
    assert is_asking(response) == asks
    assert ("55 (26.2%) of the 210" in response.text) == asks


@pytest.mark.parametrize(
    ("fields", "edits", "said"),
    [
        ({}, {"name": "calls", "rate": "10/m"}, "55 (26.2%) of the 210"),
        ({"rate": "10/month", "mode": "shadow"}, {"mode": "soft"}, "would have been overage"),
        (
            {"rate": "10/m", "mode": "shadow"},
            {"mode": "enforce", "rate": "11/m"},
            "watching only, 55 (26.2%)",
        ),
        (
            {"rate": "10/m", "mode": "shadow"},
            {"mode": "enforce", "rate": "10/h"},
            "watching only, 55 (26.2%)",
        ),
        (
            {"rate": "10/m", "mode": "shadow", "algorithm": "token_bucket"},
            {"mode": "enforce"},
            "watching only, 55 (26.2%)",
        ),
    ],
)
def test_an_edit_that_changes_more_than_the_amount_asks_too(admin_client, fields, edits, said):
    row = limit(**{"rate": "60/m", **fields})
    one_to_twenty()
    asked = submit(admin_client, f"limit/{row.pk}/change/", **edits)
    assert is_asking(asked)
    assert said in words(asked)


@pytest.mark.parametrize("edits", [{"rate": "2000/month"}, {"mode": "soft"}])
def test_a_shadows_own_traffic_answers_where_its_enforced_twins_cannot(admin_client, edits):
    twin, shadow = limit("1000/month"), limit("10/month", mode="shadow")
    one_to_twenty()
    edit(twin, **edits)
    for number in range(100, 200):  # enough for an estimate, though it would be of these alone
        spend(f"org:{number}", 1)
    asked = admin_client.post(f"{ADMIN}/limit/{shadow.pk}/enforce/", follow=True)
    assert is_asking(asked)
    assert "An estimated 55 (17.7%) of the 310" in asked.text


def test_enforcing_a_smaller_burst_asks(admin_client):
    limit("10/m", algorithm="token_bucket", burst=100)
    shadow = limit("10/m", algorithm="token_bucket", mode="shadow")
    one_to_twenty()
    assert is_asking(admin_client.post(f"{ADMIN}/limit/{shadow.pk}/enforce/", follow=True))


def test_limits_that_move_together_all_start_afresh(admin_client, clock):
    free, pro = limit("30/month", of="free"), limit("90/month", of="pro")
    clock.advance(28 * DAY)
    submit(admin_client, f"limit/{pro.pk}/change/", counts="cost")
    free.refresh_from_db()
    one_to_twenty()
    clock.advance(4 * DAY)
    assert (free.counts, TrafficReport(stored_rule(free)).suggested_amount()) == ("cost", None)


def test_one_huge_reservation_sways_no_suggestion(clock):
    limit("10,000/d", algorithm="quota")
    for number in range(200):
        with reserve(f"org:{number}", "requests", 10):
            pass
    with reserve("org:a", "requests", 9995) as reservation:
        reservation.settle(1)
    with pytest.raises(LimitExceeded), reserve("org:b", "requests", 20_000):
        pass
    clock.advance(DAY)
    assert "Suggested: 15 a day" in suggest()


@pytest.mark.parametrize("how", ["let out", "caught"])
@pytest.mark.parametrize("group", ["default", "other"])
def test_a_views_refused_reservation_counts_once(how, group):
    limit("1000/d", "tokens", algorithm="quota", counts="charges")
    endpoint("other", "")

    @ratelimit(group=group)
    def view(request):
        with suppress(*[LimitExceeded] * (how != "let out")), reserve(request, "tokens", 400):
            pass
        return HttpResponse()

    for number in range(150):
        send(view, REMOTE_ADDR=f"192.0.2.{number % 30}")
    assert [estimate("tokens", amount).refused for amount in (300, 500, 1000)] == [150, 120, 90]
    assert estimate("tokens", 300).requests == 150


def test_a_limit_for_everyone_is_estimated_over_all_plans(admin_client):
    row = limit("100/m")
    for slug in ("free", "pro"):
        set_plan(f"org:{slug}", plan(slug))
        spend(f"org:{slug}", 60)
    assert "and 100 (83.3%) of the 120" in words(submit(admin_client, f"limit/{row.pk}/change/", rate="10/m"))


@pytest.mark.parametrize(
    ("rate", "advice"),
    [
        ("1000/m", "Suggested: 29 a minute. 99% of requests need at most 19"),
        ("25/m", "Suggested: keep 25 a minute"),
        ("15/m", "callers come up against 15 a minute"),
    ],
)
def test_the_command_and_the_page_give_the_same_suggestion(admin_client, rate, advice):
    row = limit(rate, of="free")
    one_to_twenty()
    sentence = suggest("requests", "--plan", "free").splitlines()[1].strip()
    assert advice in sentence
    assert "since March 1, 2027" in sentence or "no suggestion" in sentence
    assert sentence in words(admin_client.get(f"{ADMIN}/limit/{row.pk}/change/"))


def test_the_command_names_bad_input():
    for arguments, cause in [
        (["nope"], "no limit named"),
        (["--plan", "x"], "no plan"),
        (["--days", "0"], "days"),
    ]:
        with pytest.raises(CommandError, match=cause):
            suggest(*arguments)


def test_the_page_shows_the_curve_the_needs_and_the_nearest(admin_client, sam):
    row = limit("1000/m")
    one_to_twenty()
    spend(sam, 25)
    shown = admin_client.get(f"{ADMIN}/limit/{row.pk}/change/")
    bars = {bar["label"]: bar["first"] for bar in shown.context["traffic"]["chart"]["bars"]}
    assert (bars["10"], bars["20"], bars["25"]) == (70, 5, 0)
    assert shown.context["traffic"]["needs"][:3] == [
        ("50", "7", "43 (18.3%) to 109 (46.4%)"),
        ("95", "18", "1 (0.4%) to 10 (4.3%)"),
        ("99", "23", "0 to 2 (0.9%)"),
    ]
    assert "These are estimates" in shown.text
    assert [used for _, used, _ in shown.context["traffic"]["nearest"]] == [25, 20, 19, 18, 17]
    assert ">sam</a>" in shown.text


def test_lowering_an_amount_asks_first_if_it_would_have_refused_more(admin_client):
    page = f"limit/{limit('60/m', of='free').pk}/change/"
    one_to_twenty()
    saved = submit(admin_client, page, rate="20/m")
    assert not is_asking(saved)
    assert "An estimated 0 of the 210 requests" in saved.text
    asked = submit(admin_client, page, rate="10/m")
    assert "20 a minute → 10 a minute. Between 14 (6.7%) and 55 (26.2%) of the 210 requests" in words(asked)
    spend("org:21", 15)  # the figures move while the question is open
    assert "successfully" in confirm(admin_client, asked).text


def test_the_overview_shows_admitted_requests_beside_refusals(admin_client, path):
    limit("3/m")
    limit("unlimited", of="pro")
    set_plan("192.0.2.1", "pro")
    passed(Client(), path, 5)
    passed(Client(REMOTE_ADDR="192.0.2.1"), path, 4)
    writer.stop()
    for span in ("hour", "day", "month"):
        assert "Passed: 7 Refused: 2" in words(admin_client.get(f"{ADMIN}/overview/?range={span}"))


def test_bins_keep_round_amounts_exact_and_share_out_the_others():
    assert [bin_of(value) for value in (0, 100, 101, 110, 1000, 1001, 10**12 - 1)] == [
        0,
        100,
        110,
        110,
        1000,
        1100,
        10**12,
    ]
    histogram = {120: 10, 130: 8}
    assert [count_above(histogram, value, 128) for value in (110, 115, 120, 126, 128)] == [18, 13, 8, 2, 0]
