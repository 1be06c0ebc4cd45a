import json
import subprocess
import threading
import time
from collections import Counter
from statistics import median

import pytest

from tests.servers import Nginx, PostgreSQL, Redis, in_parallel, until
from tests.sites import rules_file

pytestmark = pytest.mark.slow


def used(site):
    response = site.get("/api/usage/")
    return response.status == 200 and json.loads(response.body)["limits"][0]["used"]


def test_a_write_that_hangs_or_a_database_that_dies_breaks_no_request(start_site, redis, running):
    database = running(PostgreSQL())
    rules = rules_file({"name": "requests", "rate": "5/h"}, {"name": "monthly", "rate": "99/month"})
    subjects = {"SUBJECT": "tests.project.hooks.named_in_header", "STORE_TIMEOUT": 10}
    site = start_site(
        "--threads",
        4,
        database=database.settings,
        rules=rules,
        CACHES=redis.caches(),
        RATELIMIT_PLANS=subjects,
    )

    def visit(subject):
        return [site.get("/api/plain/", X_Subject=subject).status for _ in range(8)]

    expected = [200] * 5 + [429] * 3
    assert visit("org:1") == expected
    locking = ["psql", "-h", "127.0.0.1", "-p", str(database.port), "-U", "postgres", "-At"]
    with subprocess.Popen(locking, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as locker:
        tables = ", ".join(f"django_ratelimit_plans_{name}" for name in ("violation", "tally", "quotanotice"))
        print(f"BEGIN; LOCK {tables};", file=locker.stdin, flush=True)
        assert [locker.stdout.readline() for _ in range(2)] == ["BEGIN\n", "LOCK TABLE\n"]
        assert visit("org:2") == expected
    database.stop()
    assert visit("org:3") == expected
    assert site.get("/api/plain/", Cookie=f"sessionid={'a' * 32}").status == 200
    database.start()
    total = "print(sum(row.count for row in Violation.objects.all()))"
    until(lambda: site.get("/free/") and site.shell(total) == "9")


@pytest.mark.parametrize("trusted", ["127.0.0.1", "unix"])
def test_behind_nginx(start_site, running, trusted):
    settings = {"SINGLE_PROCESS": True, "TRUSTED_PROXIES": [trusted]}
    site = start_site(
        "-b", "unix:socket", rules=rules_file({"name": "requests", "rate": "2/h"}), RATELIMIT_PLANS=settings
    )
    nginx = running(Nginx(f"http://unix:{site.directory}/socket:" if trusted == "unix" else site.url))
    for source in ("127.0.0.2", "127.0.0.3"):
        sent = [
            site.get("/api/plain/", port=nginx.port, source=source, X_Forwarded_For=f"1.1.1.{n}")
            for n in range(3)
        ]
        assert [response.status for response in sent] == [200, 200, 429]
        assert site.call("usage", source)[0]["used"] == 2


def test_a_minute_of_load_while_redis_is_killed_frozen_and_restarted(start_site, running):
    """Run it with -s for the figures. Real time has to pass, but nothing about it is asserted."""
    redis = running(Redis())
    rules = rules_file({"name": "requests", "rate": "50/s"}, {"name": "monthly", "rate": "1,000,000/month"})
    site = start_site("-w", 2, "--threads", 4, rules=rules, CACHES=redis.caches())
    site.from_each_worker(2, "/api/plain/")
    used_before = until(lambda: used(site))
    began, seen = time.monotonic(), []
    faults = [
        threading.Timer(at, act)
        for at, act in (
            (10, redis.kill),
            (20, redis.start),
            (30, redis.freeze),
            (40, redis.thaw),
            (50, lambda: redis.kill() or redis.start()),
        )
    ]

    def load(_):
        while (sent := time.monotonic()) < began + 60:
            seen.append((site.get("/api/plain/").status, (time.monotonic() - sent) * 1000))
            time.sleep(0.02)

    for fault in faults:
        fault.start()
    in_parallel(load, 4)
    counts, times = Counter(status for status, _ in seen), sorted(took for _, took in seen)
    p99 = times[len(times) * 99 // 100]
    print(f"\n{dict(counts)}; ms: median {median(times):.0f}, p99 {p99:.0f}, slowest {times[-1]:.0f}")
    assert set(counts) == {200, 429}
    assert site.log.count("Redis failed") >= 4
    # A refused request may have been sent to the frozen Redis, and run when it woke: one for each client.
    assert until(lambda: used(site)) - used_before <= counts[200] + 4
