"""What the tests of the ways to reach Redis share."""

import select
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest

from django_ratelimit_plans import stores, testing, unlock, usage
from django_ratelimit_plans.core.specs import ALGORITHMS
from tests.servers import ROOT, Redis, free_port, missing, until
from tests.shortcuts import limit, passed

DJANGO_REDIS = "django_redis.cache.RedisCache"
BUILT_IN = "django.core.cache.backends.redis.RedisCache"
VALKEY = "django_valkey.cache.ValkeyCache"
ASYNC_VALKEY = "django_valkey.async_cache.cache.AsyncValkeyCache"
CLUSTER_VALKEY = "django_valkey.cluster_cache.cache.ClusterValkeyCache"
# Django closes each cache after a request, and does not await the async one.
UNAWAITED_CLOSE = pytest.mark.filterwarnings("ignore:coroutine .*close. was never awaited")


def everything_works(client):
    assert stores.store_kind() == "redis"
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
    assert not stores.fallback._counters


def program_of(build):
    program = ROOT / ".servers" / build / "bin" / "redis-server"
    if not program.exists():
        missing(f"{program} is not installed; .ci/run shows how to get it from conda-forge")
    return program


def start_cluster(running, count, *lines):
    """Masters only, with an equal share of the slots each."""
    bus_ports = [free_port() for _ in range(count)]
    nodes = [running(Redis("cluster-enabled yes", f"cluster-port {port}", *lines)) for port in bus_ports]
    for index, node in enumerate(nodes):
        cluster(node, "SET-CONFIG-EPOCH", index + 1)
        cluster(node, "ADDSLOTSRANGE", 16384 * index // count, 16384 * (index + 1) // count - 1)
        if index:
            cluster(node, "MEET", "127.0.0.1", nodes[0].port, bus_ports[0])
    until(lambda: all(b"cluster_state:ok" in cluster(node, "INFO") for node in nodes))
    return nodes


def cluster(node, *arguments):
    return node.client.execute_command("CLUSTER", *arguments)


class Proxy(ThreadingTCPServer):
    """Relays to a loopback port, but gives its own answer to a request that has a word of `answers` in it.

    An empty answer hangs up.
    """

    daemon_threads = True

    def __init__(self, target=None, answers=()):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.port, self.target, self.answers = self.server_address[1], target, dict(answers)
        self.url = f"redis://127.0.0.1:{self.port}/0"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Relay(BaseRequestHandler):
    def handle(self):
        client = self.request
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target)) as redis:
            while data := (sender := select.select([client, redis], [], [])[0][0]).recv(65536):
                answers = [answer for word, answer in self.server.answers.items() if word in data]
                if sender is redis:
                    client.sendall(data)
                elif not answers:
                    redis.sendall(data)
                elif answers[0]:
                    client.sendall(answers[0])
                else:
                    return
