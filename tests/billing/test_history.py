"""History is current, and its cost is bounded."""

from datetime import UTC, datetime
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import transaction
from django.test import Client

from django_ratelimit_plans import charge, grant, history, reserve, testing, usage
from django_ratelimit_plans.billing import accounts
from django_ratelimit_plans.billing.entries import MAX_LINES
from django_ratelimit_plans.billing.history import Query, by_period
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import AccessRule, UsageAccount, UsageLine
from tests.rules import edit, limit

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
def test_a_rollback_around_it_loses_nothing(store, tokens):
    for amount in (1, 20):
        charge(ME, "tokens", amount)
    writer.discard()
    with transaction.atomic():
        assert total() == 21
        transaction.set_rollback(True)
    assert total() == 21


def test_no_period_is_complete_while_the_journals_cannot_be_read(own_redis, tokens, clock):
    charge(ME, "tokens", 1)
    clock.advance(30 * DAY)
    assert [row.complete for row in by_period(Query())] == [True]
    own_redis.kill()
    assert [row.complete for row in by_period(Query())] == [False]


def test_the_bill_starts_from_the_last_closed_period(store, tokens, clock, monkeypatch):
    grant(ME, "tokens", 1000)
    for _ in range(40):
        charge(ME, "tokens", 50)
        clock.advance(10 * DAY)
    charge(ME, "tokens", 1)
    expected, billed = 1000 - total("credits"), []

    def balance(lines, *rest, real=accounts.balance):
        billed.extend(lines)
        return real(lines, *rest)

    monkeypatch.setattr(accounts, "balance", balance)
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


def test_terms_that_alternate_do_not_make_a_line_for_each_request(redis, tokens, configure, clock):
    configure(SUBJECT="tests.project.hooks.named_in_header")
    AccessRule.objects.create(action="allow", network="192.0.2.0/24")
    for number in range(150):
        clock.advance(0.2)
        Client(headers={"X-Subject": ME}).get("/api/plain/", REMOTE_ADDR=f"192.0.{2 + number % 2}.1")
    assert total() == 150
    assert UsageLine.objects.count() == MAX_LINES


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
