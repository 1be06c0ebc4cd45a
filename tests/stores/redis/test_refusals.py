import pytest

from django_ratelimit_plans import Limiter

pytestmark = pytest.mark.usefixtures("db", "clock")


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
