"""Real workers, through one fault at a time."""

import socket
import subprocess
import sys
import time
from collections import Counter
from itertools import accumulate

import pytest

from tests import faults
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


@pytest.mark.live
@pytest.mark.parametrize(("server", "store"), faults.SET_UPS)
def test_history_is_what_the_clients_counted(server, store):
    for fault, succeeded, cut_off, gained in faults.results(server, store, seed=1):
        assert 0 < succeeded <= gained <= succeeded + cut_off, fault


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


@pytest.fixture
def capped(start_site, redis):
    rules = rules_file({"name": "slots", "rate": "2/10m", "algorithm": "concurrency"})
    return start_site("uvicorn", rules=rules, CACHES=redis.caches(), RATELIMIT_PLANS=NAMED)


@pytest.mark.parametrize("path", ["/api/plain/", "/api/async/", "/api/decorated/", "/api/drf/"])
def test_clients_that_hang_up_at_once_leak_no_slot(capped, path):
    for number in range(60):
        hang_up(capped, path, number % 20 / 2000)
    until(lambda: capped.call("usage", "127.0.0.1")[0]["used"] == 0)


def test_a_sync_view_keeps_its_slot_after_its_client_has_gone(capped):
    for _ in range(12):
        hang_up(capped, "/api/plain/?work=1.5", 0.15)
    until(lambda: capped.call("usage", "127.0.0.1")[0]["used"] == 0)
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
