"""Quotas and their history, through outages and the death of a worker."""

from contextlib import contextmanager

import pytest
from django.core.management import CommandError, call_command
from django.http import HttpResponse

from django_ratelimit_plans import Limiter, charge, grant, ratelimit, reset, signals, stores, usage
from django_ratelimit_plans import history as daily_history
from django_ratelimit_plans.core.errors import StoreError
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import QuotaNotice, UsageLine
from django_ratelimit_plans.quotas import metering, thresholds
from django_ratelimit_plans.quotas.batches import Batches, batches
from django_ratelimit_plans.quotas.ledger import reading, writing
from django_ratelimit_plans.quotas.ledger.reading import read_journals, recover_journals
from tests.shortcuts import limit, logged_in, passed, send

pytestmark = pytest.mark.usefixtures("db", "clock")
ME = "127.0.0.1"


@pytest.fixture
def calls(client):
    limit("100/month")
    return lambda count: passed(client, "/api/plain/", count)


def history():
    writer.stop()
    return sum(row.used for row in UsageLine.objects.all())


def come_back(redis, clock):
    redis.start()
    clock.advance(5)
    assert not stores.failure()
    writer.stop()


def test_a_second_outage_knows_what_was_used_since_the_first(own_redis, calls, clock):
    own_redis.kill()
    assert calls(1) == 1
    come_back(own_redis, clock)
    assert calls(120) == 99
    own_redis.kill()
    assert (calls(120), history()) == (0, 100)


def test_a_second_outage_knows_of_a_reset_since_the_first(own_redis, calls, clock):
    own_redis.kill()
    assert calls(120) == 100
    come_back(own_redis, clock)
    reset(ME)
    clock.advance(2)
    assert calls(3) == 3
    own_redis.kill()
    assert (calls(120), history()) == (97, 200)


def test_the_ledger_wins_over_an_old_snapshot_and_a_later_reset_stands(own_redis, calls, clock):
    calls(10)
    own_redis.client.save()
    assert (calls(120), history()) == (90, 100)
    own_redis.kill()
    clock.advance(3600)
    come_back(own_redis, clock)
    assert calls(50) == 1  # the write that follows this call finds the counter behind
    reset(ME)
    clock.advance(10)
    assert (calls(5), history(), usage(ME)[0].used) == (5, 106, 5)


def test_a_snapshot_from_before_a_reset_does_not_undo_it(own_redis, calls, clock):
    calls(100)
    history()
    own_redis.client.save()
    clock.advance(10)
    reset(ME)
    own_redis.kill()
    come_back(own_redis, clock)
    calls(1)
    writer.stop()
    assert calls(5) == 5


@pytest.mark.parametrize("store", ["redis", "database"], indirect=True)
def test_prune_recovers_what_a_dead_worker_had_not_written(store, calls, clock):
    calls(30)
    writer.discard()
    assert history() == 1
    for seconds in (11, 0, 61 * 86_400):  # by the last, the worker's receipt is old enough to be deleted
        clock.advance(seconds)
        call_command("ratelimit", "prune", verbosity=0)
        assert history() == 30


def test_a_worker_that_was_taken_for_dead_adds_only_the_rest(store, calls, clock):
    calls(30)
    clock.advance(11)
    recover_journals()
    calls(10)
    assert (history(), usage(ME)[0].used) == (40, 40)


@pytest.mark.parametrize("when", ["during", "after"])
def test_a_slow_worker_may_charge_while_its_journal_is_recovered_and_then_die(
    redis, monkeypatch, clock, when
):
    def add_and_charge(*journal):
        monkeypatch.setattr(reading, "add_journal", writing.add_journal)
        writing.add_journal(*journal)
        charge("org:1", "tokens", 23)

    limit("100/month", "tokens", counts="charges")
    monkeypatch.setattr(writer, "write_due", lambda: None)
    charge("org:1", "tokens", 1)
    clock.advance(11)
    charge("org:1", "tokens", 29)
    if when == "during":
        monkeypatch.setattr(reading, "add_journal", add_and_charge)
    recover_journals()
    if when == "after":
        charge("org:1", "tokens", 23)
    batches.reset()
    for _ in range(2):
        assert read_journals()
        clock.advance(11)
        recover_journals()
    assert (history(), read_journals()) == (53, {})


def test_an_older_reading_of_a_journal_takes_nothing_back(redis, calls):
    """Two workers may recover one journal, and the one that read it first may write last."""
    calls(10)
    older = read_journals()
    calls(10)
    newer = read_journals()
    writer.discard()
    for journal, amounts in [*newer.items(), *older.items()]:
        writing.add_journal(journal, amounts)
    assert history() == 20


def test_a_commit_that_seemed_to_fail_is_not_added_again(store, calls, monkeypatch):
    calls(30)
    with monkeypatch.context() as patch:
        patch.setattr(writing, "add_batch", lambda *batch, add=writing.add_batch: (add(*batch), 1 / 0))
        writer.stop()
    assert history() == 30


def test_a_notice_that_could_not_be_stored_at_first_is_still_signalled(calls, clock, monkeypatch):
    heard = []

    def listen(percent, **kwargs):
        heard.append(percent)

    signals.quota_threshold.connect(listen)
    with monkeypatch.context() as patch:
        patch.setattr(thresholds, "to_datetime", lambda moment: 1 / 0)
        calls(100)
    writer.stop()
    assert heard == [80, 100]


def test_a_worker_that_cannot_write_says_so_as_it_stops(calls, monkeypatch, caplog):
    monkeypatch.setattr(writing, "add_batch", lambda *batch: 1 / 0)
    calls(3)
    writer.stop()
    assert "Stopping without having written the pending quota usage" in caplog.text


@pytest.mark.parametrize("store", ["redis", "database"], indirect=True)
@pytest.mark.parametrize("worker_dies", [False, True])
def test_a_refund_from_before_a_reset_frees_nothing_used_since(store, client, clock, worker_dies):
    limit("100/month", "tokens", refund_on="5xx")

    @ratelimit
    def view(request):
        charge(request, "tokens", 59)
        clock.advance(1)
        reset(ME)
        clock.advance(1)
        assert passed(client, "/api/plain/", 100) == 100
        writer.stop()
        return HttpResponse(status=500)

    send(view, path="/api/plain/")
    if worker_dies:
        writer.discard()
        clock.advance(11)
        recover_journals()
    for _ in range(2):
        assert (history(), passed(client, "/api/plain/", 1)) == (100, 0)


def test_a_request_that_was_denied_while_redis_was_frozen_is_not_billed(own_redis, calls, clock, configure):
    configure(ON_STORE_FAILURE="deny", STORE_TIMEOUT=1)
    assert (calls(3), history()) == (3, 3)
    own_redis.freeze()
    assert calls(3) == 0
    own_redis.thaw()
    own_redis.client.ping()
    clock.advance(11)
    writer.stop()
    recover_journals()
    assert history() == 3


@pytest.mark.parametrize("mode", ["local", "allow"])
def test_refunds_are_recorded_during_an_outage(own_redis, client, configure, mode):
    configure(ON_STORE_FAILURE=mode)
    limit("100/month", "tokens", refund_on="5xx")
    own_redis.kill()
    for status in (200, 503, 200, 503):
        client.get(f"/api/plain/?status={status}&charge=4")
    assert history() == 10


@pytest.fixture
def database_outage(database, monkeypatch):
    def fail(*arguments):
        raise StoreError("It is down.")

    @contextmanager
    def outage():
        with monkeypatch.context() as patch:
            patch.setattr(stores.get_store(), "_decide", fail)
            patch.setattr(metering, "read_recorded_usage", fail)
            patch.setattr(writing, "add_batch", fail)
            writer.stop()
            yield

    return outage


@pytest.mark.parametrize("is_written", [True, False])
def test_a_spent_quota_stays_spent_when_the_database_store_fails(database_outage, calls, is_written):
    assert calls(100) == 100
    if is_written:
        writer.stop()
    with database_outage():
        assert calls(5) == 0


def test_refunds_in_a_database_outage_count_for_a_customer_who_was_once_reset(database_outage, client, clock):
    limit("100/month", refund_on="5xx")
    reset(ME)
    clock.advance(3600)
    with database_outage():
        passed(client, "/api/plain/?status=500", 60)
    assert history() == 0


def test_thresholds_are_not_judged_by_a_limit_that_has_been_raised(redis):
    Limiter("x", "100/month").hit("a", 25)
    Limiter("x", "100/month").hit("a", 25)
    with pytest.MonkeyPatch.context() as patch:  # as another worker
        patch.setattr(metering, "batches", Batches())
        Limiter("x", "1000/month").hit("a", 60)
    writer.stop()
    assert not QuotaNotice.objects.exists()


def test_prune_fails_if_it_cannot_look_for_a_killed_workers_usage(own_redis):
    own_redis.kill()
    with pytest.raises(CommandError, match="history may lack"):
        call_command("ratelimit", "prune")


@pytest.mark.parametrize("on_failure", ["local", "allow", "deny"])
def test_an_outage_loses_no_overage_and_no_spent_credit(db, own_redis, configure, sam, clock, on_failure):
    configure(ON_STORE_FAILURE=on_failure)
    limit("2/month", mode="soft")
    grant(sam, "requests", 4)
    client = logged_in(sam)
    passed(client, "/api/plain/", 3)
    writer.stop()
    own_redis.stop()
    assert passed(client, "/api/plain/", 10) == 10
    writer.stop()
    assert [(row.used, row.credits, row.overage) for row in daily_history(sam)] == [(13, 4, 7)]
