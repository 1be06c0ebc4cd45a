import csv
from datetime import timedelta
from io import StringIO

import pytest
from asgiref.sync import async_to_sync
from django.core.management import call_command
from django.db import connection
from django.http import HttpResponse
from django.test.utils import CaptureQueriesContext

from django_ratelimit_plans import (
    astatements,
    charge,
    forget,
    grant,
    history,
    ratelimit,
    reserve,
    set_plan,
    set_subscription,
    statements,
    testing,
)
from django_ratelimit_plans.db.writer import writer
from tests.servers import in_parallel
from tests.shortcuts import edit, limit, send

from ..quotas.helpers import ME, at, go_to, quota, total

LONG = 200 * 86_400


@pytest.fixture(autouse=True)
def clock(db):
    with testing.clock(at("2027-03-15 12:00")) as frozen:
        yield frozen


@pytest.fixture
def tokens(clock):
    return limit("1000/month", "tokens", mode="soft", counts="charges", refund_on="5xx")


def billed(who=ME):
    """The month, the overage and the adjustment of each."""
    return [(each.start.month, each.overage, each.adjustment) for each in statements(who)]


def export(first_day="2027-01-01"):
    options = f"export-usage --from {first_day} --to 2027-12-31 --by period"
    call_command("ratelimit", *options.split(), stdout=(out := StringIO()))
    return list(csv.reader(StringIO(out.getvalue())))[1:]


def test_a_period_has_a_statement_once_it_has_ended(store, tokens, clock):
    limit("1/m", of="pro")
    set_plan(ME, "pro")
    grant(ME, "tokens", 200)
    go_to(clock, "2027-03-31 23:59:59")
    charge(ME, "tokens", 1600)
    charge(ME, "tokens", 100)  # it is still in its batch as the period ends
    assert billed() == []
    clock.advance(1)
    (march,) = statements()
    assert (march.subject, march.name, march.plan) == (ME, "tokens", "pro")
    assert (march.start, march.end) == (at("2027-03-01"), at("2027-04-01"))
    assert (march.used, march.included, march.credits, march.overage) == (1700, 1000, 200, 500)
    go_to(clock, "2027-06-01")
    writer.stop()
    assert (list(statements()), total("used")) == ([march], 1700)


def test_late_overage_is_the_next_statements_adjustment_even_with_no_use(store, tokens, clock):
    charge(ME, "tokens", 1500)
    with reserve(ME, "tokens", 900, lease=LONG) as job:
        go_to(clock, "2027-04-02")
        (march,) = statements(ME)
        job.settle(200)
    assert list(statements(ME)) == [march]
    go_to(clock, "2027-07-01")
    writer.stop()
    before_closing, april_alone = export(), export("2027-04-01")
    assert billed() == [(3, 500, 0), (4, 0, 200)]
    assert april_alone == before_closing[1:]
    assert (
        before_closing
        == export()
        == [
            [ME, "tokens", "2027-03-01", "2027-03-31", "1500", "500", "0", "True", ""],
            [ME, "tokens", "2027-04-01", "2027-04-30", "0", "200", "0", "True", ""],
        ]
    )


def test_a_late_refund_is_a_negative_adjustment(store, tokens, clock):
    @ratelimit
    def view(request):
        charge(request, "tokens", 1300)
        go_to(clock, "2027-04-01")
        assert billed("127.0.0.1") == [(3, 300, 0)]
        return HttpResponse(status=500)

    send(view, path="/api/plain/")
    charge("127.0.0.1", "tokens", 1010)
    go_to(clock, "2027-05-01")
    assert billed("127.0.0.1") == [(3, 300, 0), (4, 10, -300)]


def test_late_use_of_a_period_that_had_none_gets_that_periods_own_statement(store, tokens, clock):
    with reserve(ME, "tokens", 900, lease=LONG) as job:
        go_to(clock, "2027-04-02")
        charge(ME, "tokens", 1)
        go_to(clock, "2027-05-02")
        assert billed() == [(4, 0, 0)]
        job.settle(1200)
    assert billed() == [(3, 200, 0), (4, 0, 0)]


def test_what_is_due_is_under_the_plan_of_its_use(store, clock):
    limit("100/month", "tokens", of="free")
    limit("10/month", "tokens", of="pro", mode="soft")
    set_plan(ME, "pro")
    charge(ME, "tokens", 30)
    with reserve(ME, "tokens", 5, lease=LONG):
        set_plan(ME, None)
        for month in ("04", "05"):
            charge(ME, "tokens", 1)
            go_to(clock, f"2027-{month}-01")
            statements()
    go_to(clock, "2027-06-01")
    assert [(each.plan, each.due_by_plan) for each in statements()] == [
        ("pro", {"pro": 20}),
        ("free", {}),
        ("pro", {"pro": 5}),
    ]


def test_periods_do_not_change_with_who_is_a_member(store, tokens, clock, sam, configure):
    configure(SUBJECT="tests.project.hooks.organisation")
    set_subscription(sam, None, anchor=clock.now())
    set_subscription(ME, None, anchor=at("2027-03-10"))
    charge(sam, "tokens", 80)
    limit("50/month", "share", per="user")
    edit(sam, last_name="1")
    charge(sam, "share", 7)
    writer.stop()
    forget(ME)
    go_to(clock, "2027-04-16")
    found = [(each.name, each.end) for each in statements(sam)]
    assert found == [("share", at("2027-04-10")), ("tokens", at("2027-04-15 12:00"))]


def test_a_period_stays_whole_when_its_user_joins_an_organisation_before_it_is_closed(
    store, clock, sam, configure
):
    configure(SUBJECT="tests.project.hooks.organisation")
    limit("100/month", "share", per="user", mode="soft")
    set_subscription(sam, None, anchor=clock.now())
    for day, organisation in (("03-20", ""), ("04-03", ""), ("04-20", "1")):
        go_to(clock, f"2027-{day}")
        edit(sam, last_name=organisation)
        set_subscription(ME, None, anchor=clock.now())
        charge(sam, "share", 80)
    go_to(clock, "2027-06-01")
    found = [(each.end, each.used) for each in statements(sam)]
    assert found == [(at("2027-04-15 12:00"), 160), (at("2027-05-20"), 80)]


def test_a_first_anchor_does_not_reach_into_a_period_with_an_open_reservation(store, tokens, clock):
    go_to(clock, "2027-03-31 23:30")
    with reserve(ME, "tokens", 50):
        go_to(clock, "2027-04-01 00:10")
        set_subscription(ME, None, anchor=at("2027-04-15"))
    assert (quota().period_start, quota().used) == (at("2027-04-01"), 0)


def test_a_daily_quota_has_one_for_each_billing_period_and_no_day_is_split(store, clock):
    limit("10/day", "tokens", algorithm="quota", mode="soft")
    set_subscription(ME, None, anchor=clock.now())
    for moment in ("03-16 09:00", "04-14 23:00", "04-15 11:00", "04-15 13:00"):
        go_to(clock, f"2027-{moment}")
        statements()
        charge(ME, "tokens", 11)
    go_to(clock, "2027-06-01")
    assert billed() == [(3, 2, 0), (4, 12, 0)]


def test_a_month_that_is_cut_to_one_day_is_no_daily_quota(store, tokens, clock):
    set_plan(ME, None, quota_day=15)
    set_plan(ME, None, quota_day=16)
    charge(ME, "tokens", 1001)
    clock.advance(60)
    set_subscription(ME, None, anchor=clock.now())
    assert [(each.start, each.end, each.overage) for each in statements()] == [
        (at("2027-03-15"), clock.now(), 1)
    ]


def test_many_at_once_make_one_statement_and_one_mark(store, tokens, clock):
    for number in range(5):
        charge(f"org:{number}", "tokens", 1100)
    go_to(clock, "2027-04-01")
    found = in_parallel(lambda _: list(statements(invoiced=False)), 6)
    assert found == [found[0]] * 6
    assert [each.overage for each in found[0]] == [100] * 5
    assert in_parallel(lambda number: found[number][0].mark_invoiced("in_1"), 6).count(True) == 1
    with pytest.raises(ValueError, match="invoiced as 'in_1' already"):
        found[0][0].mark_invoiced("in_2")
    assert [each.invoice for each in statements(invoiced=True)] == ["in_1"]
    assert list(statements(invoiced=False)) == found[0][1:]


def test_each_comes_once_and_in_order_while_they_are_being_marked(tokens, clock, monkeypatch):
    monkeypatch.setattr("django_ratelimit_plans.billing.statements.ROWS_AT_ONCE", 2)
    monkeypatch.setattr("django_ratelimit_plans.billing.statements.SUBJECTS_AT_ONCE", 2)
    for month in ("04", "05"):
        for number in range(5):
            charge(f"org:{number}", "tokens", 1)
        go_to(clock, f"2027-{month}-01")

    async def mark_all():
        return [
            each.start.month async for each in astatements(invoiced=False) if await each.amark_invoiced(1)
        ]

    assert async_to_sync(mark_all)() == [3] * 5 + [4] * 5


def test_customers_with_nothing_new_to_state_are_not_read_again(store, tokens, clock):
    for who in (ME, "org:2"):
        charge(who, "tokens", 5)
    go_to(clock, "2027-04-02")
    charge(ME, "tokens", 5)
    assert len(list(statements())) == 2
    charge(ME, "tokens", 5)
    writer.stop()
    with CaptureQueriesContext(connection) as queries:
        statements()
    assert not [each["sql"] for each in queries if "usageline" in each["sql"] or "INSERT" in each["sql"]]


def test_nothing_is_closed_while_the_store_may_have_more(own_redis, tokens, clock):
    charge(ME, "tokens", 1100)
    go_to(clock, "2027-04-01")
    own_redis.kill()
    assert billed() == []
    own_redis.start()
    clock.advance(60)
    assert billed() == [(3, 100, 0)]


def test_a_killed_workers_use_is_in_the_statement(redis, tokens, clock):
    go_to(clock, "2027-03-31 23:59:59")
    charge("org:2", "tokens", 1)
    charge(ME, "tokens", 1)
    writer.discard()
    clock.advance(1)
    assert [each.used for each in statements(ME)] == [1]


def test_statements_follow_a_new_name_and_outlast_their_lines(store, tokens, clock):
    charge(ME, "tokens", 1100)
    go_to(clock, "2027-04-01")
    statements()
    edit(tokens, name="words")
    for _ in range(15):
        charge(ME, "words", 1)
        clock.advance(timedelta(days=31))
        call_command("ratelimit", "prune", stdout=StringIO())
    assert total("overage") == 0
    assert {each.name for each in statements()} == {"words"}
    assert sum(each.overage + each.adjustment for each in statements()) == 100


def test_a_limit_that_takes_a_deleted_ones_name_bills_neither_again(store, tokens, clock):
    other = limit("10/month", "words", mode="soft")
    charge(ME, "tokens", 1100)
    charge(ME, "words", 30)
    go_to(clock, "2027-04-01")
    statements()
    tokens.delete()
    edit(other, name="tokens")
    go_to(clock, "2027-06-01")
    assert billed() == [(3, 100, 0), (3, 20, 0)]


def test_an_address_gets_a_statement_only_if_something_is_due(clock):
    limit("5/month", "calls", mode="soft")
    for address, amount in (("ip:192.0.2.1", 5), ("ip:192.0.2.2", 6), (ME, 5)):
        charge(address, "calls", amount)
    clock.advance(40 * 86_400)
    assert {each.subject: each.overage for each in statements()} == {"ip:192.0.2.2": 1, ME: 0}


def test_a_quota_with_a_joined_key_is_in_the_customers_history_and_statement(clock, sam, rf):
    limit("1000/month", "by-model", per="subject+post:model", counts="charges")
    for model, amount in (("large", 600), ("small", 300)):
        request = rf.post("/api/plain/", {"model": model})
        request.user = sam
        charge(request, "by-model", amount)
    assert [(row.name, row.used) for row in history(sam)] == [("by-model", 900)]
    clock.advance(40 * 86_400)
    assert [(each.name, each.used, each.included) for each in statements(sam)] == [("by-model", 900, 900)]
