"""On a real server, no view fails or waits long because of us."""

import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.servers import MariaDB, MySQL, PostgreSQL, in_parallel, until
from tests.sites import rules_file

pytestmark = pytest.mark.slow
NAMED = {"SUBJECT": "tests.project.hooks.named_in_header"}
LIMITS = rules_file({"name": "daily", "rate": "50000/d"}, {"name": "monthly", "rate": "50000/month"})
OTHER_CONNECTIONS = """
from django.db import connection
with connection.cursor() as cursor:
    cursor.execute("SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'")
    print(cursor.fetchone()[0])
"""
# It takes the store's lock on a customer's counter as a request does, and freezes.
FROZEN_IN_A_CHARGE = """
import os, signal
from django_ratelimit_plans import charge
from django_ratelimit_plans.stores.database.store import DatabaseStore
def freeze(*arguments):
    open("frozen", "w").write(str(os.getpid()))
    os.kill(os.getpid(), signal.SIGSTOP)
DatabaseStore._save = freeze
charge("org:1", "daily", 1)
"""
FROZEN_IN_A_WRITE = """
import os, signal, time
from django_ratelimit_plans import charge
from django_ratelimit_plans.quotas.ledger import writing
def freeze(*arguments):
    open("frozen", "w").write(str(os.getpid()))
    os.kill(os.getpid(), signal.SIGSTOP)
writing.save_checkpoints = freeze
charge("org:1", "monthly", 1)
time.sleep(60)
"""


@pytest.fixture
def freeze():
    """Runs code that stops its own process, which is killed after the test."""
    frozen = []
    with ThreadPoolExecutor() as pool:

        def run(site, code):
            pool.submit(site.shell, code)
            note = site.directory / "frozen"
            frozen.append(int(until(lambda: note.exists() and note.read_text(), 40)))

        yield run
        for pid in frozen:
            os.kill(pid, signal.SIGKILL)


def test_on_sqlite_a_view_that_reads_works_and_writes_is_never_locked_out(start_site):
    site = start_site(rules=LIMITS, RATELIMIT_PLANS=NAMED, database={"ATOMIC_REQUESTS": True})
    seen = [site.get("/api/plain/?read&work=0.7&write", X_Subject=f"org:{n}").status for n in range(20)]
    assert Counter(seen) == {200: 20}
    until(lambda: site.history() == 20)


def test_on_postgresql_our_connections_are_few_and_go_when_idle(start_site, running):
    database = running(PostgreSQL("-c", "max_connections=24"))
    site = start_site(
        "-w", 4, "--threads", 4, database=database.settings, rules=LIMITS, RATELIMIT_PLANS=NAMED
    )
    path = "/api/plain/?read&work=0.05"
    seen = in_parallel(lambda n: site.get(path, X_Subject=f"org:{n % 5}").status, 600, 16)
    assert Counter(seen) == {200: 600}
    until(lambda: site.history() == 600)
    until(lambda: site.shell(OTHER_CONNECTIONS) == "0")


@pytest.mark.parametrize("kind", [None, PostgreSQL, MySQL, MariaDB])
def test_a_worker_that_freezes_in_a_charge_is_an_outage_for_the_others(start_site, running, freeze, kind):
    database = running(kind()).settings if kind else {}
    site = start_site("--threads", 8, database=database, rules=LIMITS, RATELIMIT_PLANS=NAMED)
    assert site.get("/api/plain/", X_Subject="org:1").status == 200
    freeze(site, FROZEN_IN_A_CHARGE)
    with ThreadPoolExecutor(1) as pool:  # without a bound, these would wait for as long as it is frozen
        answers = pool.submit(site.tally, "/api/plain/", 16, 8, X_Subject="org:1")
        assert answers.result(timeout=9) == {200: 16}
    assert kind or "ON_STORE_FAILURE applies" in site.log  # a server may have ended the frozen one first


@pytest.mark.parametrize("kind", [PostgreSQL, MySQL])
def test_a_worker_that_freezes_in_a_write_does_not_stop_history(start_site, running, redis, freeze, kind):
    site = start_site(
        database=running(kind()).settings, rules=LIMITS, CACHES=redis.caches(), RATELIMIT_PLANS=NAMED
    )
    freeze(site, FROZEN_IN_A_WRITE)
    assert site.tally("/api/plain/", 10, 1, X_Subject="org:1") == {200: 10}
    until(lambda: site.history() == 11, 45)


def test_a_statement_timeout_is_not_tried_again(start_site, running, freeze):
    database = {
        **running(server := PostgreSQL()).settings,
        "OPTIONS": {"options": "-c statement_timeout=1000"},
    }
    site = start_site(database=database, rules=LIMITS, RATELIMIT_PLANS={**NAMED, "STORE_TIMEOUT": 30})
    freeze(site, FROZEN_IN_A_CHARGE)
    assert site.get("/api/plain/", X_Subject="org:1").status == 200
    assert until(lambda: server.log.count("canceling statement due to statement timeout")) == 1
