"""The contract of a store, on each of them."""

import pytest
from asgiref.sync import async_to_sync

from django_ratelimit_plans import Limiter
from django_ratelimit_plans.core.operations import CONSUME, PEEK, Operation
from django_ratelimit_plans.core.rates import parse_rate
from django_ratelimit_plans.core.specs import build_spec

pytestmark = pytest.mark.usefixtures("store")
REFUSING = ["sliding_window", "fixed_window", "sliding_log", "token_bucket"]


def passes(limiter, count, key="a"):
    return sum(bool(limiter.hit(key)) for _ in range(count))


def test_sliding_window_weighs_the_previous_window(clock):
    limiter = Limiter("x", "100/m")
    limiter.hit("a", 60)
    clock.advance(90)
    assert limiter.hit("a", 30).remaining == 40


def test_sliding_window_of_one_passes_just_after_a_minute(clock):
    limiter = Limiter("x", "1/m")
    limiter.hit("a")
    clock.advance(60)
    assert not limiter.hit("a")
    clock.advance(0.001)
    assert limiter.hit("a")


def test_fixed_window(clock):
    limiter = Limiter("x", "5/m", algorithm="fixed_window")
    assert passes(limiter, 6) == 5
    clock.advance(59)
    assert limiter.hit("a").retry_after == 1
    clock.advance(1)
    assert passes(limiter, 6) == 5


def test_sliding_log(clock):
    limiter = Limiter("x", "2/m", algorithm="sliding_log")
    limiter.hit("a")
    clock.advance(40)
    assert limiter.hit("a")
    assert limiter.hit("a").retry_after == 20
    clock.advance(20)
    assert limiter.hit("a")
    assert limiter.hit("a").retry_after == 40


def test_token_bucket(clock):
    limiter = Limiter("x", "10/s", algorithm="token_bucket", burst=100)
    assert passes(limiter, 101) == 100
    assert (limiter.peek("a").limit, limiter.peek("a").reset) == (100, 10)
    clock.advance(1)
    assert passes(limiter, 11) == 10


def test_leaky_bucket(clock):
    limiter = Limiter("x", "2/s", algorithm="leaky_bucket", burst=2)
    decisions = [limiter.hit("a") for _ in range(4)]
    assert [(d.allowed, d.delay) for d in decisions] == [(True, 0), (True, 0.5), (True, 1), (False, 0)]


@pytest.mark.parametrize("algorithm", REFUSING)
class TestEveryAlgorithm:
    def test_a_refusal_and_a_peek_charge_nothing(self, clock, algorithm):
        limiter = Limiter("x", "10/m", algorithm=algorithm)
        limiter.hit("a", 7)
        assert not limiter.hit("a", 4)
        assert limiter.peek("a").remaining == 3
        assert limiter.hit("a", 3)

    def test_keys_and_names_are_apart_and_reset_clears_one(self, clock, algorithm):
        one, other = Limiter("x", "1/m", algorithm=algorithm), Limiter("y", "1/m", algorithm=algorithm)
        assert [passes(one, 2), passes(one, 2, "b"), passes(other, 2)] == [1, 1, 1]
        one.reset("a")
        assert [passes(one, 2), passes(one, 2, "b"), passes(other, 2)] == [1, 0, 0]

    def test_a_new_amount_keeps_what_was_used(self, clock, algorithm):
        Limiter("x", "10/h", algorithm=algorithm).hit("a", 8)
        assert not Limiter("x", "5/h", algorithm=algorithm).hit("a")
        assert Limiter("x", "20/h", algorithm=algorithm).peek("a").remaining == 12

    @pytest.mark.parametrize(("rate", "cost"), [("0/m", 1), ("5/m", 6)])
    def test_what_can_never_fit_has_no_time_to_retry(self, algorithm, rate, cost):
        decision = Limiter("x", rate, algorithm=algorithm).hit("a", cost)
        assert (decision.allowed, decision.retry_after, decision.reason) == (False, 0, "never_fits")

    def test_a_day_outlasts_the_default_timeout_of_the_cache(self, clock, algorithm):
        limiter = Limiter("x", "1/d", algorithm=algorithm)
        limiter.hit("a")
        clock.advance(360)
        assert not limiter.hit("a")


@pytest.mark.parametrize("algorithm", ["leaky_bucket", "fixed_window"])
def test_wait_paces_calls(clock, algorithm):
    limiter, start = Limiter("x", "1/10s", algorithm=algorithm), clock.now()
    assert all(limiter.wait("a") for _ in range(3))
    assert async_to_sync(limiter.await_)("a")
    assert (clock.now() - start).total_seconds() == 30


@pytest.mark.parametrize("algorithm", ["leaky_bucket", "fixed_window"])
def test_wait_gives_up_at_once_if_the_timeout_is_too_short(clock, algorithm):
    limiter, start = Limiter("x", "1/10s", algorithm=algorithm), clock.now()
    limiter.hit("a")
    assert not limiter.wait("a", timeout=9)
    assert clock.now() == start
    assert limiter.wait("a", timeout=10)


def test_a_bad_cost_is_an_error():
    with pytest.raises(ValueError, match="whole number"):
        Limiter("x", "1/m").hit("a", -1)


class TestABucketsRefund:
    """A token refills in eight hours."""

    take = Operation(build_spec(parse_rate("3/day"), "token_bucket"), CONSUME, 1)

    def run(self, store, operation):
        return store.run({"{a}": operation}).results[0]

    def full_in_hours(self, store):
        return self.run(store, self.take._replace(action=PEEK)).reset / 3_600_000

    @pytest.mark.parametrize("hours_late", [0, 2, 8, 30])
    def test_it_leaves_the_bucket_as_if_that_charge_had_never_been(self, store, clock, hours_late):
        first = self.run(store, self.take)
        clock.advance(hours_late * 3600)
        self.run(store, self.take)
        clock.advance(3600)
        self.run(store, self.take.refund(first))
        assert self.full_in_hours(store) == 7

    def test_a_busy_bucket_gives_a_slow_request_its_whole_token_back(self, store, clock):
        self.run(store, self.take._replace(cost=2))
        slow = self.run(store, self.take)
        clock.advance(10 * 3600)
        self.run(store, self.take.refund(slow))
        assert self.full_in_hours(store) == 6


def test_an_index_lists_live_entries_with_the_last_to_expire_first(store, clock):
    for entry, seconds in {"a": 10, "b": 30, "c": 20, "d": 40}.items():
        store.index_add("x", entry, seconds * 1000)
    store.index_remove("x", "d")
    clock.advance(10)
    assert store.index_list("x", 9) == ["b", "c"]
