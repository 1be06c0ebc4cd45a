import math
import os
import threading
import time
import traceback

import pytest
from django.db import connection, connections, transaction
from django.db.backends.signals import connection_created

from django_ratelimit_plans import Limiter, set_plan, signals
from django_ratelimit_plans.db.writer import TICK, writer
from django_ratelimit_plans.insights import violations as log
from django_ratelimit_plans.login.reporting import failed_logins
from django_ratelimit_plans.models import Limit, LoginRule, Plan, UsageLine, Violation
from django_ratelimit_plans.quotas import thresholds
from django_ratelimit_plans.quotas.ledger import writing
from tests.servers import until
from tests.shortcuts import limit, passed, statuses, with_token

pytestmark = pytest.mark.usefixtures("db", "clock")


def test_a_drf_refusal_survives_atomic_requests(client, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    limit("0/m")
    assert client.get("/api/drf/").status_code == 429
    assert Violation.objects.count() == 1


def test_a_failed_write_fails_no_request_and_is_made_later(client, clock, monkeypatch, caplog):
    limit("0/m")
    with monkeypatch.context() as patch:
        patch.setattr(
            log, "add_to_tallies", lambda rows: connection.cursor().execute("SELECT * FROM missing")
        )
        assert statuses(client, "/api/plain/", 2) == [429, 429]
    assert caplog.text.count("Cannot write") == 1
    clock.advance(2)
    client.get("/free/")
    assert Violation.objects.get().count == 2


def test_a_router_may_keep_the_app_elsewhere(other_db, sam, settings):
    settings.DATABASE_ROUTERS = ["tests.project.hooks.ToOther"]
    limit("1/m", of="pro")
    set_plan(sam, "pro")
    assert passed(with_token(sam), "/api/drf/", 2) == 1
    assert [model.objects.using("other").count() for model in (Limit, Violation, LoginRule)] == [1, 1, 3]
    assert not Violation.objects.using("default").exists()


def recorded():
    return sum(UsageLine.objects.values_list("used", flat=True))


def spend(count):
    """The first hit is written at once, and the rest wait for the next five-second write."""
    for _ in range(count):
        Limiter("x", "1000/month").hit("a")


def test_usage_waits_in_memory_and_an_idle_worker_writes_it_by_itself(clock, monkeypatch):
    monkeypatch.setattr("django_ratelimit_plans.db.writer.TICK", 0.01)
    spend(10)
    assert recorded() == 1
    clock.advance(5)
    until(lambda: recorded() == 10)


def test_an_idle_worker_retries_a_failed_write_by_itself(client, clock, monkeypatch):
    monkeypatch.setattr("django_ratelimit_plans.db.writer.TICK", 0.01)
    limit("0/m")
    with monkeypatch.context() as patch:
        patch.setattr(log, "add_to_tallies", lambda rows: 1 / 0)
        client.get("/api/plain/")
    assert not Violation.objects.exists()
    clock.advance(2)
    until(Violation.objects.exists)


def test_stopping_writes_what_is_pending():
    spend(10)
    writer.stop()
    assert recorded() == 10


def threads():
    return [thread for thread in threading.enumerate() if thread.name == "ratelimit-writer"]


def test_the_thread_ends_when_it_has_nothing_to_write(client, monkeypatch):
    monkeypatch.setattr("django_ratelimit_plans.db.writer.TICK", 0.01)
    limit("0/m")
    client.get("/api/plain/")
    assert len(threads()) == 1
    monkeypatch.setattr("django_ratelimit_plans.db.writer.LINGER", 0.01)
    until(lambda: not threads())
    client.get("/api/plain/")
    assert Violation.objects.get().count == 2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_writes_only_its_own_usage(redis):
    spend(100)
    connections.close_all()
    for _ in range(4):
        if not (child := os.fork()):
            try:
                spend(1)
                writer.stop()
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
    writer.stop()
    assert recorded() == 104


def test_a_threshold_is_signalled_even_if_the_request_has_stopped_waiting(monkeypatch):
    heard, may_write = [], threading.Event()

    def listen(percent, **kwargs):
        heard.append(percent)

    def slow_datetime(milliseconds, real=thresholds.to_datetime):
        may_write.wait()
        return real(milliseconds)

    monkeypatch.setattr(thresholds, "to_datetime", slow_datetime)
    monkeypatch.setattr("django_ratelimit_plans.db.writer.MAX_WAIT", 0)
    signals.quota_threshold.connect(listen)
    Limiter("x", "10/month").hit("a", 8)
    may_write.set()
    writer.stop()
    assert heard == [80]


def test_a_full_buffer_says_once_that_it_drops_new_items(monkeypatch, caplog):
    monkeypatch.setattr("django_ratelimit_plans.quotas.batches.MAX_COUNTERS", 2)
    monkeypatch.setattr(writing, "add_batch", lambda *batch: 1 / 0)
    for key in range(6):
        Limiter("x", "9/month").hit(key)
    assert caplog.text.count("is full") == 1


def test_a_slow_receiver_holds_up_no_write(clock):
    recorded_meanwhile = []

    def listen(**kwargs):
        clock.advance(5)
        Limiter("other", "99/month").hit("a", 50)
        recorded_meanwhile.append(recorded())

    signals.quota_threshold.connect(listen)
    Limiter("x", "10/month").hit("a", 8)
    assert recorded_meanwhile == [58]


def test_a_receivers_rows_survive_the_callers_rollback():
    def listen(percent, **kwargs):
        Plan.objects.create(slug=f"at-{percent}")

    signals.quota_threshold.connect(listen)
    with transaction.atomic():
        Limiter("x", "10/month").hit("a", 10)
        transaction.set_rollback(True)
    writer.write_due()  # on SQLite, it has waited for that transaction to end
    assert Plan.objects.count() == 2


def test_the_last_request_waits_for_a_write_that_is_under_way(db, client, monkeypatch):
    """Or a serverless host would freeze it with its locks."""
    began, steps = threading.Event(), []

    def write(items):
        began.set()
        until(writer._inbox.qsize)  # a request has asked to be told of the end
        steps.append("written")
        return {}

    monkeypatch.setattr(failed_logins, "write", write)
    monkeypatch.setattr(writer, "_requests", 0)  # an earlier test may have left a stream open
    failed_logins.add("user:1", None)
    writer.write_due()
    writer._inbox.put(threading.Event())  # as its own tick would
    assert began.wait(10)
    assert not steps
    client.get("/free/")
    assert steps == ["written"]


@pytest.fixture
def own_ticks(monkeypatch):
    """The writer goes by its own ticks, as in production."""
    monkeypatch.delattr(writer, "_host_freezes_threads")
    monkeypatch.setattr(writer, "_frozen_until", 0)


def test_no_request_waits_for_a_write_that_is_held_up(client, own_ticks, monkeypatch):
    began, may_end, real_write = threading.Event(), threading.Event(), log.violation_log.write
    monkeypatch.setattr("django_ratelimit_plans.db.writer.TICK", 0.01)
    monkeypatch.setattr("django_ratelimit_plans.db.writer.FROZEN_AFTER", 60)  # the machine may be busy
    monkeypatch.setattr(
        log.violation_log, "write", lambda items: (began.set(), may_end.wait(), real_write(items))[2]
    )
    monkeypatch.setattr(
        writer, "_is_worth_waiting_for", lambda: may_end.set() or pytest.fail("It would wait.")
    )
    limit("0/m")
    client.get("/api/plain/")
    assert began.wait(10)
    assert statuses(client, "/api/plain/", 2) == [429, 429]
    may_end.set()
    until(lambda: sum(Violation.objects.values_list("count", flat=True)) == 3)


@pytest.mark.slow
@pytest.mark.parametrize("clock", [None], ids=["real clock"])
def test_in_real_time_it_writes_after_the_requests_and_then_ends(client, own_ticks, monkeypatch):
    requests_have_ended, real_add_batch = threading.Event(), writing.add_batch

    def add_batch(*batch):
        requests_have_ended.wait(20)  # a request that waited for this write would find its rows
        return real_add_batch(*batch)

    monkeypatch.setattr(writing, "add_batch", add_batch)
    monkeypatch.setattr("django_ratelimit_plans.db.writer.TICK", TICK)  # as it was before conftest.py's patch
    monkeypatch.setattr("django_ratelimit_plans.db.writer.FROZEN_AFTER", 60)  # the machine may be busy
    limit("3/month")
    assert statuses(client, "/api/plain/", 2) == [200, 200]
    assert recorded() == 0
    requests_have_ended.set()
    until(lambda: recorded() == 2, 60)

    assert statuses(client, "/api/plain/", 2) == [200, 429]
    until(lambda: recorded() == 3 and Violation.objects.exists(), 60)
    until(lambda: not threads(), 60)


def test_a_process_that_serves_no_request_waits_for_its_first_write(own_ticks, monkeypatch):
    monkeypatch.setattr(writer, "_thread", None)
    monkeypatch.setattr(writer, "_has_served", False)
    spend(3)
    assert recorded() == 1


def test_refusals_between_two_ticks_take_one_write(client, own_ticks):
    opened = []

    def note(**arguments):
        opened.append(1)

    limit("0/m")
    client.get("/api/plain/")
    connection_created.connect(note)
    for number in range(30):
        client.get("/api/plain/", REMOTE_ADDR=f"192.0.2.{number}")
    assert not Violation.objects.exists()
    writer._wait_for_write()  # as its own tick would
    assert (Violation.objects.count(), len(opened)) == (31, 1)


def test_after_a_missed_tick_requests_wait_for_their_writes_for_a_while(client, own_ticks, monkeypatch):
    def recorded_after_a_refusal(seconds_later):
        monkeypatch.setattr("django_ratelimit_plans.db.writer.time", lambda: time.time() + seconds_later)
        client.get("/api/plain/")
        until(lambda: 100 < writer._next_tick - time.time() - seconds_later < math.inf)  # it is asleep
        return sum(Violation.objects.values_list("count", flat=True))

    limit("0/m")
    assert recorded_after_a_refusal(0) == 0
    assert [recorded_after_a_refusal(seconds) for seconds in (700, 710, 1100)] == [2, 3, 3]
