"""Real workers, through faults."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

import pytest

from tests.faults.kinds import is_running
from tests.faults.run import outcomes
from tests.servers import PostgreSQL, Redis, in_parallel, until
from tests.sites import rules_file

pytestmark = pytest.mark.slow
MONTHLY = rules_file({"name": "monthly", "rate": "1000/month"})
NAMED = {"SUBJECT": "tests.project.hooks.named_in_header", "STORE_TIMEOUT": 10}
SAM = "from django.contrib.auth.models import User; User.objects.create_user('sam', password='right')"
CELERY_APP = """
from celery import Celery
app = Celery(broker="{url}", backend="{url}")

@app.task(name="call")
def call():
    from django_ratelimit_plans import Limiter
    return bool(Limiter("out", "1000/month").hit("api"))
"""
SOFT_TOKENS = rules_file({"name": "tokens", "rate": "1000/month", "counts": "charges", "mode": "soft"})
USED_BEFORE_FORKING = """
from django.core.wsgi import get_wsgi_application
application = get_wsgi_application()

from django.db import connections
from django_ratelimit_plans import charge
charge("org:master", "monthly", 7)
connections.close_all()
"""
RECYCLED = r"The work of process (\d+) is done"  # in uWSGI's log
SIGNALLED_WHILE_EXITING = """
import os, pathlib, signal, threading
from django.core.wsgi import get_wsgi_application
from django.db.backends.signals import connection_created
application = get_wsgi_application()

def send_signal(**arguments):
    if not threading.main_thread().is_alive():  # so this connection is for the last write
        pathlib.Path("signalled").touch()
        os.kill(os.getpid(), signal.{name})
connection_created.connect(send_signal)
"""
# Every fault comes at least once. `python -m tests.faults` has each on every server, and many more pairs.
SHORT_RUN = {
    ("gunicorn", "redis"): [
        ("kill -9",),
        ("Redis restored",),
        ("Redis frozen", "recycled worker"),
        ("database restarted", "kill -9"),
        ("Redis stopped", "kill -9"),
    ],
    ("gunicorn", "database"): [("graceful stop",), ("database restarted",), ("fork", "kill -9")],
    ("uwsgi", "redis"): [
        ("Redis flushed",),
        ("database restarted", "graceful stop"),
        ("Redis stopped", "database restarted"),
    ],
    ("uwsgi", "database"): [("recycled worker", "kill -9"), ("database restarted", "recycled worker")],
    ("uvicorn", "redis"): [("Redis stopped", "graceful stop")],
}
CHANGES = {"plan during faults", "seats during faults", "cap during faults", "grant during faults"}
DEADLINES = {"expiry during faults", "period turn during faults"}


def bill_of(site, subject):
    rows = site.call("history", subject)
    return {part: sum(row[part] for row in rows) for part in ("used", "credits", "overage", "owed")}


@pytest.mark.live
@pytest.mark.parametrize(("server", "store"), SHORT_RUN)
def test_every_bill_is_a_replay_of_what_the_clients_saw(server, store):
    *each_fault, last = outcomes(server, store, seed=1, schedule=SHORT_RUN[server, store])
    wrong = [str(outcome) for outcome in (*each_fault, last) if outcome.mistakes]
    assert not wrong, "\n".join(wrong)
    assert all(outcome.billed["used"] for outcome in each_fault)
    assert last.billed["credits"] > 0
    assert last.billed["overage"] > 0

    wanted = {"anchors", "seats", "cap", "grant", "references", "renames"} | CHANGES
    injected = {fault for faults in SHORT_RUN[server, store] for fault in faults}
    wanted |= {"retries after a cut-off"} if "kill -9" in injected else set()
    wanted |= {"changes while Redis was down"} if "Redis stopped" in injected else set()
    assert not wanted - set(last.drawn), last
    # The rest depends on when the calls happen to come, so only the longest run is sure to have it.
    if (server, store) == ("gunicorn", "redis"):
        assert not {"repeats", "retries after a failure"} - set(last.drawn), last
        assert not DEADLINES - set(last.in_bills), last
        assert len(CHANGES & set(last.in_bills)) >= 3, last  # few customers reach a new cap
        assert not {"seats", "cap"} - set(last.in_bills), last


@pytest.mark.parametrize("options", [(), ("--max-requests", 10)], ids=["lasting", "recycled"])
@pytest.mark.parametrize("used_by_master", [0, 7])
def test_uwsgi_workers_record_every_request(start_site, redis, tmp_path, options, used_by_master):
    if used_by_master:
        (tmp_path / "used_before_forking.py").write_text(USED_BEFORE_FORKING)
        options = (*options, "--pythonpath", tmp_path, "--module", "used_before_forking")
    site = start_site(
        *("uwsgi", "--master", "--processes", 4, "--min-worker-lifetime", 0, *options),
        rules=MONTHLY,
        CACHES=redis.caches(),
        RATELIMIT_PLANS=NAMED,
    )
    responses = in_parallel(lambda _: site.get("/api/plain/?work=0.02", X_Subject="org:1"), 120, 8)
    assert Counter(response.status for response in responses) == {200: 120}
    workers = {response.headers["X-Worker"] for response in responses}
    assert len(workers) > (4 if "--max-requests" in options else 1)
    assert bill_of(site, "org:1")["used"] == 120
    assert bill_of(site, "org:master")["used"] == used_by_master
    # uWSGI itself may hang if its signal reaches a worker that has only just begun to exit.
    until(lambda: not any(is_running(int(pid)) for pid in re.findall(RECYCLED, site.log)))
    site.stop()  # every process now writes what it has left, which must add nothing twice
    assert site.history() == 120 + used_by_master


@pytest.mark.parametrize("name", ["SIGHUP", "SIGINT", "SIGTERM"])
def test_a_uwsgi_worker_that_is_told_to_stop_while_it_is_recycled_still_writes(
    start_site, redis, tmp_path, name
):
    (tmp_path / "signalled_while_exiting.py").write_text(SIGNALLED_WHILE_EXITING.format(name=name))
    site = start_site(
        *("uwsgi", "--master", "--min-worker-lifetime", 0, "--max-requests", 5),
        *("--pythonpath", tmp_path, "--module", "signalled_while_exiting"),
        rules=MONTHLY,
        CACHES=redis.caches(),
        RATELIMIT_PLANS=NAMED,
    )
    assert site.tally("/api/plain/", 4, 1, X_Subject="org:1") == {200: 4}  # after the one that found it ready
    until(lambda: "Respawned" in site.log)
    assert (site.directory / "signalled").exists()
    assert site.history() == 4


def test_a_worker_that_starts_while_the_database_is_down_records_every_request(start_site, running, redis):
    database = running(PostgreSQL())
    site = start_site(database=database.settings, rules=MONTHLY, CACHES=redis.caches(), RATELIMIT_PLANS=NAMED)
    first = site.get("/api/plain/", X_Subject="org:before").headers["X-Worker"]
    database.stop()
    back_at = time.monotonic() + 6
    os.kill(int(first), signal.SIGTERM)
    until(lambda: site.get("/free/").headers["X-Worker"] != first)
    assert site.tally("/api/plain/", 100, 4, X_Subject="org:1") == {200: 100}
    time.sleep(max(back_at - time.monotonic(), 0))
    database.start()
    assert site.tally("/api/plain/", 50, 4, X_Subject="org:1") == {200: 50}
    site.stop()
    site.start()
    assert bill_of(site, "org:1") == {"used": 150, "credits": 0, "overage": 0, "owed": 0}
    assert bill_of(site, "org:before")["used"] == 1


def test_use_while_redis_is_down_takes_the_credits_and_then_is_overage(start_site, running):
    redis = running(Redis())
    site = start_site("-w", 4, "--preload", rules=SOFT_TOKENS, CACHES=redis.caches(), RATELIMIT_PLANS=NAMED)
    site.call("grant", "org:1", "tokens", 200)
    site.from_each_worker(4, "/free/")

    def use(tokens):
        path = "/api/plain/?charge=10&work=0.02"
        assert site.tally(path, tokens // 10, 8, X_Subject="org:1") == {200: tokens // 10}

    use(500)
    redis.kill()
    use(1000)
    redis.start()
    use(200)
    until(lambda: site.history() >= 1700, 30)  # until it is written, only its own worker knows of such use
    assert bill_of(site, "org:1") == {"used": 1700, "credits": 200, "overage": 500, "owed": 0}
    until(lambda: {each.status for each in site.from_each_worker(4, "/free/store/")} == {200})
    (tokens,) = site.call("usage", "org:1")
    assert (tokens["used"], tokens["credits"], tokens["overage"]) == (1700, 0, 500)


@pytest.mark.parametrize("kind", ["redis", "database"])
def test_the_hold_of_a_killed_worker_is_not_billed_and_lapses(start_site, redis, kind):
    site = start_site(
        *("-w", 2, "--preload"),
        rules=rules_file({"name": "tokens", "rate": "5000/month", "counts": "charges"}),
        RATELIMIT_PLANS=NAMED,
        **({"CACHES": redis.caches()} if kind == "redis" else {}),
    )
    announcement = site.directory / "reserving"

    def reserve(query):
        return site.get(f"/api/metered/?amount=4000&{query}", X_Subject="org:1").status

    with ThreadPoolExecutor(1) as pool:
        killed = pool.submit(reserve, "lease=6&seconds=20&announce")
        os.kill(int(until(lambda: announcement.exists() and announcement.read_text())), signal.SIGKILL)
        assert isinstance(killed.exception(), ConnectionError)
    assert reserve("give_back") == 409
    assert bill_of(site, "org:1")["used"] == 0
    until(lambda: site.call("usage", "org:1")[0]["remaining"] == 5000)
    assert reserve("settle=10") == 200
    assert bill_of(site, "org:1") == {"used": 10, "credits": 0, "overage": 0, "owed": 0}


def test_what_a_killed_worker_admitted_reaches_the_ledger_though_nobody_reads_history(start_site, redis):
    site = start_site("-w", 2, "--preload", rules=MONTHLY, CACHES=redis.caches(), RATELIMIT_PLANS=NAMED)
    responses = in_parallel(lambda _: site.get("/api/plain/?work=0.02", X_Subject="org:1"), 40, 4)
    os.kill(int(responses[-1].headers["X-Worker"]), signal.SIGKILL)
    until(lambda: not is_running(int(responses[-1].headers["X-Worker"])))
    assert site.get("/api/plain/", X_Subject="org:1").status == 200
    until(lambda: site.history() == 41, 40)  # a journal is taken for a dead worker's only after 10 seconds


def test_recycled_workers_record_what_they_admitted_in_an_outage(start_site, running):
    redis = running(Redis())
    site = start_site("--max-requests", 60, rules=MONTHLY, CACHES=redis.caches())
    redis.kill()
    assert site.tally("/api/plain/", 150, 1) == {200: 150}
    until(lambda: site.history() == 150)


def test_recycled_celery_workers_record_their_calls(start_site, redis):
    site = start_site(CACHES=redis.caches(), RATELIMIT_PLANS=NAMED)
    (site.directory / "tasks.py").write_text(CELERY_APP.format(url=redis.url))
    options = ["-A", "tasks", "worker", "-c", "2", "--max-tasks-per-child", "20", "--without-mingle"]
    with subprocess.Popen(
        [sys.executable, "-m", "celery", *options], cwd=site.directory, env=site.env
    ) as worker:
        try:
            code = "import tasks; assert all([r.get(60) for r in [tasks.call.delay() for _ in range(100)]])"
            site.run(sys.executable, "-c", code)
        finally:
            worker.terminate()
    assert site.history() == 100


@pytest.mark.parametrize(
    ("options", "pool", "customers"),
    [(("--threads", 8), {"pool": True}, 32), (("uvicorn",), {"pool": True}, 200)],
    ids=["gunicorn", "uvicorn"],
)
def test_a_crowd_of_new_customers_all_get_their_plan(start_site, running, redis, options, pool, customers):
    rules = "[plans.pro]\n" + rules_file(
        {"name": "m", "rate": "1/h"}, {"name": "m", "plan": "pro", "rate": "9/h"}
    )
    site = start_site(
        *options,
        database={**running(PostgreSQL()).settings, "OPTIONS": pool},
        rules=rules,
        setup=f"for n in range({customers}): Assignment.objects.create(subject=f'org:{{n}}', plan_id=1)",
        CACHES=redis.caches(),
        RATELIMIT_PLANS=NAMED,
    )
    responses = in_parallel(lambda n: site.get("/api/plain/", X_Subject=f"org:{n}"), customers, customers)
    assert Counter(response.headers["RateLimit"].split(",")[0] for response in responses) == {
        "limit=9": customers
    }


def test_while_redis_hangs_all_workers_together_check_five_guesses(start_site, running):
    redis = running(Redis())
    site = start_site("-w", 4, "--threads", 8, setup=SAM, CACHES=redis.caches())
    site.from_each_worker(4, "/free/")
    redis.freeze()
    assert site.tally("/password/", 80, body={"username": "sam", "password": "wrong"}) == {401: 5, 429: 75}


def hang_up(site, path, after):
    with socket.create_connection(("127.0.0.1", site.port)) as client:
        client.sendall(f"GET {path} HTTP/1.1\r\nHost: site\r\n\r\n".encode())
        time.sleep(after)


def used(site, name):
    return next(each["used"] for each in site.call("usage", "127.0.0.1") if each["name"] == name)


@pytest.fixture
def capped(start_site, redis):
    rules = rules_file(
        {"name": "slots", "rate": "2/10m", "algorithm": "concurrency"},
        {"name": "admitted", "rate": "1000/h", "algorithm": "fixed_window"},  # it only counts
    )
    return start_site("uvicorn", rules=rules, CACHES=redis.caches(), RATELIMIT_PLANS=NAMED)


@pytest.mark.parametrize("path", ["/api/plain/", "/api/async/", "/api/decorated/", "/api/drf/"])
def test_clients_that_hang_up_at_once_leak_no_slot(capped, path):
    def enough_have_had_a_slot():
        """A client that hangs up early enough never gets one, and so proves nothing."""
        for number in range(60):
            hang_up(capped, path, number % 20 / 2000)
        return used(capped, "admitted") >= 10

    until(enough_have_had_a_slot)
    capped.stop()  # this waits for the requests that are still under way
    capped.start()
    assert used(capped, "slots") == 0


def test_a_sync_view_keeps_its_slot_after_its_client_has_gone(capped):
    for _ in range(12):
        hang_up(capped, "/api/plain/?work=1.5", 0.15)
    until(lambda: used(capped, "admitted") >= 2)
    until(lambda: used(capped, "slots") == 0)
    assert max(accumulate(map(int, (capped.directory / "working").read_text().split()))) == 2


def test_apply_waits_its_turn_on_sqlite_while_workers_log_refusals(start_site):
    site = start_site("-w", 2, "--threads", 4, rules=rules_file({"name": "none", "rate": "0/m"}))
    applied = []

    def work(number):
        while len(applied) < 5:
            if number:
                assert site.get("/api/plain/", source=f"127.0.0.{number}").status == 429
            else:
                applied.append(None)
                site.apply(rules_file({"name": "none", "rate": f"0/{len(applied) + 1}m"}))

    in_parallel(work, 5)
    assert "locked" not in site.log
