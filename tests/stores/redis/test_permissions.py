"""The ACL line in docs/redis.md is enough, and whatever is missing from it is named."""

import re

import pytest

from django_ratelimit_plans import stores
from tests.servers import ROOT, Redis
from tests.shortcuts import limit, passed

from .helpers import everything_works, program_of, start_cluster

pytestmark = pytest.mark.usefixtures("db")
LINE = re.search(r"^ACL SETUSER .*", (ROOT / "docs/redis.md").read_text(), re.MULTILINE)[0].split()
USER, PASSWORD = LINE[2], next(word[1:] for word in LINE if word.startswith(">"))
COMMANDS = {word[1:] for word in LINE if word.startswith("+")}
ONLY_ON_CLUSTER = {"asking", "cluster|slots"}
OTHER_BUILDS = [
    pytest.param(build, marks=pytest.mark.slow) for build in ("redis-6.2", "redis-newest", "valkey")
]
CONNECTION_OPTIONS = "1?client_name=site"  # these need SELECT and CLIENT SETNAME


@pytest.fixture(params=["", *OTHER_BUILDS])
def server(request, running, settings):
    server = running(Redis(program=request.param and program_of(request.param)))
    set_user(server)
    settings.CACHES = server.caches(LOCATION=url_of(server, CONNECTION_OPTIONS))
    return server


def set_user(server, *changes):
    server.client.execute_command(*LINE[:3], "reset", *LINE[3:], *changes)
    stores.clear_cached_stores()


def url_of(server, options="0"):
    return f"redis://{USER}:{PASSWORD}@127.0.0.1:{server.port}/{options}"


def does_every_job(client):
    everything_works(client)
    store = stores.get_store()
    limit("100/s", "leak", algorithm="leaky_bucket")
    assert passed(client, "/api/plain/", 1, REMOTE_ADDR="192.0.2.7") == 1
    journals = store.open_journals()
    assert sum(sum(store.read_journal(journal.id).values()) for journal in journals) >= 1
    for journal in journals:
        store.delete_journal(journal.id)
    cursor, _ = store.changes_since("")
    store.publish_change("rules")
    assert store.changes_since(cursor)[1] == ["rules"]


def denials(server):
    """Libraries send CLIENT SETINFO, and carry on if it is denied."""
    entries = server.client.execute_command("ACL", "LOG")
    denied = {dict(zip(entry[::2], entry[1::2], strict=True))[b"object"] for entry in entries}
    return denied - {b"client", b"client|setinfo"}


def test_the_line_is_enough(server, client, clock):
    does_every_job(client)
    assert not denials(server)


@pytest.mark.slow
def test_the_line_is_enough_on_a_cluster(running, settings, client, clock):
    nodes = start_cluster(running, 3)
    for node in nodes:
        set_user(node)
    settings.CACHES = nodes[0].caches(LOCATION=url_of(nodes[0]))
    does_every_job(client)
    assert not any(map(denials, nodes))


def test_the_line_has_every_command_in_the_source():
    files = (ROOT / "django_ratelimit_plans/stores/redis").rglob("*.*")
    source = "".join(file.read_text() for file in files if file.suffix in (".lua", ".py"))
    used = {name.lower() for name in re.findall(r"""(?:call\('|command\(b")([A-Z]+)""", source)}
    assert {"time", "hgetall"} <= used <= {command.partition("|")[0] for command in COMMANDS}


def test_each_missing_command_is_named(server):
    for command in COMMANDS - ONLY_ON_CLUSTER:
        server.client.execute_command(*LINE[:3], "reset", *[w for w in LINE[3:] if w != f"+{command}"])
        stores.clear_cached_stores()
        assert re.search(rf"(\+|run the '){command.partition('|')[0]}\b", stores.failure()), command


def test_missing_commands_are_named_together_and_during_the_outage(server, client):
    set_user(server, "-time", "-@hash")
    limit("1/h")
    assert passed(client, "/api/plain/", 2) == 1
    assert stores.failure() == (
        "The Redis user may not run HGETALL, HINCRBY, TIME. Add this to its ACL: +hgetall +hincrby +time"
    )


def test_a_key_pattern_that_misses_the_caches_prefix(server, settings):
    settings.CACHES = server.caches(LOCATION=url_of(server), KEY_PREFIX="shop")
    assert stores.failure().endswith("keys that begin with 'shop:rl:'. Add this to its ACL: ~shop:rl:*")
    set_user(server, "~shop:rl:*")
    assert not stores.failure()


def test_the_check_leaves_no_key_and_no_error_in_the_statistics(server, settings):
    settings.CACHES = server.caches(LOCATION=url_of(server))
    stores.failure()
    server.client.config_resetstat()
    assert not stores.failure()
    assert not server.client.keys("*acl*")
    assert not server.client.info("errorstats")
