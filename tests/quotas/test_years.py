"""Yearly quotas. tests/billing/test_model.py holds their bill to a plain model."""

from datetime import UTC, datetime, timedelta

import pytest
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.test import Client

from django_ratelimit_plans import (
    charge,
    grant,
    history,
    list_plans,
    ratelimit,
    reserve,
    set_override,
    set_plan,
    set_subscription,
    statements,
    subscription,
    testing,
)
from django_ratelimit_plans.core.errors import RuleError
from django_ratelimit_plans.core.rates import parse_duration
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Checkpoint, FormerBillingDay, Limit, LoginRule, UsageLine
from django_ratelimit_plans.quotas.ledger import ledgers, writing
from tests.admin.helpers import submit
from tests.shortcuts import command, edit, last_revision, limit, ok, passed, passes, plan

from .helpers import ME, at, go_to, quota, refusal, total
from .test_stale_terms import unheard  # noqa: F401


@pytest.fixture(autouse=True)
def clock(db):
    with testing.clock(at("2027-03-10 14:00")) as frozen:
        yield frozen


@pytest.fixture
def contract(clock):
    """A soft quota of 12,000 a year, from the moment at which the clock starts."""
    row = limit("12,000/year", "tokens", of="pro", counts="charges", mode="soft")
    set_subscription(ME, "pro", anchor=clock.now())
    return row


def period():
    item = quota()
    return [f"{each:%Y-%m-%d %H:%M}" for each in (item.period_start, item.period_end)]


def use_on(clock, uses):
    for moment, amount in uses.items():
        go_to(clock, moment)
        charge(ME, "tokens", amount)
        writer.stop()


def use_daily(clock, days, amount=10):
    for _ in range(days):
        clock.advance(86_400)
        charge(ME, "tokens", amount)
        writer.stop()


@pytest.mark.parametrize(
    ("terms", "now", "expected"),
    [
        ({}, "2027-12-31 23:59", ["2027-01-01 00:00", "2028-01-01 00:00"]),
        ({"quota_day": 15}, "2028-01-14 12:00", ["2027-01-15 00:00", "2028-01-15 00:00"]),
        ({"anchor": at("2026-10-31 09:30")}, "2027-03-11 00:00", ["2026-10-31 09:30", "2027-10-31 09:30"]),
        ({"anchor": at("2024-02-29 09:30")}, "2028-02-28 12:00", ["2027-02-28 09:30", "2028-02-29 09:30"]),
        ({"anchor": at("2024-02-29 09:30")}, "2028-02-29 09:30", ["2028-02-29 09:30", "2029-02-28 09:30"]),
    ],
)
def test_a_year_begins_on_the_anniversary_or_else_in_january(clock, terms, now, expected):
    limit("12,000/year", "tokens", of="pro")
    (set_subscription if "anchor" in terms else set_plan)(ME, "pro", **terms)
    go_to(clock, now)
    assert period() == expected


def test_it_holds_all_year_whatever_is_pruned_or_lost(store, contract, clock):
    edit(contract, mode="enforce")
    use_on(clock, {"2027-03-10 15:00": 11_999})
    go_to(clock, "2028-03-10 13:59")
    assert refusal(2).retry_after == 60
    command("prune")
    store.clear()
    assert [refusal(1) is None for _ in range(2)] == [True, False]
    clock.advance(60)
    assert refusal(12_000) is None


def test_each_month_has_a_statement_with_its_own_overage(store, contract, clock):
    uses = {"2027-03-20": 7000, "2027-09-20": 5500, "2027-10-20": 300}
    use_on(clock, uses | {"2028-03-10 13:00": 20, "2028-03-10 15:00": 1})
    go_to(clock, "2028-04-11")
    assert [(f"{each.start:%Y-%m}", each.included, each.overage) for each in statements(ME)] == [
        ("2027-03", 7000, 0),
        ("2027-09", 5000, 500),
        ("2027-10", 0, 300),
        ("2028-02", 0, 20),
        ("2028-03", 1, 0),
    ]


def test_warnings_come_once_a_year(store, contract, clock, thresholds):
    for _ in range(26):
        charge(ME, "tokens", 1200)
        writer.stop()
        writer.discard()  # a new worker has only the rows to go by
        command("prune")
        clock.advance(timedelta(days=20))
    assert thresholds == [(80, 9600), (100, 12_000)]
    charge(ME, "tokens", 1200)
    writer.stop()
    assert thresholds[2:] == [(80, 9600)]


@pytest.mark.parametrize(
    ("anchor", "expected", "used"),
    [
        ("2027-06-10 14:00", ["2027-06-10 14:00", "2028-06-10 14:00"], 500),
        ("2027-11-10 14:00", ["2027-03-10 14:00", "2027-11-10 14:00"], 12_500),
    ],
)
def test_an_anchor_moves_to_the_same_day_of_another_month(store, contract, clock, anchor, expected, used):
    use_on(clock, {"2027-04-01": 12_000, "2027-07-01": 300, "2027-09-20": 200})
    month = subscription(ME)
    set_subscription(ME, "pro", anchor=at(anchor))
    assert (period(), quota().used) == (expected, used)
    assert subscription(ME) == month
    go_to(clock, "2027-10-11")
    assert [(each.used, each.overage) for each in statements(ME)] == [(12_000, 0), (300, 300), (200, 200)]


def test_a_new_anchor_divides_the_months_that_a_summary_has_added_up(store, contract, clock):
    use_on(clock, {"2027-04-01": 7000, "2027-07-01": 300, "2027-09-20": 200})
    set_subscription(ME, "pro", anchor=at("2027-06-01"))
    use_on(clock, {"2027-09-21": 11_501})
    assert (quota().used, total("overage")) == (12_001, 1)


def test_a_new_billing_day_gives_no_new_year(contract, clock):
    set_subscription(ME, "pro")
    use_on(clock, {"2027-04-01": 700})
    go_to(clock, "2027-08-20")
    set_plan(ME, "pro", quota_day=15)
    assert (period(), quota().used) == (["2027-03-10 14:00", "2028-01-15 00:00"], 700)


def test_a_year_that_was_cut_short_keeps_its_start_until_it_ends(contract, clock):
    go_to(clock, "2027-04-09")
    set_subscription(ME, "pro", anchor=at("2027-03-09"))
    go_to(clock, "2028-03-08")
    command("prune")
    assert period() == ["2027-03-10 14:00", "2028-03-09 00:00"]
    go_to(clock, "2028-06-01")
    command("prune")
    assert not FormerBillingDay.objects.exists()


def test_pruning_keeps_old_use_that_counts_in_a_later_year(contract, clock):
    use_on(clock, {"2027-07-01": 12_000})
    set_subscription(ME, "pro", anchor=at("2027-06-01"))
    use_on(clock, {"2028-05-01": 40})
    go_to(clock, "2029-05-01")
    command("prune")
    assert total("overage") == 40
    go_to(clock, "2029-08-01")
    command("prune")
    assert not UsageLine.objects.exists()


def test_a_late_settlement_reaches_a_month_that_has_been_summed_up(store, contract, clock):
    with reserve(ME, "tokens", 1) as job:
        use_on(clock, {"2027-04-20": 11_000, "2027-05-20": 500})
        job.settle(600)
    writer.stop()
    grant(ME, "tokens", 1)  # from here on, usage() goes by the lines
    assert (quota().used, quota().overage) == (12_100, 100)
    assert [row.overage for row in history(ME, start=clock.now().date())] == [100]


def test_the_first_hours_of_a_cut_year_are_not_adjusted_away(clock):
    """They are in a statement that begins after them, at a time from which the bill can start."""
    limit("10/year", "tokens", of="pro", counts="charges", mode="soft")
    set_plan(ME, "pro")
    use_on(clock, {"2027-03-10 15:00": 30})
    clock.advance(3600)
    set_subscription(ME, "pro", anchor=clock.now())
    anchor = round(clock.now().timestamp() * 1000)
    for month in (4, 5, 6, 7):
        use_on(clock, {f"2027-{month:02}-20": 1})
        Checkpoint.objects.all().delete()
        Checkpoint.objects.create(account=UsageLine.objects.first().account, end=anchor)
        found = list(statements(ME))
    assert sum(each.overage + each.adjustment for each in found) == 20


def test_a_correction_reaches_months_that_have_been_summed_up(store, contract, clock):
    use_on(clock, {"2027-03-20": 1000})
    clock.advance(3600)
    edit(contract, rate="1,200/year")
    wrong = last_revision()
    use_on(clock, {"2027-04-20": 1000, "2027-08-20": 1000})
    assert [each.overage for each in statements(ME)] == [0, 800]
    command("undo", wrong, "--correct-usage")
    use_on(clock, {"2027-10-20": 9001})
    assert (quota().used, quota().overage) == (12_001, 1)
    assert sum(each.overage + each.adjustment for each in statements(ME)) == 0


@pytest.mark.parametrize("in_code", [False, True])
def test_a_worker_that_missed_a_new_anchor_bills_the_new_year(redis, configure, clock, unheard, in_code):  # noqa: F811
    configure(SUBJECT="tests.project.hooks.named_in_header")
    set_subscription(ME, plan("pro"), anchor=at("2027-01-10 14:00"))
    view = ratelimit("10/year")(ok) if in_code else limit("10/year", mode="soft") and ratelimit(ok)
    assert passes(view, 4, HTTP_X_SUBJECT=ME) == 4
    with unheard():
        set_subscription(ME, "pro", anchor=clock.now())
    assert passes(view, 3, HTTP_X_SUBJECT=ME) == 3
    writer.stop()
    years = UsageLine.objects.order_by("at").values_list("used", "period_end")
    assert [(used, f"{datetime.fromtimestamp(end / 1000, UTC):%Y-%m}") for used, end in years] == [
        (4, "2028-01"),
        (3, "2028-03"),
    ]


def test_a_yearly_override_of_a_monthly_quota(store, clock):
    limit("1000/month", "tokens", counts="charges", mode="soft")
    set_override(ME, "tokens", "12,000/year")
    use_on(clock, {"2027-03-20": 9000, "2027-05-20": 3050})
    assert (period(), total("overage")) == (["2027-01-01 00:00", "2028-01-01 00:00"], 50)


@pytest.mark.parametrize(("rate", "expected"), [("11,999/year", 1000), ("12,000/year", 12_000)])
def test_an_override_that_only_raises_counts_twelve_months_to_a_year(rate, expected):
    limit("1000/month", "tokens")
    set_override(ME, "tokens", rate, only_raises=True)
    assert quota().limit == expected


def test_a_yearly_plan_leaves_the_meter_of_an_unlimited_one(clock):
    limit("1000/month", "tokens", of="free", counts="charges")
    limit("unlimited", "tokens", of="team", counts="charges")
    set_plan(ME, "team")
    charge(ME, "tokens", 5)
    limit("12,000/year", "tokens", of="pro", counts="charges")
    assert (period(), quota().used) == (["2027-03-01 00:00", "2027-04-01 00:00"], 5)


def test_a_reset_between_tests_reaches_a_summed_up_counter(contract, clock):
    use_on(clock, {"2027-03-20": 7000})
    edit(contract, rate="10/month")
    use_on(clock, {"2027-05-20": 1})
    testing.reset()
    edit(contract, rate="12,000/year")
    assert quota().used == 0


def test_the_admin_the_file_the_price_list_and_the_headers(admin_client, tmp_path, clock):
    row = limit("7/m", of="anonymous")
    page = f"limit/{row.pk}/change/"
    assert (
        "A yearly or monthly rate is a quota"
        in submit(admin_client, page, rate="2/year", algorithm="token_bucket").text
    )
    edit(plan("anonymous"), listed=True)
    (path := tmp_path / "rules.toml").write_text(command("export").replace("7/m", "2 a year"))
    command("apply", path)
    assert "2 a year" in admin_client.get("/admin/django_ratelimit_plans/limit/").text
    assert admin_client.get(f"/admin/django_ratelimit_plans/{page}").status_code == 200
    assert [(each.rate, each.description) for each in list_plans()[0].limits] == [("2/year", "2 a year")]
    assert Client().get("/api/plain/")["RateLimit-Policy"] == f"2;w={365 * 86_400}"
    assert passed(Client(), "/api/plain/", 3) == 1


def test_only_a_quota_counts_years():
    with pytest.raises(ImproperlyConfigured, match="yearly or monthly rate is a quota"):
        ratelimit("5/year", algorithm="sliding_window")
    with pytest.raises(ValidationError, match="per day, week, month or year"):
        limit("5/366d", algorithm="quota")
    with pytest.raises(ValidationError):
        LoginRule.objects.create(per="ip", rate="5/year")
    with pytest.raises(RuleError, match="not a duration"):
        parse_duration("1y")
    assert not Limit.objects.exists()


def test_the_twelfth_month_reads_no_more_than_the_fifth(contract, clock, monkeypatch):
    """With credits, so that the account's total alone cannot answer. Closing reads three months back."""
    grant(ME, "tokens", 100)
    read, load_lines = [], ledgers.load_lines

    def counting(some, **options):
        load_lines(some, **options)
        read.append(sum(len(each.lines) for each in some))

    for module in (ledgers, writing):
        monkeypatch.setattr(module, "load_lines", counting)
    jobs = {
        "a write": lambda: (charge(ME, "tokens", 1), writer.stop()),
        "a write under new terms": lambda: (grant(ME, "tokens", 1), charge(ME, "tokens", 1), writer.stop()),
        "usage()": quota,
        "closing": lambda: list(statements(ME)),
    }

    def work():
        for name, job in jobs.items():
            read.clear()
            job()
            yield name, max(read)

    months = []
    for days in (31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 31):
        use_daily(clock, days)
        months.append(dict(work()))
    # Each month's grant leaves a line or two in the summary.
    assert {name: months[-1][name] - months[4][name] < 20 for name in jobs} == dict.fromkeys(jobs, True)
    assert months[-1]["a write"] == 1
    assert months[-1]["usage()"] < 80  # for its overage, from the summary before the billing period
