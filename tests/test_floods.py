import gc
import sys

import pytest
from django.db.models import Sum

from django_ratelimit_plans import Limiter, ratelimit, stores
from django_ratelimit_plans.core.bounded import BoundedDict
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Violation

from .rules import limit, ok, passed

pytestmark = pytest.mark.usefixtures("db", "clock")


@pytest.mark.slow
@pytest.mark.parametrize(("addresses", "rows"), [(1, 1), (100_000, 999)])
def test_100_000_refusals_make_few_rows_true_totals_and_no_growth(redis, rf, client, clock, addresses, rows):
    view, blocks = ratelimit("0/m", key="ip")(ok), []
    for number in range(100_000):
        host = number % addresses
        view(rf.get("/", REMOTE_ADDR=f"10.{host >> 16}.{host >> 8 & 255}.{host & 255}"))
        writer.write_due()
        if number in (30_000, 99_999):
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    clock.advance(1)
    client.get("/free/")
    assert (Violation.objects.count(), Violation.objects.aggregate(n=Sum("count"))["n"]) == (rows, 100_000)
    assert blocks[1] - blocks[0] < 30_000  # a leak would hold at least one block a request


def calls_to(redis):
    return redis.client.info("commandstats")["cmdstat_evalsha"]["calls"]


def test_a_flood_is_refused_from_memory_for_at_most_a_second(redis, clock):
    limiter = Limiter("x", "1/10s", algorithm="fixed_window")
    for _ in range(30):
        limiter.hit("a")
    before = calls_to(redis)
    clock.advance(0.9)
    assert {limiter.hit("a").retry_after for _ in range(100)} == {10}
    assert calls_to(redis) == before
    redis.client.flushall()
    clock.advance(0.1)
    assert limiter.hit("a")


def test_memory_never_refuses_past_the_true_wait_or_after_a_reset(redis, clock):
    limiter = Limiter("x", "1/s", algorithm="fixed_window")
    limiter.hit("a")
    clock.advance(0.7)
    assert not any(limiter.hit("a") for _ in range(50))
    clock.advance(0.3)
    assert sum(bool(limiter.hit("a")) for _ in range(50)) == 1
    limiter.reset("a")
    assert limiter.hit("a")


def test_ordinary_refusals_always_ask_redis(redis, clock):
    limiter = Limiter("x", "1/h")
    for _ in range(100):
        limiter.hit("a")
        clock.advance(0.1)
    redis.client.flushall()
    assert limiter.hit("a")


def test_new_keys_do_not_wash_a_login_lock_out_of_memory(client, monkeypatch):
    for table in ("_counters", "_failures", "_locks"):
        monkeypatch.setattr(stores.get_store(), table, BoundedDict(20))

    def guess(name, address):
        return client.post(
            "/password/", {"username": name, "password": "no"}, REMOTE_ADDR=address
        ).status_code

    limit("9/m")
    assert [guess("sam", "192.0.2.1") for _ in range(6)][-1] == 429
    for number in range(50):
        guess(f"name{number}", f"10.0.0.{number}")
        passed(client, "/api/plain/", 1, REMOTE_ADDR=f"10.0.0.{number}")
    assert len(stores.get_store()._counters) == len(stores.get_store()._failures) == 20
    assert guess("sam", "192.0.2.1") == 429


@pytest.mark.parametrize("junk", ["," * 100_000, "a" * 100_000, "\xff\x00%", "[" * 9999], ids=range(4))
def test_oversized_and_malformed_input_is_counted_like_any_other(client, configure, junk):
    configure(TRUSTED_PROXIES=1)
    limit("1/m", per="ip+header:X-Team+get:q")
    client.cookies["ratelimit_device"] = "x:y:" + junk[-50:].replace("\x00", "")
    meta = {
        "HTTP_X_FORWARDED_FOR": junk,
        "HTTP_X_TEAM": junk,
        "HTTP_ACCEPT": junk,
        "QUERY_STRING": f"q={junk}",
    }
    assert [client.get("/api/" + "a/" * 20_000, **meta).status_code for _ in range(2)] == [404, 429]
    assert client.post("/password/", {"username": "a" * 100_000, "password": junk}, **meta).status_code == 401
