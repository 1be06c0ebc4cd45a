"""The counting algorithms, as pure functions. stores/redis/lua/algorithms/ mirrors them.

Each takes a counter's state (None if it has none), the operation, the time, the room that is needed, and
the change to make: a charge, a refund as a negative number, or 0. It returns the result and the new state.
The result's `wait` is judged before the change, and the rest of it after.
"""

from typing import Any, TypeGuard

from .operations import CONCURRENCY, LEAKY_BUCKET, CounterResult, Operation

# Each algorithm unpacks its own state. The first item is always the time at which the state expires.
# A state that is stored may end in zeros, which mean nothing.
State = tuple[Any, ...] | None
Outcome = tuple[CounterResult, State]

MAX_VALUE = 10**14  # counts and times stop here, so that they fit the six bytes that Redis has for each


def is_live(state: State, now: int) -> TypeGuard[tuple[Any, ...]]:
    return state is not None and state[0] > now


def fixed_window(state: State, operation: Operation, now: int, need: int, change: int) -> Outcome:
    _, amount, window, _ = operation.spec
    end, used = state or (now + window, 0)
    wait = end - now if used + need > amount else 0
    if change > 0 or operation.charged_at >= end - window:
        used = _clamp(used + change)
    return CounterResult(used, wait, end - now if used else 0), (end, used) if used else None


def sliding_window(state: State, operation: Operation, now: int, need: int, change: int) -> Outcome:
    """Counts this window in full, and the previous one by the share of it that is still in view."""
    _, amount, window, _ = operation.spec
    expires, previous, current, *_ = state or (now + 2 * window, 0, 0)
    end = expires - window
    if now >= end:
        end, previous, current = end + window, current, 0
    left = min(end - now, window)

    wait = 0
    if previous * left // window + current + need > amount:
        # The wait ends just after the last moment at which the older window still weighs too much.
        if current + need <= amount:
            wait = end - now - _divide_up((amount - current - need + 1) * window, previous) + 1
        else:
            wait = end - now + window - _divide_up((amount - need + 1) * window, current) + 1

    if change > 0 or operation.charged_at >= end - window:
        current = _clamp(current + change)
    elif operation.charged_at >= end - 2 * window:
        previous = _clamp(previous + change)
    used = previous * left // window + current
    state = (end + window, previous, current) if previous or current else None
    return CounterResult(used, wait, end - now if used else 0), state


def sliding_log(state: State, operation: Operation, now: int, need: int, change: int) -> Outcome:
    """Keeps the time and cost of each charge. A concurrency slot is a charge that is always refunded."""
    algorithm, amount, window, _ = operation.spec
    _, used, entries, *_ = state or (0, 0, ())
    expired = 0
    for at, cost in entries:
        if at + window > now:
            break
        used, expired = used - cost, expired + 1
    entries = entries[expired:]

    wait, excess = 0, used + need - amount
    for at, cost in entries:
        if excess <= 0:
            break
        wait, excess = at + window - now, excess - cost
    if wait and algorithm == CONCURRENCY:
        wait = 1  # a slot can come free at any moment

    refunded = (operation.charged_at, -change)
    if change > 0:
        used, entries = used + change, (*entries, (now, change))
    elif change and refunded in entries:
        index = len(entries) - 1 - entries[::-1].index(refunded)
        used, entries = used + change, entries[:index] + entries[index + 1 :]
    if not entries:
        return CounterResult(0, wait, 0), None
    (oldest, _), (newest, _) = entries[0], entries[-1]
    return CounterResult(used, wait, oldest + window - now), (newest + window, used, entries)


def bucket(state: State, operation: Operation, now: int, need: int, change: int) -> Outcome:
    """Token buckets and leaky buckets.

    The state holds the tokens that are spent, not those that are left, so that a new amount keeps them. It
    also holds the fraction of the next token that has refilled, as a whole number out of `window`.
    """
    algorithm, amount, window, capacity = operation.spec
    amount = max(amount, 1)
    expires, written_at, spent, fraction = state or (now, now, 0, 0)
    refilled, fraction = divmod(max(now - written_at, 0) * amount + fraction, window)
    spent, fraction = (spent - refilled, fraction) if refilled < spent else (0, 0)

    def until_spent_is(level: int) -> int:
        return min(_divide_up((spent - level) * window - fraction, amount), MAX_VALUE) if spent > level else 0

    delay = 0
    if algorithm == LEAKY_BUCKET:
        delay = until_spent_is(0)
        # `burst` requests may be queued ahead of this one, and they are taken to cost as much as it does.
        wait = max(until_spent_is((capacity - 1) * need), delay - operation.max_delay)
    else:
        wait = until_spent_is(capacity - need)
    wait = min(wait, expires - now)  # after a cut in the amount, the state expires before it would refill

    if change < 0:
        # Time may already have refilled the charge. Refunding that again would cancel a later charge.
        unrefilled = max(operation.full_at - written_at, 0) * amount
        refunded, fraction = divmod(min(unrefilled, -change * window) + fraction, window)
        change = -refunded
    spent = _clamp(spent + change)
    full_in = until_spent_is(0)
    state = (now + full_in, max(now, written_at), spent, fraction) if spent else None
    return CounterResult(spent, wait, full_in, delay), state


def _clamp(used: int) -> int:
    return min(max(used, 0), MAX_VALUE)


def _divide_up(a: int, b: int) -> int:
    return -(-a // b)
