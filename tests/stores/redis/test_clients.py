"""Either library's clients, the options that we take from them, and whatever they raise."""

import inspect
import json
import os
import subprocess
import sys

import gevent
import pytest
import redis as redis_py
import valkey
from django.core.exceptions import ImproperlyConfigured
from redis import asyncio as async_redis

from django_ratelimit_plans import Limiter, stores
from django_ratelimit_plans.core.errors import StoreError
from tests.servers import ROOT, Redis
from tests.shortcuts import fail, limit, statuses

from .helpers import ASYNC_VALKEY, BUILT_IN, DJANGO_REDIS, UNAWAITED_CLOSE, VALKEY, Proxy, everything_works

pytestmark = [pytest.mark.usefixtures("db"), UNAWAITED_CLOSE]
either_library = pytest.mark.parametrize("library", [redis_py, valkey], ids=["redis", "valkey"])


def client_of(library, port, **options):
    """A function for REDIS_CLIENT."""
    return lambda: library.from_url(f"redis://127.0.0.1:{port}", **options)


def assert_outage(client, cause=""):
    limit("1/h")
    assert statuses(client, "/api/plain/", 2) == [200, 429]
    assert fail(1) == [401]
    assert (failure := stores.failure())
    assert cause in failure


def broken(*arguments):
    raise KeyError("no token")


@pytest.mark.parametrize("backend", [VALKEY, ASYNC_VALKEY])
def test_django_valkey(redis, client, settings, backend):
    settings.CACHES = redis.caches(backend)
    everything_works(client)


@pytest.mark.parametrize("library", [valkey, async_redis], ids=["valkey", "async"])
def test_other_clients_in_redis_client(redis, client, configure, library):
    configure(REDIS_CLIENT=client_of(library, redis.port))
    everything_works(client)


@pytest.mark.parametrize("backend", [DJANGO_REDIS, VALKEY])
def test_a_sharded_cache_is_refused_if_it_is_named(redis, settings, configure, backend):
    options = {"CLIENT_CLASS": f"{backend.partition('.')[0]}.client.ShardClient"}
    settings.CACHES = redis.caches(backend, OPTIONS=options)
    assert stores.store_kind() != "redis"
    configure(CACHE="default")
    with pytest.raises(ImproperlyConfigured, match="without sharding"):
        stores.get_store()


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "printed"), [(VALKEY, "works in redis"), (BUILT_IN, "Install")])
def test_without_redis_py(redis, backend, printed):
    code = (
        "import sys; sys.modules['redis'] = None; import django; django.setup();"
        "from django_ratelimit_plans import stores;"
        "print(stores.failure() or 'works in ' + stores.store_kind())"
    )
    env = {**os.environ, "TEST_SETTINGS": json.dumps({"CACHES": redis.caches(backend)})}
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=env, capture_output=True, text=True)
    assert printed in done.stdout, done.stderr


@either_library
def test_a_credential_provider_that_raises(redis, client, configure, library):
    provider = type("Provider", (library.CredentialProvider,), {"get_credentials": broken})()
    configure(REDIS_CLIENT=client_of(library, redis.port, credential_provider=provider))
    assert_outage(client, "KeyError: 'no token'")


@pytest.mark.parametrize(("function", "cause"), [(broken, "no token"), (lambda: None, "Redis client")])
def test_a_redis_client_function_that_gives_no_client(client, configure, function, cause):
    configure(REDIS_CLIENT=function)
    assert_outage(client, cause)


def test_a_valkey_client_whose_server_dies(own_redis, client, configure):
    configure(REDIS_CLIENT=client_of(valkey, own_redis.port))
    assert not stores.failure()
    own_redis.kill()
    assert_outage(client, "ConnectionError")


@either_library
@pytest.mark.parametrize("reply", [b"+OK", b"+Y", b":1", b"$-1", b"*0", b"$x", b"HTTP/1.1 400", b"-MOVED x"])
def test_a_reply_that_makes_no_sense(redis, client, configure, running, library, reply):
    proxy = running(Proxy(redis.port, {b"EVALSHA": reply + b"\r\n"}))
    configure(REDIS_CLIENT=client_of(library, proxy.port))
    assert_outage(client)


@pytest.mark.parametrize(
    ("command", "job"),
    [
        (b"EVALSHA", lambda store: store.changes_since("")),
        (b"EVALSHA", lambda store: store.index_list("locks", 1)),
        (b"EVALSHA", lambda store: store.open_journals()),
        (b"HGETALL", lambda store: store.read_journal("a")),
        (b"SCAN", lambda store: store.clear()),
        (b"LPUSH", lambda store: store.check()),
    ],
)
@pytest.mark.parametrize("reply", [b":1\r\n", b"*2\r\n$1\r\n\xff\r\n$1\r\n\xff\r\n"])
def test_any_job_whose_reply_makes_no_sense(redis, configure, running, command, job, reply):
    configure(REDIS_CLIENT=client_of(redis_py, running(Proxy(redis.port, {command: reply})).port))
    with pytest.raises(StoreError, match="Cannot"):
        job(stores.get_store())


@either_library
def test_an_interrupted_call_leaves_its_reply_to_no_other(redis, configure, library):
    interrupted, armed = [], []

    class Interruptible(library.Connection):
        def read_response(self, *args, **kwargs):
            if armed and not interrupted:
                interrupted.append(self)
                raise gevent.Timeout
            return super().read_response(*args, **kwargs)

    configure(REDIS_CLIENT=client_of(library, redis.port, connection_class=Interruptible))
    limiter = Limiter("x", "1/h")
    limiter.hit("spent")
    armed.append(True)
    with pytest.raises(gevent.Timeout):
        limiter.hit("spent")
    assert interrupted[0]._sock is None
    assert limiter.hit("fresh")


@either_library
def test_a_connect_function_logs_in(own_redis, client, configure, library):
    def log_in(connection):
        connection.password = "secret"
        connection.on_connect()

    own_redis.client.config_set("requirepass", "secret")
    configure(REDIS_CLIENT=client_of(library, own_redis.port))
    assert "AuthenticationError" in stores.failure()
    configure(REDIS_CLIENT=client_of(library, own_redis.port, **{f"{library.__name__}_connect_func": log_in}))
    everything_works(client)


def test_an_async_connect_function_is_named_as_the_cause(redis, client, settings):
    async def log_in(connection):
        await connection.on_connect()

    options = {"CONNECTION_POOL_KWARGS": {"valkey_connect_func": log_in}}
    settings.CACHES = redis.caches(ASYNC_VALKEY, OPTIONS=options)
    assert_outage(client, "async connect function")


@pytest.mark.filterwarnings("ignore:.*lib_(name|version):DeprecationWarning")
@either_library
@pytest.mark.parametrize("options", [{"driver_info": None}, {"lib_name": None, "lib_version": None}])
def test_a_proxy_that_hangs_up_as_twemproxy_does(redis, client, configure, running, library, options):
    if not options.keys() <= inspect.signature(library.Redis).parameters.keys():
        pytest.skip("This library has no such option.")
    proxy = running(Proxy(redis.port, dict.fromkeys([b"SETINFO", b"CLUSTER", b"\nINFO"], b"")))
    configure(REDIS_CLIENT=client_of(library, proxy.port))
    assert stores.failure()
    configure(REDIS_CLIENT=client_of(library, proxy.port, **options))
    everything_works(client)


@pytest.mark.skipif(
    "force_master_ip" not in inspect.signature(redis_py.Sentinel).parameters, reason="redis-py is too old."
)
def test_sentinels_force_master_ip(client, configure, running):
    master, hosts = running(Redis()), set()
    sentinel = running(Redis(f"sentinel monitor main 127.0.0.1 {master.port} 1", sentinel=True))

    def note_host(connection):
        hosts.add(connection.host)
        connection.on_connect()

    manager = redis_py.Sentinel([("127.0.0.1", sentinel.port)], force_master_ip="localhost")
    configure(REDIS_CLIENT=lambda: manager.master_for("main", redis_connect_func=note_host))
    everything_works(client)
    assert hosts == {"localhost"}
