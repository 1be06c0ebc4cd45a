"""History is current, and its cost is bounded."""

from datetime import UTC, datetime
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection
from django.http import HttpResponse
from django.test import Client
from django.test.utils import CaptureQueriesContext

from django_ratelimit_plans import charge, grant, history, ratelimit, reserve, reset, testing, usage
from django_ratelimit_plans.billing.export import by_period
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import AccessRule, UsageAccount, UsageLine
from django_ratelimit_plans.quotas import metering
from django_ratelimit_plans.quotas.history import HistoryQuery
from django_ratelimit_plans.quotas.ledger import ledgers, reading
from django_ratelimit_plans.quotas.ledger.pending import MAX_LINES
from django_ratelimit_plans.quotas.ledger.reading import recover_journals
from tests.shortcuts import edit, limit, send

pytestmark = pytest.mark.usefixtures("db", "clock")
ME, DAY = "org:1", 86_400
shared_stores = pytest.mark.parametrize("store", ["redis", "database"], indirect=True)


@pytest.fixture
def clock():
    with testing.clock(datetime(2027, 3, 15, 12, tzinfo=UTC)) as frozen:
        yield frozen


@pytest.fixture
def tokens(db, clock):
    return limit("100/month", "tokens", mode="soft")


def total(column="used"):
    return sum(getattr(row, column) for row in history(ME))


def test_it_has_what_this_worker_has_yet_to_write_and_counts_it_once(store, tokens):
    charge(ME, "tokens", 99)
    for expected in (104, 109):
        charge(ME, "tokens", 5)
        assert (total(), usage(ME)[0].used) == (expected, expected)
    writer.stop()
    assert (total(), total("overage"), usage(ME)[0].used) == (109, 9, 109)


@shared_stores
def test_it_has_what_a_killed_worker_has_left_with_no_prune(store, tokens):
    for amount in (1, 20):
        charge(ME, "tokens", amount)
    writer.discard()
    assert [total(), total()] == [21, 21]


@shared_stores
def test_it_writes_nothing_so_it_holds_up_no_worker_from_inside_a_transaction(store, tokens):
    for amount in (1, 20):
        charge(ME, "tokens", amount)
    writer.discard()
    with CaptureQueriesContext(connection) as queries:
        assert total() == 21
    assert [
        each["sql"]
        for each in queries
        if not each["sql"].lstrip("(").startswith("SELECT") or "UPDATE" in each["sql"]
    ] == []


def test_no_period_is_complete_while_the_journals_cannot_be_read(own_redis, tokens, clock):
    charge(ME, "tokens", 1)
    clock.advance(30 * DAY)
    assert [row.complete for row in by_period(HistoryQuery())] == [True]
    own_redis.kill()
    assert [row.complete for row in by_period(HistoryQuery())] == [False]


def test_the_bill_starts_from_the_last_closed_period(store, tokens, clock, monkeypatch):
    grant(ME, "tokens", 1000)
    for _ in range(40):
        charge(ME, "tokens", 50)
        clock.advance(10 * DAY)
    charge(ME, "tokens", 1)
    expected, billed = 1000 - total("credits"), []

    def balance(lines, *rest, real=ledgers.balance):
        billed.extend(lines)
        return real(lines, *rest)

    monkeypatch.setattr(ledgers, "balance", balance)
    assert 0 < usage(ME)[0].credits == expected < 1000
    assert len(set(billed)) <= 7  # two months at the most, of 41 lines


def test_use_that_comes_late_opens_its_period_again(store, tokens, clock):
    grant(ME, "tokens", 1000)
    with reserve(ME, "tokens", 5) as reservation:
        for _ in range(3):
            clock.advance(31 * DAY)
            charge(ME, "tokens", 110)
        reservation.settle(300)
    writer.stop()
    assert usage(ME)[0].credits == 1000 - 200 - 3 * 10


@pytest.mark.parametrize("first", [0, 1])
def test_terms_that_alternate_make_few_lines_and_no_overage_of_included_use(
    redis, tokens, configure, clock, first
):
    def call(is_lifted):
        clock.advance(0.1)
        Client(headers={"X-Subject": ME}).get("/api/plain/", REMOTE_ADDR=f"192.0.{3 - is_lifted}.1")

    configure(SUBJECT="tests.project.hooks.named_in_header")
    AccessRule.objects.create(action="allow", network="192.0.2.0/24")
    for is_lifted in [first, 1 - first] * 35 + [0] * 30 + [1] * 80:
        call(is_lifted)
    writer.stop()
    assert (total(), total("overage")) == (180, 0)
    assert UsageLine.objects.count() <= MAX_LINES + 1


def test_new_and_old_customers_each_come_once_and_in_order(store, tokens, monkeypatch):
    monkeypatch.setattr("django_ratelimit_plans.quotas.history.SUBJECTS_AT_ONCE", 2)
    for number in (2, 4, 6):
        charge(f"org:{number}", "tokens", 10)
    writer.stop()
    for number in (1, 4, 5, 7, 8, 9):
        charge(f"org:{number}", "tokens", 1)
    assert [(row.subject[-1], row.used) for row in history()] == [
        *zip("12456789", (1, 10, 11, 1, 10, 1, 1, 1), strict=True)
    ]


@shared_stores
def test_a_write_in_the_middle_of_a_read_is_counted_once(store, tokens, monkeypatch):
    for amount in (1, 20):
        charge(ME, "tokens", amount)

    def read_lines(*arguments):
        monkeypatch.undo()
        writer.stop()
        reading.read_lines(*arguments)

    monkeypatch.setattr(reading, "read_lines", read_lines)
    assert total() == 21


def test_a_refund_that_is_recovered_before_its_charge_is_not_lost(redis, clock):
    limit("100/month", "tokens", counts="charges", refund_on="5xx")
    charge("org:2", "tokens", 1)

    @ratelimit
    def view(request):
        charge(request, "tokens", 50)
        redis.client.flushall()
        return HttpResponse(status=500)

    send(view, path="/api/plain/")
    clock.advance(11)
    recover_journals()
    assert [line.used for line in UsageLine.objects.filter(account__subject="ip:127.0.0.1")] == [-50]
    writer.stop()
    assert list(history("127.0.0.1")) == []


@pytest.mark.parametrize("fault", ["an old snapshot", "no store"])
def test_use_in_a_fault_after_a_reset_takes_from_the_new_amount(own_redis, tokens, clock, fault, monkeypatch):
    charge(ME, "tokens", 100)
    own_redis.client.save()
    clock.advance(60)
    reset(ME)
    clock.advance(120)
    own_redis.kill()
    if fault == "an old snapshot":
        own_redis.start()
    else:
        monkeypatch.setattr(metering, "read_recorded_usage", lambda checks: 1 / 0)
    charge(ME, "tokens", 50)
    writer.stop()
    assert (total(), total("overage")) == (150, 0)


def test_a_new_limit_on_a_deleted_ones_counter_reads_the_same_everywhere(store, tokens):
    charge(ME, "tokens", 90)
    edit(tokens, name="words")
    tokens.delete()
    limit("100/month", "tokens", mode="soft")
    charge(ME, "tokens", 50)
    assert usage(ME)[0].overage == total("overage") == 0


def test_a_grant_in_the_hour_that_comes_twice_pays_no_earlier_overage(settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "America/New_York"
    with testing.clock(datetime(2027, 11, 7, 5, 45, tzinfo=UTC)) as clock:
        limit("100/month", "tokens", mode="soft")
        charge(ME, "tokens", 150)
        clock.advance(45 * 60)
        grant(ME, "tokens", 50)
        assert (total("overage"), total("credits")) == (50, 0)


def test_a_new_name_takes_over_the_history_of_a_deleted_limit(store, tokens):
    charge(ME, "tokens", 5)
    writer.stop()
    tokens.delete()
    other = limit("100/month", "words")
    charge(ME, "words", 7)
    writer.stop()
    edit(other, name="tokens")
    assert [(row.name, row.used) for row in history(ME)] == [("tokens", 12)]


def test_prune_leaves_no_account_that_has_nothing_to_remember(store, tokens, clock):
    grant(ME, "tokens", 50)
    for subject in (ME, "org:2"):
        charge(subject, "tokens", 120)
    writer.stop()
    clock.advance(430 * DAY)
    call_command("ratelimit", "prune", stdout=StringIO())
    assert (list(history()), usage(ME)[0].credits) == ([], 30)
    assert [account.subject for account in UsageAccount.objects.all()] == [ME]


def test_testing_reset_clears_quotas_and_keeps_history(store, tokens):
    charge(ME, "tokens", 60)
    testing.reset()
    assert (usage(ME)[0].used, total()) == (0, 60)
