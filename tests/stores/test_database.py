"""What is particular to the database store. test_contract.py has the rest."""

import os
import signal
import sqlite3
import threading
from contextlib import closing

import pytest
from asgiref.sync import async_to_sync
from django.apps import apps
from django.conf import global_settings
from django.db import connection, connections, transaction

from django_ratelimit_plans import Limiter, set_plan, stores, usage
from django_ratelimit_plans.core.operations import CONSUME, Operation, counter_key
from django_ratelimit_plans.core.rates import parse_rate
from django_ratelimit_plans.core.specs import build_spec
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Counter
from django_ratelimit_plans.rules.cache import RuleCache
from django_ratelimit_plans.stores.database.store import DatabaseStore
from tests.servers import in_parallel
from tests.shortcuts import ADMIN, edit, limit, passed

pytestmark = pytest.mark.usefixtures("database", "clock")


def rows(alias="default"):
    if connections[alias].vendor != "sqlite":
        return Counter.objects.using(alias).count()
    with closing(sqlite3.connect(f"{connections[alias].settings_dict['NAME']}-ratelimit")) as file:
        return file.execute(f"SELECT COUNT(*) FROM {Counter._meta.db_table}").fetchone()[0]


def test_a_rollback_gives_nothing_back():
    limiter = Limiter("x", "1/h")
    with transaction.atomic():
        assert limiter.hit("a")
        transaction.set_rollback(True)
    assert not limiter.hit("a")


def test_a_router_chooses_the_database(other_db, settings, configure):
    settings.DATABASE_ROUTERS = ["tests.project.hooks.ToOther"]
    stores.clear_cached_stores()
    assert [bool(Limiter("x", "1/h").hit("a")) for _ in range(2)] == [True, False]
    assert rows("other") == 1
    stores.database_store().clear()


def test_expired_counters_are_deleted_as_requests_come(clock):
    for key in range(600):
        Limiter("x", "1/m").hit(key)
    assert rows() == 600
    clock.advance(300)
    for _ in range(2):
        Limiter("x", "1/m").hit("new")
    assert rows() == 1


def test_a_sync_call_on_the_event_loop_is_counted():
    async def hit():
        return bool(Limiter("x", "1/h").hit("a"))

    assert [async_to_sync(hit)(), async_to_sync(hit)(), rows()] == [True, False, 1]


def test_another_worker_hears_of_an_edit(clock):
    row, worker = limit("1/m"), RuleCache()
    first = worker.rulebook()
    clock.advance(1)
    assert worker.rulebook() is first
    edit(row, rate="2/m")
    clock.advance(1)
    assert worker.rulebook() != first


def test_moving_to_redis_and_back_keeps_a_quota(client, settings, shared_redis, clock):
    shared_redis.client.flushall()
    limit("100/month")
    for number, caches in enumerate([global_settings.CACHES, shared_redis.caches()] * 2):
        settings.CACHES = caches
        usage("127.0.0.1")  # a counter that is left from an earlier move catches up at the next write
        writer.stop()
        assert usage("127.0.0.1")[0].used == number * 30
        assert passed(client, "/api/plain/", 30) == min(30, 100 - number * 30)
        writer.stop()


@pytest.mark.skipif(connection.vendor == "sqlite", reason="It has no server to drop a connection.")
def test_a_dropped_connection_demotes_nobody(tiers):
    set_plan("org:1", "pro")
    connection.connection.close()
    assert usage("org:1")[0].limit == 5


def test_the_overview_says_where_counters_are(admin_client):
    assert "(database)" in admin_client.get(f"{ADMIN}/overview/").text


def test_parallel_calls_that_write_nothing_to_a_new_counter_do_not_deadlock():
    """InnoDB is prone to that when the transaction that inserted the row rolls back."""
    workers = [DatabaseStore("default") for _ in range(4)]
    too_much = {counter_key("a", "x"): Operation(build_spec(parse_rate("1/h")), CONSUME, 2)}
    assert not any(in_parallel(lambda n: workers[n % 4]._decide(too_much, None).admitted, 600, 16))


@pytest.mark.skipif(connection.vendor != "sqlite", reason="Only SQLite keeps its locks in the process.")
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_child_that_is_forked_while_another_thread_counts_can_count(configure):
    configure(ON_STORE_FAILURE="deny")
    apps.get_app_config("django_ratelimit_plans").ready()  # as after a change of INSTALLED_APPS
    limiter, done = Limiter("x", "1000000/m"), threading.Event()

    def work(number):
        while number and not done.is_set():
            limiter.hit("a")
        try:
            return [fork() for _ in range(0 if number else 10)]
        finally:
            done.set()

    def fork():
        limiter.hit("a")
        if not (child := os.fork()):
            signal.alarm(30)
            os._exit(not limiter.hit("b"))
        return os.waitpid(child, 0)[1]

    assert in_parallel(work, 2)[0] == [0] * 10
