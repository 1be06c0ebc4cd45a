"""Finding a cluster, finding its nodes, and following a slot that moves."""

import time
from contextlib import ExitStack

import pytest
from redis import RedisCluster
from valkey import ValkeyCluster

from django_ratelimit_plans import Limiter, stores, testing
from django_ratelimit_plans.core.operations import (
    CONSUME,
    FIXED_WINDOW,
    PEEK,
    QUOTA,
    LedgerTotal,
    LimitSpec,
    Operation,
    QuotaOptions,
)
from django_ratelimit_plans.stores import shared
from django_ratelimit_plans.stores.redis import cluster as cluster_module
from tests.servers import Redis, until
from tests.shortcuts import limit, passed

from .helpers import (
    BUILT_IN,
    CLUSTER_VALKEY,
    DJANGO_REDIS,
    VALKEY,
    Proxy,
    cluster,
    everything_works,
    start_cluster,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("db")]
either_client = pytest.mark.parametrize("kind", [RedisCluster, ValkeyCluster])


@pytest.fixture(scope="module")
def clusters():
    with ExitStack() as stack:
        yield start_cluster(stack.enter_context, 1), start_cluster(stack.enter_context, 3)


@pytest.fixture
def lone(clusters):
    [node] = clusters[0]
    node.client.flushall()
    return node


@pytest.fixture
def nodes(clusters):
    for node in clusters[1]:
        node.client.flushall()
        node.client.config_set("cluster-preferred-endpoint-type", "ip")
    return clusters[1]


@pytest.fixture(autouse=True)
def _no_outage(request, caplog):
    yield
    if "expected_outage" not in request.fixturenames:
        assert [record.message for record in caplog.get_records("call") if record.levelname == "ERROR"] == []


@pytest.fixture
def expected_outage(clock, monkeypatch):
    monkeypatch.setattr(shared, "monotonic", lambda: clock.now().timestamp())


class Migration:
    """Starts to move the slot of the only client that has counters."""

    def __init__(self, nodes):
        self.nodes = nodes
        self.source, key = next(
            (node, key) for node in nodes for key in node.client.scan_iter() if b"{news}" not in key
        )
        self.target = next(node for node in nodes if node is not self.source)
        self.slot = cluster(self.source, "KEYSLOT", key)
        cluster(self.target, "SETSLOT", self.slot, "IMPORTING", cluster(self.source, "MYID"))
        cluster(self.source, "SETSLOT", self.slot, "MIGRATING", cluster(self.target, "MYID"))

    def move_keys(self, count=100):
        for key in cluster(self.source, "GETKEYSINSLOT", self.slot, count):
            self.source.client.migrate("127.0.0.1", self.target.port, key, 0, 5000)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.move_keys()
        for node in dict.fromkeys([self.target, *self.nodes]):
            cluster(node, "SETSLOT", self.slot, "NODE", cluster(self.target, "MYID"))
        until(lambda: len({cluster_info(node)["cluster_current_epoch"] for node in self.nodes}) == 1)


def cluster_info(node):
    return dict(line.split(":") for line in cluster(node, "INFO").decode().split())


@pytest.mark.parametrize("backend", [DJANGO_REDIS, BUILT_IN, VALKEY])
def test_one_address_in_cluster_mode_as_a_plain_cache(lone, client, settings, backend):
    settings.CACHES = lone.caches(backend)
    everything_works(client)


def test_a_lone_node_is_reached_as_the_cache_is_whatever_it_announces(lone, client, settings, running):
    slots = b"*1\r\n*3\r\n:0\r\n:16383\r\n*2\r\n$9\r\n127.0.0.1\r\n:%d\r\n"
    closed = running(Proxy(lone.port, {b"": b""}))
    settings.CACHES = lone.caches(LOCATION=running(Proxy(lone.port, {b"SLOTS": slots % closed.port})).url)
    everything_works(client)


@pytest.mark.parametrize("backend", [DJANGO_REDIS, VALKEY, CLUSTER_VALKEY])
@pytest.mark.parametrize("prefix", ["", "{shop}"])
def test_a_cache_that_names_one_node_of_three(nodes, client, settings, backend, prefix):
    settings.CACHES = nodes[1].caches(backend, KEY_PREFIX=prefix)
    everything_works(client)


def test_a_new_process_resets_every_node(nodes, settings):
    settings.CACHES = nodes[0].caches()
    for number in range(30):
        Limiter("x", "1/h").hit(number)
    assert all(node.client.dbsize() for node in nodes)
    stores.clear_cached_stores()
    testing.reset()
    assert not any(node.client.dbsize() for node in nodes)


def test_an_address_that_turns_into_a_cluster(nodes, client, settings, running, clock, expected_outage):
    plain = running(Redis())
    proxy = running(Proxy(plain.port))
    settings.CACHES = plain.caches(LOCATION=proxy.url)
    assert not stores.failure()
    proxy.target = nodes[0].port
    plain.kill()
    for number in range(30):
        Limiter("x", "1/h").hit(number)
        clock.advance(1)
    assert all(node.client.dbsize() for node in nodes)


@pytest.mark.parametrize("backend", [DJANGO_REDIS, VALKEY, CLUSTER_VALKEY])
@pytest.mark.parametrize("endpoint_type", ["ip", "unknown-endpoint"])
def test_a_slot_in_mid_migration(nodes, client, settings, backend, endpoint_type):
    for node in nodes:
        node.client.config_set("cluster-preferred-endpoint-type", endpoint_type)
    settings.CACHES = nodes[0].caches(backend)
    limit("7/h")
    assert passed(client, "/api/plain/", 2) == 2
    with Migration(nodes) as migration:
        migration.move_keys()
        migration.target.client.script_flush()
        assert passed(client, "/api/plain/", 2) == 2
    assert passed(client, "/api/plain/", 5) == 3


def test_a_call_whose_keys_are_half_moved_waits_for_the_rest(nodes, client, settings, monkeypatch):
    settings.CACHES = nodes[0].caches()
    limit("3/h", "a")
    limit("9/h", "b")
    client.get("/api/plain/")
    with Migration(nodes) as migration:
        migration.move_keys(1)
        monkeypatch.setattr(cluster_module, "sleep", lambda seconds: migration.move_keys())
        assert passed(client, "/api/plain/", 5) == 2


def test_keys_that_stay_half_moved_are_an_outage(nodes, client, settings, configure, expected_outage):
    settings.CACHES = nodes[0].caches()
    configure(ON_STORE_FAILURE="deny", STORE_TIMEOUT=0.5)
    limit("3/h", "a")
    limit("9/h", "b")
    client.get("/api/plain/")
    with Migration(nodes) as migration:
        migration.move_keys(1)
        assert client.get("/api/plain/").status_code == 503
        assert "TRYAGAIN" in stores.failure()


@either_client
def test_address_remap_applies_to_the_map_and_to_redirects(nodes, client, configure, running, kind):
    proxies = {node.port: running(Proxy(node.port)) for node in nodes}

    def remap(address):
        return "127.0.0.1", proxies[address[1]].port

    configure(REDIS_CLIENT=lambda: kind("127.0.0.1", proxies[nodes[0].port].port, address_remap=remap))
    limit("3/h")
    client.get("/api/plain/")
    with Migration(nodes) as migration:
        migration.move_keys()
        assert passed(client, "/api/plain/", 5) == 2
    assert set(stores.get_store()._topology.server._pools) <= {remap(("", port)) for port in proxies}


@pytest.mark.parametrize(("kind", "option"), [(RedisCluster, "redis"), (ValkeyCluster, "valkey")])
def test_a_cluster_clients_connect_function_runs(nodes, configure, kind, option):
    def choose_name(connection):
        connection.send_command("CLIENT", "SETNAME", option)
        connection.read_response()

    options = {f"{option}_connect_func": choose_name}
    configure(REDIS_CLIENT=lambda: kind("127.0.0.1", nodes[0].port, **options))
    assert not stores.failure()
    for node in nodes:
        assert (option, "eval") in [(each["name"], each["cmd"]) for each in node.client.client_list()]


@pytest.mark.parametrize(("rule", "named"), [("-lpush", "LPUSH"), ("-asking", "asking")])
def test_a_permission_that_only_one_node_denies(nodes, settings, rule, named):
    for node in nodes:
        node.client.execute_command("ACL", "SETUSER", "site", "reset", "on", ">secret", "~*", "+@all")
    settings.CACHES = nodes[0].caches(LOCATION=nodes[0].url.replace("//", "//site:secret@"))
    for node in nodes:
        node.client.execute_command("ACL", "SETUSER", "site", rule)
        assert named in stores.failure()
        node.client.execute_command("ACL", "SETUSER", "site", "+@all")
        assert not stores.failure()


def test_charges_that_another_slot_refused_hide_no_use_that_the_counter_has_missed(nodes, settings):
    settings.CACHES = nodes[0].caches()
    now, store = time.time_ns() // 1_000_000, stores.get_store()

    def quota(action, ledger=None):
        options = QuotaOptions(now, now + 86_400_000, ledger=ledger)
        return {"{own}q": Operation(LimitSpec(QUOTA, 100, 86_400_000, 100), action, 1, quota=options)}

    store.run(quota(PEEK, LedgerTotal()))
    for _ in range(5):
        closed = Operation(LimitSpec(FIXED_WINDOW, 0, 1000, 0), CONSUME, 1)
        assert not store.run({**quota(CONSUME), "{all}r": closed}).admitted
    assert store.run(quota(PEEK, LedgerTotal(used=8))).results[0].used == 8
