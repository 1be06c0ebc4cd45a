"""Seeded properties of the algorithms."""

from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from django_ratelimit_plans import stores, testing
from django_ratelimit_plans.core import clock as limiter_clock
from django_ratelimit_plans.core import steps
from django_ratelimit_plans.core.clock import whole_seconds
from django_ratelimit_plans.core.meters import ALGORITHMS
from django_ratelimit_plans.core.steps import (
    CLEAR,
    FAIL,
    FORCE,
    FORGIVE,
    LOOK,
    REFUND,
    RESUME,
    TAKE,
    TRY,
    Meter,
    Step,
)
from django_ratelimit_plans.stores.memory import MemoryStore

fresh = count()
amounts = st.integers(0, 12) | st.sampled_from([1000, 10**9 + 7, 10**12])
costs = st.integers(0, 5) | st.sampled_from([999, 10**9, 10**12])
pauses = st.just(0) | st.integers(0, 1500) | st.integers(0, 130_000)
windows = st.sampled_from([1000, 7000, 60_000, 366 * 86_400_000])


def make(key, algorithm, amount, window, action, cost, at, start):
    capacity, extra = amount, steps.NO_EXTRA
    if algorithm == steps.LEAKY_BUCKET:
        capacity, extra = 3, (5000, 0, 0, 0)
    elif algorithm == steps.QUOTA:
        first = start + ((limiter_clock.now() - start) // window - 1) * window
        extra = tuple(first + n * window for n in range(4))
    elif algorithm == steps.LOCKOUT:
        extra, cost, amount = (cost % 3, 2000 * (window != 7000), 9000, cost % 2), 1, amount % 5 + 1
    return Step(key, Meter(algorithm, amount, window, capacity), action, cost, at, extra)


@pytest.mark.parametrize("algorithm", [*ALGORITHMS.values(), steps.LOCKOUT])
@settings(max_examples=80)
@given(windows, st.data())
def test_python_and_lua_agree(redis, algorithm, window, data):
    settling = {steps.LOCKOUT: [FAIL, FAIL, FORGIVE], steps.QUOTA: [RESUME]}.get(algorithm, [])
    actions = st.sampled_from([TAKE, TAKE, TAKE, TRY, LOOK, FORCE, REFUND, CLEAR, *settling])
    script = data.draw(
        st.lists(st.tuples(pauses, actions, st.none() | amounts, costs), min_size=5, max_size=40)
    )
    amount, tag, python, lua = data.draw(amounts), next(fresh), MemoryStore(), stores.get_store()
    with testing.clock() as clock:
        start = taken_at = limiter_clock.now()
        taken = 1
        for pause, action, edit, cost in script:
            clock.advance(pause / 1000)
            amount = amount if edit is None else edit
            cost, at = (
                (taken, taken_at)
                if action in (REFUND, FAIL, FORGIVE)
                else (cost, cost % 7 * (action == RESUME))
            )
            batch = [make(f"{{{tag}}}a", algorithm, amount, window, action, cost, at, start)]
            if action == TAKE:  # a second limit, which sometimes refuses the whole call
                batch.append(Step(f"{{{tag}}}b", Meter(steps.FIXED_WINDOW, 4, 2000, 4), TAKE, 1))
                taken, taken_at = cost, limiter_clock.now()
            assert lua.run(batch) == python.run(batch)


@pytest.mark.parametrize("algorithm", range(steps.SLIDING_WINDOW, steps.QUOTA + 1))
@settings(max_examples=60)
@given(
    st.integers(1, 9),
    st.sampled_from([1000, 7000, 60_000]),
    st.lists(st.tuples(st.integers(0, 9000), st.integers(1, 4), st.integers(0, 3)), min_size=8, max_size=40),
)
def test_a_retry_fails_a_second_early_and_passes_on_time(store, algorithm, amount, window, script):
    key = f"{{{next(fresh)}}}a"
    with testing.clock() as clock:
        start = limiter_clock.now()
        for pause, cost, raised in script:
            clock.advance(pause % window / 4000)

            def hit(cost=cost, limit=amount + raised):
                return store.run([make(key, algorithm, limit, window, TAKE, min(cost, limit), 0, start)])

            if not (reply := hit()).admitted:
                clock.advance(whole_seconds(reply.readings[0].wait) - 1)
                assert not hit().admitted
                clock.advance(1)
                assert hit().admitted
