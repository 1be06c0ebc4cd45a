"""What reservations cost when they overlap, or are settled in the next period."""

import random
from datetime import UTC, datetime

import pytest
from django.db import connections

from django_ratelimit_plans import (
    grant,
    reserve,
    testing,
)
from tests.quotas.helpers import recorded, standing
from tests.servers import in_parallel
from tests.shortcuts import limit

pytestmark = pytest.mark.usefixtures("store", "clock")
DAY = 86_400


@pytest.fixture
def clock():
    with testing.clock(datetime(2027, 3, 15, 12, tzinfo=UTC)) as frozen:
        yield frozen


@pytest.mark.parametrize("mode", ["soft", "enforce"])
@pytest.mark.parametrize("seed", range(2))
def test_reservations_that_overlap_cost_what_they_would_one_after_another(mode, seed):
    dice, credits, running, used = random.Random(seed), 60 if mode == "soft" else 900, [], 0
    limit("100/month", "tokens", mode=mode)
    grant("org:1", "tokens", credits)
    while used < 200 or running:
        if used < 200 and len(running) < dice.randint(1, 6):
            running.append(reserve("org:1", "tokens", 50).__enter__())
        else:
            running.pop(dice.randrange(len(running))).settle(actual := dice.randint(0, 20))
            used += actual
        past = max(used - 100, 0)  # an open hold is not billed
        assert standing("org:1")[2:] == (max(credits - past, 0), max(past - credits, 0))
    assert recorded("org:1") == [(used, max(used - 100 - credits, 0), min(used - 100, credits))]


@pytest.mark.parametrize("credits", [0, 300])
def test_what_another_refund_has_given_back_is_not_refunded_again_in_the_next_period(clock, credits):
    limit("100/month", "tokens", mode="soft")
    if credits:
        grant("org:1", "tokens", credits)
    with reserve("org:1", "tokens", 100) as first, reserve("org:1", "tokens", 50) as second:
        first.settle(10)
        clock.advance(20 * DAY)
        second.settle(5)
    assert standing("org:1") == (0, 100 + credits, credits, 0)
    assert recorded("org:1") == [(15, 0, 0)]


def test_a_reservation_that_is_settled_in_the_next_period_gets_its_credits_back(clock):
    limit("0/month", "tokens")
    grant("org:1", "tokens", 300)
    with reserve("org:1", "tokens", 100) as reservation:
        clock.advance(20 * DAY)
        reservation.settle(10)
    assert standing("org:1") == (0, 290, 290, 0)


def test_parallel_reservations_bill_no_overage_while_the_amount_lasts():
    limit("2000/month", "tokens", mode="soft")
    grant("org:1", "tokens", 500)

    def work(_):
        with reserve("org:1", "tokens", 900) as reservation:
            reservation.settle(10)
        connections.close_all()

    in_parallel(work, 80, 8)
    assert standing("org:1") == (800, 1700, 500, 0)
    assert recorded("org:1") == [(800, 0, 0)]


def test_a_flood_of_overage_does_not_go_by_old_counts():
    limit("100/month", "tokens", mode="soft")
    with reserve("org:1", "tokens", 100) as whole:
        for _ in range(25):
            with reserve("org:1", "tokens") as reservation:
                reservation.settle(0)
        whole.settle(0)
    with reserve("org:1", "tokens"):
        assert standing("org:1") == (1, 99, 0, 0)
