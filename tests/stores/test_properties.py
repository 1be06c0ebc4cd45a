"""Seeded properties of the algorithms."""

from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from django_ratelimit_plans import testing
from django_ratelimit_plans.core import clock as limiter_clock
from django_ratelimit_plans.core.clock import whole_seconds
from django_ratelimit_plans.core.operations import (
    CLEAR,
    CONSUME,
    CONSUME_SHADOW,
    FAIL,
    FIXED_WINDOW,
    FORCE,
    FORGIVE,
    LEAKY_BUCKET,
    LOCKOUT,
    PEEK,
    QUOTA,
    REFUND,
    RESTART,
    SETTLE,
    SLIDING_WINDOW,
    CounterResult,
    LedgerTotal,
    LimitSpec,
    LockoutOptions,
    Operation,
    QuotaOptions,
)
from django_ratelimit_plans.core.specs import ALGORITHMS
from django_ratelimit_plans.stores.memory import MemoryStore

fresh = count()
amounts = st.integers(0, 12) | st.sampled_from([1000, 10**9 + 7, 10**12])
costs = st.integers(0, 5) | st.sampled_from([999, 10**9, 10**12])
pauses = st.just(0) | st.integers(0, 1500) | st.integers(0, 130_000)
windows = st.sampled_from([1000, 7000, 60_000, 366 * 86_400_000])


def make(algorithm, amount, window, action, cost, start):
    if algorithm == LOCKOUT:
        options = LockoutOptions(cost % 3, 2000 * (window != 7000), 9000, private=bool(cost % 2))
        return Operation(LimitSpec(LOCKOUT, amount % 5 + 1, window, amount), action, 1, lockout=options)
    spec = LimitSpec(algorithm, amount, window, 3 if algorithm == LEAKY_BUCKET else amount)
    began = start + (limiter_clock.now() - start) // window * window
    options = QuotaOptions(began, began + window) if algorithm == QUOTA else QuotaOptions()
    return Operation(spec, action, cost, max_delay=5000, quota=options)


def ledgers(start):
    resets = st.sampled_from([0, start, start + 1, limiter_clock.now()])
    return st.builds(LedgerTotal, costs, st.integers(0, 3), resets, amounts)


@pytest.mark.parametrize("store", ["redis", "database"], indirect=True)
@pytest.mark.parametrize("algorithm", [*ALGORITHMS.values(), LOCKOUT])
@settings(max_examples=80)
@given(windows, st.data())
def test_the_stores_agree(store, algorithm, window, data):
    own_actions = {LOCKOUT: [FAIL, FAIL, FORGIVE], FIXED_WINDOW: [RESTART]}.get(algorithm, [])
    actions = st.sampled_from([*[CONSUME] * 3, CONSUME_SHADOW, PEEK, FORCE, REFUND, CLEAR, *own_actions])
    script = data.draw(
        st.lists(st.tuples(pauses, actions, st.none() | amounts, costs), min_size=5, max_size=40)
    )
    amount, tag, memory = data.draw(amounts), next(fresh), MemoryStore()
    with testing.clock() as clock:
        start = limiter_clock.now()
        charges, holds = [(1, CounterResult(0, 0, 0, at=start))], []
        for pause, action, edit, cost in script:
            clock.advance(pause / 1000)
            amount = amount if edit is None else edit
            operation = make(algorithm, amount, window, action, cost, start)
            if action in (REFUND, FAIL, FORGIVE):
                charged, result = charges[-1 - cost % 2 % len(charges)]
                operation = (
                    make(algorithm, amount, window, action, charged, start)
                    .refund(result)
                    ._replace(action=action)
                )
            if algorithm == QUOTA:
                operation = with_quota_options(operation, data, start, holds)
            call = {f"{{{tag}}}a": operation}
            if action == CONSUME:  # a second limit, which sometimes refuses the whole call
                call[f"{{{tag}}}b"] = Operation(LimitSpec(FIXED_WINDOW, 4, 2000, 4), CONSUME, 1)
            reply = memory.run(call)
            assert store.run(call) == reply
            if operation.quota.lease and action == CONSUME:
                holds.append(operation.refund(reply.results[0]))
            elif action == CONSUME:
                charges.append((cost, reply.results[0]))


def with_quota_options(operation, data, start, holds):
    """One period lasts throughout, as its counter's key would differ in another."""
    if holds and operation.action == FORCE and data.draw(st.booleans()):
        settlement = data.draw(st.sampled_from(holds))._replace(cost=operation.cost)
        assert settlement.action == SETTLE
        return settlement
    is_refund = operation.action == REFUND
    options = operation.quota._replace(
        period_start=start,
        never_refuses=data.draw(st.booleans()),
        terms_id=data.draw(st.sampled_from([0, 7, 7, 2**40])),
        lease=data.draw(st.sampled_from([0, 1000, 200_000])) if operation.action == CONSUME else 0,
        ledger=None if is_refund else data.draw(st.none() | ledgers(start)),
    )
    return operation._replace(quota=options)


@pytest.mark.parametrize("algorithm", range(SLIDING_WINDOW, QUOTA + 1))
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
                operation = make(algorithm, limit, window, CONSUME, min(cost, limit), start)
                options = operation.quota._replace(ledger=LedgerTotal() if algorithm == QUOTA else None)
                return store.run({f"{key}{options.period_start}": operation._replace(quota=options)})

            if not (reply := hit()).admitted:
                clock.advance(whole_seconds(reply.results[0].wait) - 1)
                assert not hit().admitted
                clock.advance(1)
                assert hit().admitted
