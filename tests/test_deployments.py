"""Other Redis servers and topologies, a failing database, and nginx."""

import json
import subprocess
import threading
import time
from collections import Counter
from statistics import median

import pytest

from django_ratelimit_plans import Limiter, stores, testing, unlock, usage
from django_ratelimit_plans.core.specs import ALGORITHMS
from django_ratelimit_plans.stores.redis import breaker

from .rules import limit, passed, rules_file, statuses
from .servers import ROOT, PostgreSQL, Redis, Server, find, free_port, in_parallel, missing, until

pytestmark = pytest.mark.slow
DJANGO_REDIS, BUILT_IN = "django_redis.cache.RedisCache", "django.core.cache.backends.redis.RedisCache"


def everything_works(client):
    assert not stores.failure()
    for name in ALGORITHMS.keys() - {"leaky_bucket"}:
        limit("3/d", name, algorithm=name, per="ip" if "window" in name else "subject")
    limit("4/d", "site", per="global")
    assert passed(client, "/api/plain/", 5) == 3
    assert passed(client, "/api/plain/", 5, REMOTE_ADDR="192.0.2.1") == 1
    assert {item.used for item in usage("192.0.2.1") if item.name != "concurrency"} == {1}
    assert [client.post("/password/", {"username": "a", "password": "b"}).status_code for _ in range(6)][
        4:
    ] == [401, 429]
    assert unlock("a") == 1
    assert not stores.fallback._counters
    testing.reset()
    assert passed(client, "/api/plain/", 5) == 3


@pytest.mark.parametrize("build", ["redis-6.2", "redis-newest", "valkey"])
def test_other_builds(db, client, settings, running, build):
    program = ROOT / ".servers" / build / "bin" / "redis-server"
    if not program.exists():
        missing(f"{program} is not installed; .ci/run shows how to get it from conda-forge")
    server = running(Redis(program=program))
    settings.CACHES = server.caches()
    everything_works(client)
    server.client.config_set("maxmemory", 1)
    assert "maxmemory" in stores.failure()
    assert statuses(client, "/api/plain/", 4, REMOTE_ADDR="192.0.2.2") == [200, 200, 200, 429]


@pytest.mark.parametrize("backend", [DJANGO_REDIS, BUILT_IN])
@pytest.mark.parametrize("way", ["tls", "unix", "password"])
def test_ways_to_connect(db, client, settings, running, tmp_path, backend, way):
    port, key, certificate = free_port(), tmp_path / "key", tmp_path / "certificate"
    making = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    subprocess.run([*making, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = [f"tls-port {port}", f"tls-cert-file {certificate}", f"tls-key-file {key}", "tls-auth-clients no"]
    server = running(Redis("requirepass secret", "unixsocket socket", *tls))
    location = {
        "tls": f"rediss://:secret@127.0.0.1:{port}/0?ssl_ca_certs={certificate}",
        "unix": f"unix://:secret@{server.directory}/socket?db=2",
        "password": f"redis://default:secret@127.0.0.1:{server.port}/3",
    }[way]
    settings.CACHES = server.caches(backend, LOCATION=location)
    everything_works(client)


def test_a_cluster_of_three(db, client, settings, configure, running, caplog, clock, monkeypatch):
    monkeypatch.setattr(breaker, "monotonic", lambda: clock.now().timestamp())
    nodes = [running(Redis("cluster-enabled yes", f"cluster-port {free_port()}")) for _ in range(3)]
    addresses = [f"127.0.0.1:{node.port}" for node in nodes]
    nodes[0].run("redis-cli", "--cluster", "create", *addresses, "--cluster-yes")
    until(
        lambda: all(
            "cluster_state:ok" in node.run("redis-cli", "-p", node.port, "cluster", "info") for node in nodes
        )
    )
    settings.CLUSTER_PORT = nodes[0].port
    configure(REDIS_CLIENT="tests.project.hooks.cluster", STORE_TIMEOUT=5)
    everything_works(client)

    limiter = Limiter("x", "5/h")
    assert sum(in_parallel(lambda n: bool(limiter.hit(n % 30)), 600)) == 150
    assert all(node.client.dbsize() for node in nodes)
    source, target = (node.run("redis-cli", "-p", node.port, "cluster", "myid").strip() for node in nodes[:2])
    moving = ["--cluster-from", source, "--cluster-to", target, "--cluster-slots", 2000, "--cluster-yes"]
    nodes[0].run("redis-cli", "--cluster", "reshard", addresses[0], *moving)
    assert not any(limiter.hit(n) for n in range(30))

    configure(STORE_TIMEOUT=0.5)
    for node in nodes:  # whichever is frozen, the probe asks that one, so the outage does not flap
        until(lambda: not stores.failure())
        limiter.hit(0)
        caplog.clear()
        node.freeze()
        for number in range(600):
            clock.advance(0.01)
            limiter.hit(number)
        node.thaw()
        assert [record.levelname for record in caplog.records] == ["ERROR"]
        clock.advance(5)


def test_sentinel_fails_over_in_mid_traffic(db, client, settings, running):
    master = running(Redis("repl-diskless-sync-delay 0"))
    replica = running(Redis(f"replicaof 127.0.0.1 {master.port}"))
    until(lambda: replica.client.info()["master_link_status"] == "up")
    watching = [
        f"sentinel monitor main 127.0.0.1 {master.port} 1",
        "sentinel down-after-milliseconds main 1000",
    ]
    sentinel = running(Redis(*watching, sentinel=True))
    until(
        lambda: [
            each for each in sentinel.client.sentinel_slaves("main") if each["master-link-status"] == "ok"
        ]
    )
    options = {
        "CLIENT_CLASS": "django_redis.client.SentinelClient",
        "CONNECTION_FACTORY": "django_redis.pool.SentinelConnectionFactory",
        "SENTINELS": [("127.0.0.1", sentinel.port)],
    }
    settings.CACHES = master.caches(LOCATION="redis://main/0", OPTIONS=options)
    limit("100/h")
    assert passed(client, "/api/plain/", 60) == 60
    until(lambda: replica.client.info()["master_repl_offset"] == master.client.info()["master_repl_offset"])
    master.kill()

    def served_and_recovered():
        assert client.get("/api/plain/", REMOTE_ADDR="192.0.2.1").status_code in (200, 429)
        return not stores.failure()

    until(served_and_recovered, 60)
    assert passed(client, "/api/plain/", 60) == 40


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


class Nginx(Server):
    def __init__(self, upstream):
        self.program = find("nginx", "nginx-light")
        super().__init__()
        temporary = "".join(
            f"{kind}_temp_path {self.directory};"
            for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (self.directory / "nginx.conf").write_text(
            f"daemon off; pid {self.directory}/pid; events {{}} http {{ access_log off; {temporary} server {{"
            f"listen 127.0.0.1:{self.port}; location / {{ proxy_pass {upstream}; proxy_set_header Host $host;"
            "proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; } } }"
        )

    def command(self):
        return [self.program, "-e", "stderr", "-c", self.directory / "nginx.conf"]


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


def used(site):
    response = site.get("/api/usage/")
    return response.status == 200 and json.loads(response.body)["limits"][0]["used"]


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
