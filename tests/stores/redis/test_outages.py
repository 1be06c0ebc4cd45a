import socket

import pytest

from django_ratelimit_plans import signals, stores, usage
from django_ratelimit_plans.stores.redis import pool
from tests.servers import free_port
from tests.shortcuts import ENTRY_POINTS, limit, passed, statuses

pytestmark = pytest.mark.usefixtures("db", "clock")
FAULTS = {
    "refused": (lambda r: r.kill(), lambda r: r.start()),
    "frozen": (lambda r: r.freeze(), lambda r: r.thaw()),
    "full": (lambda r: r.client.config_set("maxmemory", 1), lambda r: r.client.config_set("maxmemory", 0)),
    "read-only": (
        lambda r: r.client.replicaof("127.0.0.1", free_port()),
        lambda r: r.client.replicaof("no", "one"),
    ),
}


@pytest.fixture
def heard():
    events = []

    def listen(signal, **kwargs):
        events.append("failed" if signal is signals.store_failed else "recovered")

    for signal in (signals.store_failed, signals.store_recovered):
        signal.connect(listen)
    yield events
    for signal in (signals.store_failed, signals.store_recovered):
        signal.disconnect(listen)


@pytest.mark.parametrize("fault", FAULTS)
def test_limits_go_on_locally_and_redis_is_back_within_five_seconds(
    own_redis, client, clock, heard, caplog, configure, fault
):
    spoil, mend = FAULTS[fault]
    configure(STORE_TIMEOUT=1)
    limit("3/h")
    client.get("/api/plain/", REMOTE_ADDR="192.0.2.1")
    spoil(own_redis)
    for _ in range(3):
        seen = statuses(client, "/api/plain/", 5)
        clock.advance(4)
    assert seen == [429] * 5
    mend(own_redis)
    clock.advance(1)
    assert client.get("/api/plain/").status_code == 200
    assert usage("127.0.0.1")[0].used <= 2  # a call that timed out may have run once, but never twice
    assert heard == ["failed", "recovered"]
    assert len([record for record in caplog.records if record.name == "django_ratelimit_plans"]) == 2


def test_only_one_request_waits_for_a_frozen_redis_and_only_for_the_timeout(
    own_redis, client, configure, monkeypatch
):
    configure(STORE_TIMEOUT=0.7)
    limit("99/h")
    client.get("/api/plain/")
    own_redis.freeze()
    waits, receive = [], socket.socket.recv_into
    monkeypatch.setattr(
        socket.socket, "recv_into", lambda s, *a: waits.append(s.gettimeout()) or receive(s, *a)
    )
    assert passed(client, "/api/plain/", 20) == 20
    assert waits == [0.7]


@pytest.mark.parametrize(
    "upset", [lambda r: r.client.script_flush(), lambda r: r.client.client_kill_filter(_type="normal")]
)
def test_flushed_scripts_and_dropped_connections_are_no_outage(own_redis, client, heard, monkeypatch, upset):
    limit("3/h")
    client.get("/api/plain/")
    upset(own_redis)
    monkeypatch.setattr(pool, "monotonic", lambda now=pool.monotonic: now() + 1)
    assert (passed(client, "/api/plain/", 5), heard) == (2, [])


@pytest.mark.parametrize(
    ("mode", "request_gets", "login_gets"), [("local", 429, 429), ("allow", 200, 401), ("deny", 503, 503)]
)
def test_the_three_modes(own_redis, client, configure, mode, request_gets, login_gets):
    configure(ON_STORE_FAILURE=mode)
    limit("1/h")
    own_redis.kill()
    assert [statuses(client, path, 2)[-1] for path in ENTRY_POINTS] == [request_gets] * 3
    assert client.get("/free/").status_code == 200
    assert [client.post("/password/", {"username": "a", "password": "b"}) for _ in range(6)][
        -1
    ].status_code == login_gets


def test_a_quota_counted_during_an_outage_is_added_once_afterwards(own_redis, client, clock):
    limit("100/month")
    passed(client, "/api/plain/", 9)
    clock.advance(10)
    passed(client, "/api/plain/", 1)
    own_redis.kill()
    assert stores.failure()
    assert passed(client, "/api/plain/", 20) == 20
    own_redis.start()
    clock.advance(5)
    passed(client, "/api/plain/", 2)
    assert usage("127.0.0.1")[0].used == 32
