"""A reservation on a quota takes room at once, and is billed only when it is settled."""

import asyncio
from contextlib import suppress
from datetime import UTC, date, datetime

import pytest
from asgiref.sync import async_to_sync

from django_ratelimit_plans import (
    LimitExceeded,
    charge,
    grant,
    history,
    reserve,
    set_plan,
    stores,
    testing,
    usage,
)
from django_ratelimit_plans.billing.export import by_period
from django_ratelimit_plans.core import clock as limiter_clock
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.quotas.history import HistoryQuery
from tests.shortcuts import limit

ME = "org:1"


@pytest.fixture
def clock(db):
    with testing.clock(datetime(2027, 3, 31, 23, 30, tzinfo=UTC)) as frozen:
        yield frozen


def hold(amount, **options):
    return reserve(ME, "tokens", amount, **options).__enter__()


def total(column):
    return sum(getattr(row, column) for row in history(ME))


def test_a_hold_takes_room_and_lapses_unbilled_but_may_still_be_settled(store, clock):
    limit("100/month", "tokens")
    reservation = hold(80, lease=60)
    assert (usage(ME)[0].used, usage(ME)[0].remaining, total("used")) == (80, 20, 0)
    with pytest.raises(LimitExceeded):
        hold(21)
    clock.advance(60)
    assert (usage(ME)[0].used, total("used")) == (0, 0)
    hold(100).settle(1)
    reservation.settle(30)
    assert (usage(ME)[0].used, total("used")) == (31, 31)


@pytest.mark.parametrize("lease", [0, -1, True, "60", None, float("nan"), 10**9])
def test_a_bad_lease_is_refused(lease):
    with pytest.raises(ValueError, match="lease"):
        reserve(ME, "tokens", 1, lease=lease)


def test_a_hold_that_is_open_at_the_export_is_billed_to_its_own_month_once_settled(store, clock):
    limit("10000/month", "tokens", of="free", mode="soft")
    limit("10/month", "tokens", of="small", mode="soft")
    reservation = hold(200_000, lease=86_400)
    clock.advance(7200)
    assert list(by_period(HistoryQuery())) == []
    set_plan(ME, "small")
    reservation.settle(5000)
    assert [(row.day, row.used, row.overage) for row in history(ME)] == [(date(2027, 3, 31), 5000, 0)]
    assert usage(ME)[0].used == 0


@pytest.mark.parametrize("on_failure", ["local", "allow", "deny"])
def test_a_settlement_while_redis_is_frozen_bills_no_overage(own_redis, clock, configure, on_failure):
    configure(STORE_TIMEOUT=0.5, ON_STORE_FAILURE=on_failure)
    limit("10000/month", "tokens", mode="soft")
    reservation = hold(10_000)
    charge(ME, "tokens", 3000)
    own_redis.freeze()
    reservation.settle(10)
    own_redis.thaw()
    clock.advance(5)
    writer.stop()
    assert (total("used"), total("overage"), usage(ME)[0].used) == (3010, 0, 3010)


def test_a_hold_that_is_given_back_in_an_outage_frees_its_room(own_redis, clock):
    limit("100/month", "tokens")
    reservation = hold(100)
    own_redis.client.save()
    own_redis.kill()
    reservation.settle(0)
    own_redis.start()
    clock.advance(5)
    writer.stop()
    hold(100)


def test_a_hold_spends_no_credits_whatever_is_written_first(redis, clock):
    limit("10000/month", "tokens", mode="soft")
    grant(ME, "tokens", 5000)
    reservation = hold(10_000)
    charge(ME, "tokens", 3000)
    writer.stop()
    reservation.settle(10)
    writer.stop()
    redis.client.flushall()
    assert (usage(ME)[0].credits, total("credits")) == (5000, 0)


def test_an_old_snapshot_is_corrected_while_a_neighbour_settles_on_credits(own_redis, clock):
    limit("100/month", "tokens")
    grant("org:neighbour", "tokens", 500)
    charge("org:neighbour", "tokens", 100)
    early = hold(50)
    own_redis.client.save()
    early.settle(100)
    writer.stop()
    own_redis.kill()
    own_redis.start()
    clock.advance(5)
    assert not stores.failure()
    for _ in range(2):
        with reserve("org:neighbour", "tokens", 20) as reservation:
            reservation.settle(5)
        with suppress(LimitExceeded):
            hold(1).settle(0)
        clock.advance(5)
    with pytest.raises(LimitExceeded):
        hold(1)


def test_use_around_midnight_is_counted_in_the_month_that_it_is_billed_to(db, redis, monkeypatch):
    """The clock is real, and Redis's differs from the worker's."""
    midnight = int(datetime(2031, 4, 1, tzinfo=UTC).timestamp()) * 10**9
    limit("100/month", "tokens")
    grant(ME, "tokens", 500)
    monkeypatch.setattr(limiter_clock, "time_ns", lambda: midnight - 10**6)
    first, second = hold(100), hold(90)
    monkeypatch.setattr(limiter_clock, "time_ns", lambda: midnight)
    third = hold(100)
    for reservation, actual in ((second, 40), (third, 70), (first, 50)):
        reservation.settle(actual)
    assert [(row.day.month, row.used, row.credits) for row in history(ME)] == [(3, 90, 0), (4, 70, 0)]
    assert (usage(ME)[0].used, usage(ME)[0].credits) == (70, 500)


async def in_turn(chunks):
    for chunk in chunks:
        yield chunk


def failing():
    yield "abc"
    raise KeyError


@pytest.mark.usefixtures("store", "clock")
class TestStream:
    @pytest.fixture(autouse=True)
    def _rule(self, db, clock):
        limit("100/month", "tokens")

    @pytest.mark.parametrize("taken", [0, 1, 3])
    def test_it_settles_for_what_was_handed_over(self, taken):
        stream = reserve(ME, "tokens", 60).stream(["a", "bb", "ccc"])
        assert usage(ME)[0].used == 60
        handed_over = "".join(next(stream) for _ in range(taken))
        stream.close()
        assert usage(ME)[0].used == total("used") == len(handed_over)

    def test_it_is_refused_before_the_first_chunk(self):
        with pytest.raises(LimitExceeded):
            reserve(ME, "tokens", 101).stream(failing())

    def test_it_settles_when_the_chunks_fail(self):
        with pytest.raises(KeyError):
            list(reserve(ME, "tokens", 60).stream(failing()))
        assert usage(ME)[0].used == 3

    @pytest.mark.parametrize("is_awaited", [True, False])
    def test_async_chunks_with_a_cost_of_their_own(self, is_awaited):
        async def read():
            reservation, chunks = reserve(ME, "tokens", 5), in_turn(["a b", "c d e"])
            arguments = (chunks, lambda chunk: 2 * len(chunk.split()))
            stream = await reservation.astream(*arguments) if is_awaited else reservation.stream(*arguments)
            return [chunk async for chunk in stream]

        assert async_to_sync(read)() == ["a b", "c d e"]
        assert total("used") == 10

    @pytest.mark.parametrize(("chunks", "cost"), [("text", len), (None, len), (failing, len), ([], 3)])
    def test_bad_input_takes_no_hold(self, chunks, cost):
        with pytest.raises(ValueError, match=r"chunk"):
            reserve(ME, "tokens", 60).stream(chunks, cost)
        assert usage(ME)[0].used == 0

    def test_a_block_in_a_generator_that_is_closed_keeps_the_whole_amount(self):
        def chunks():
            with reserve(ME, "tokens", 60) as reservation:
                yield from range(10)
                reservation.settle(10)

        next(generator := chunks())
        generator.close()
        assert total("used") == 60

    def test_a_timeout_outside_a_response_gives_the_hold_back(self):
        async def work():
            async with reserve(ME, "tokens", 60):
                raise asyncio.CancelledError

        async def run():
            await asyncio.wait([asyncio.create_task(work())])

        async_to_sync(run)()
        assert usage(ME)[0].used == 0
