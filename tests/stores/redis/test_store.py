"""What is particular to Redis: round trips, keys and the two cache backends."""

import pytest
from django.core.cache import cache

from django_ratelimit_plans import Limiter, testing
from django_ratelimit_plans.core.specs import ALGORITHMS
from django_ratelimit_plans.models import Violation
from tests.shortcuts import endpoint, limit, passed

pytestmark = pytest.mark.usefixtures("db")


@pytest.mark.parametrize("path", ["/api/plain/", "/api/drf/", "/api/all-three/", "/api/decorated/"])
def test_a_warm_request_makes_one_round_trip_and_no_query(
    redis, client, clock, django_assert_num_queries, path
):
    endpoint(cost=500)
    limit("10/s", "a")
    limit("9000/h", "b", counts="cost", algorithm="sliding_log")
    limit("100/month", "c", per="global")
    client.get(path)
    with django_assert_num_queries(0):
        assert redis.commands_during(lambda: client.get(path)) == ["EVALSHA"]


@pytest.mark.parametrize(
    "backend", ["django_redis.cache.RedisCache", "django.core.cache.backends.redis.RedisCache"]
)
def test_every_key_has_the_prefix_a_hash_tag_and_an_expiry(redis, settings, client, backend):
    settings.CACHES = redis.caches(backend, KEY_PREFIX="shop")
    for algorithm in ALGORITHMS:
        limit("2/d", algorithm, algorithm=algorithm)
    assert passed(client, "/api/plain/", 2) == 1  # the leaky bucket would wait half a day
    for _ in range(5):
        client.post("/password/", {"username": "sam", "password": "wrong"})
    keys = redis.client.keys()
    assert len(keys) > len(ALGORITHMS)
    assert all(key.startswith(b"shop:rl:") and b"{" in key and redis.client.pttl(key) > 0 for key in keys)


def test_a_credential_used_as_a_key_is_never_kept_in_clear(redis, client):
    limit("1/m", per="header:X-Api-Key")
    assert passed(client, "/api/plain/?secret", 2, headers={"X-Api-Key": "secret"}) == 1
    assert "secret" not in str([redis.client.keys(), Violation.objects.values().get()])


def test_reset_deletes_our_keys_and_no_others(redis):
    cache.set("theirs", 1)
    redis.client.set("rl:theirs", 1)
    Limiter("x", "1/m").hit("a")
    testing.reset()
    assert sorted(redis.client.keys()) == [b":1:theirs", b"rl:theirs"]


def test_a_worker_whose_clock_is_a_minute_ahead_agrees(redis, monkeypatch):
    limiter = Limiter("x", "1/30s", algorithm="fixed_window")
    limiter.hit("a")
    now = redis.client.time()[0]
    monkeypatch.setattr("django_ratelimit_plans.core.clock.time_ns", lambda: (now + 60) * 10**9)
    assert not limiter.hit("a")
