"""Several real workers on one real Redis."""

import os
import signal
import subprocess
import sys
from collections import Counter

import pytest

from tests.servers import MariaDB, PostgreSQL, in_parallel, until
from tests.sites import rules_file

GUNICORN = ("-w", 4, "--threads", 8)
ONE_LIMIT = {"name": "requests", "rate": "100/d"}
SAM = """from django.contrib.auth.models import User
User.objects.create_user("a+b@example.com", password="right")"""
REAL_HASHER = ["django.contrib.auth.hashers.PBKDF2PasswordHasher"]
# These tests are about counting. On a busy machine, a stalled Redis would otherwise be an outage.
PATIENT = {"STORE_TIMEOUT": 10, "SUBJECT": "tests.project.hooks.named_in_header"}


@pytest.fixture
def start(start_site, redis):
    return lambda *options, **settings: start_site(
        *options, CACHES=redis.caches(), RATELIMIT_PLANS=PATIENT, **settings
    )


@pytest.mark.slow
def test_exactly_100_of_2000_pass_and_the_log_has_the_rest(start):
    algorithms = ["sliding_window", "fixed_window", "sliding_log", "token_bucket", "quota"]
    rules = "".join(
        f'[endpoints.{name}]\npaths = ["/api/items/{name}/"]\n'
        f'[[limits]]\nname = "{name}"\nendpoint = "{name}"\nrate = "100/d"\nalgorithm = "{name}"\n'
        for name in algorithms
    )
    site = start(*GUNICORN, rules=rules)
    for name in algorithms:
        assert site.tally(f"/api/items/{name}/", 2000) == {200: 100, 429: 1900}, name
    site.stop()
    assert site.shell("print(sum(row.count for row in Violation.objects.all()))") == str(5 * 1900)


@pytest.mark.parametrize(
    ("options", "threads"),
    [
        (("-w", 2, "--preload"), 8),
        (("-w", 2, "-k", "gevent"), 100),
        (("-w", 2, "-k", "gevent", "--preload", "-c", "python:tests.project.gevent_first"), 100),
        (("--threads", 500), 500),
        (("uvicorn", "--workers", 2), 100),
    ],
    ids=["preload", "gevent", "gevent and preload", "500 threads", "uvicorn"],
)
@pytest.mark.slow
def test_other_kinds_of_worker(start, redis, options, threads):
    site = start(*options, rules=rules_file(ONE_LIMIT))
    assert site.tally("/api/plain/", 600, threads) == {200: 100, 429: 500}
    until(lambda: redis.client.info()["connected_clients"] < 80)


@pytest.mark.slow
def test_no_lock_from_before_gevents_patching_hangs_a_worker(start):
    site = start("-k", "gevent", "--preload", rules=rules_file(ONE_LIMIT))
    # The 500s are Django's, whose connections then belong to no greenlet.
    assert set(site.tally("/in-code/", 40, 20)) <= {200, 429, 500}


@pytest.mark.slow
def test_uvicorn_serves_others_during_a_delay_and_reuses_connections(start, redis):
    site = start("uvicorn", rules=rules_file({"name": "paced", "rate": "1/4s", "algorithm": "leaky_bucket"}))
    site.get("/api/async/")
    finished = []

    def visit(number):
        if number:
            until(lambda: site.call("usage", "127.0.0.1")[0]["used"] == 2)
        finished.append((number, site.get("/free/async/" if number else "/api/async/").status))

    in_parallel(visit, 2)
    assert finished == [(1, 200), (0, 200)]
    before = redis.client.info()["total_connections_received"]
    for number in range(50):
        site.get("/api/async/", X_Subject=f"org:{number}")
    assert redis.client.info()["total_connections_received"] - before < 3


@pytest.mark.slow
def test_an_edit_and_an_upgrade_reach_every_worker_and_keep_usage(start):
    rules = "[plans.pro]\n" + rules_file(
        {"name": "m", "rate": "10000/month"}, {"name": "m", "plan": "pro", "rate": "50000/month"}
    )
    site = start("-w", 3, rules=rules)

    def limits():
        return {
            r.headers["RateLimit"].split(",")[0]
            for r in site.from_each_worker(3, "/api/plain/", X_Subject="org:1")
        }

    assert limits() == {"limit=10000"}
    # Far less than the reload that happens anyway. rules/test_cache.py has the second, on the fake clock.
    site.apply(rules.replace("10000", "20000"))
    until(lambda: limits() == {"limit=20000"}, 10)
    used = site.call("usage", "org:1")[0]["used"]
    site.call("set_plan", "org:1", "pro")
    until(lambda: limits() == {"limit=50000"}, 10)
    assert site.call("usage", "org:1")[0]["used"] > used > 0


@pytest.mark.slow
def test_a_quota_outlives_flushall(start, redis):
    site = start(*GUNICORN, rules=rules_file({"name": "monthly", "rate": "1000/month"}))
    assert site.tally("/api/plain/", 600) == {200: 600}
    until(lambda: site.history() == 600)
    redis.client.flushall()
    assert site.tally("/api/plain/", 600)[200] == 400


@pytest.mark.slow
def test_a_cap_of_two_holds_and_recovers_from_a_killed_worker(start):
    site = start(*GUNICORN, rules=rules_file({"name": "streams", "rate": "2/4s", "algorithm": "concurrency"}))
    streams = in_parallel(lambda _: site.open("/api/plain/?stream=600&pause=0.1"), 30)
    assert Counter(stream.status for stream in streams) == {200: 2, 429: 28}
    for worker in {int(stream.headers["X-Worker"]) for stream in streams if stream.status == 200}:
        os.kill(worker, signal.SIGKILL)
    until(lambda: site.call("usage", "127.0.0.1")[0]["used"] == 0)
    assert site.get("/api/plain/").status == 200


@pytest.mark.parametrize(("options", "path"), [(GUNICORN[2:], "/api/plain/"), (("uvicorn",), "/api/async/")])
@pytest.mark.slow
def test_a_client_that_goes_away_frees_its_slot(start, options, path):
    site = start(*options, rules=rules_file({"name": "streams", "rate": "1/h", "algorithm": "concurrency"}))
    with site.open(f"{path}?stream=2000&pause=0.05") as stream:
        assert (stream.read(1), site.get(path).status) == (b".", 429)
    until(lambda: site.get(path).status == 200)


@pytest.mark.slow
def test_parallel_logins_and_an_unlock(start):
    site = start(
        *GUNICORN,
        setup=SAM,
        PASSWORD_HASHERS=REAL_HASHER,
        AUTHENTICATION_BACKENDS=[
            "django_ratelimit_plans.backends.LoginProtectionBackend",
            "django.contrib.auth.backends.ModelBackend",
        ],
    )
    wrong = {"username": "a+b@example.com", "password": "wrong"}
    assert site.tally("/password/", 40, 40, body=wrong) == {401: 5, 429: 35}
    assert site.call("unlock", "a+b@example.com") == 1
    basic = "Basic YStiQGV4YW1wbGUuY29tOnJpZ2h0"
    assert site.tally("/api/private/", 40, 40, Authorization=basic) == {200: 40}


@pytest.mark.slow
def test_wait_is_shared_between_processes(start):
    site = start()
    code = (
        "from django_ratelimit_plans import Limiter\n"
        "print(sum(bool(Limiter('out', '10/h').wait('api', 0.1)) for _ in range(10)))"
    )
    command = [sys.executable, "-m", "django", "shell", "-v0", "-c", code]
    assert sum(in_parallel(lambda _: int(subprocess.check_output(command, env=site.env)), 3)) == 10


@pytest.mark.slow
@pytest.mark.parametrize("kind", [PostgreSQL, MariaDB])
def test_workers_that_write_the_same_rows_lose_no_count(start, running, kind):
    rules = rules_file({"name": "monthly", "rate": "20/month"})
    site = start(*GUNICORN, database=running(kind()).settings, rules=rules)
    sent = in_parallel(lambda number: site.get("/api/plain/", X_Subject=f"org:{number % 10}").status, 1200)
    assert Counter(sent) == {200: 200, 429: 1000}
    site.stop()
    totals = (
        "print(sum(row.count for row in Violation.objects.all()),"
        "sum(row.count for row in Tally.objects.filter(kind='subject', span='day')),"
        "sum(row.used for row in UsageLine.objects.all()), QuotaNotice.objects.count())"
    )
    assert site.shell(totals) == "1000 1000 200 20"
