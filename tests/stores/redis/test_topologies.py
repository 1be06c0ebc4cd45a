import subprocess

import pytest

from django_ratelimit_plans import Limiter, stores
from django_ratelimit_plans.stores import shared
from tests.servers import Redis, free_port, in_parallel, until
from tests.shortcuts import limit, passed, statuses

from .helpers import (
    ASYNC_VALKEY,
    BUILT_IN,
    DJANGO_REDIS,
    UNAWAITED_CLOSE,
    VALKEY,
    everything_works,
    program_of,
    start_cluster,
)

pytestmark = [pytest.mark.slow, UNAWAITED_CLOSE]


@pytest.mark.parametrize("build", ["redis-6.2", "redis-newest", "valkey"])
def test_other_builds(db, client, settings, running, build):
    server = running(Redis(program=program_of(build)))
    settings.CACHES = server.caches()
    everything_works(client)
    server.client.config_set("maxmemory", 1)
    assert "maxmemory" in stores.failure()
    assert statuses(client, "/api/plain/", 4, REMOTE_ADDR="192.0.2.2") == [200, 200, 200, 429]


@pytest.mark.parametrize("backend", [DJANGO_REDIS, BUILT_IN, VALKEY, ASYNC_VALKEY])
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
    monkeypatch.setattr(shared, "monotonic", lambda: clock.now().timestamp())
    nodes = start_cluster(running, 3)
    settings.CLUSTER_PORT = nodes[0].port
    configure(REDIS_CLIENT="tests.project.hooks.cluster", STORE_TIMEOUT=5)
    everything_works(client)

    limiter = Limiter("x", "5/h")
    assert sum(in_parallel(lambda n: bool(limiter.hit(n % 30)), 600)) == 150
    assert all(node.client.dbsize() for node in nodes)
    source, target = (node.run("redis-cli", "-p", node.port, "cluster", "myid").strip() for node in nodes[:2])
    moving = ["--cluster-from", source, "--cluster-to", target, "--cluster-slots", 2000, "--cluster-yes"]
    nodes[0].run("redis-cli", "--cluster", "reshard", f"127.0.0.1:{nodes[0].port}", *moving)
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


@pytest.mark.parametrize("backend", [DJANGO_REDIS, VALKEY])
def test_sentinel_fails_over_in_mid_traffic(db, client, settings, running, backend):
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
    package = backend.partition(".")[0]
    options = {
        "CLIENT_CLASS": f"{package}.client.SentinelClient",
        "CONNECTION_FACTORY": f"{package}.pool.SentinelConnectionFactory",
        "SENTINELS": [("127.0.0.1", sentinel.port)],
    }
    settings.CACHES = master.caches(backend, LOCATION="redis://main/0", OPTIONS=options)
    limit("100/h")
    assert passed(client, "/api/plain/", 60) == 60
    until(lambda: replica.client.info()["master_repl_offset"] == master.client.info()["master_repl_offset"])
    master.kill()

    def served_and_recovered():
        assert client.get("/api/plain/", REMOTE_ADDR="192.0.2.1").status_code in (200, 429)
        return not stores.failure()

    until(served_and_recovered, 60)
    assert passed(client, "/api/plain/", 60) == 40
