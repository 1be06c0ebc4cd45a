"""The counting algorithms as pure functions. Mirrored by stores/lua/algorithms.lua.

Each takes a counter's live state (or None), the step, the time, the room that is needed, and the change
to make (a charge, a refund or 0). It returns the reading and the new state, whose first item is the time
at which it expires. `wait` is judged before the change; the rest of the reading comes after it.
"""

from typing import Any

from .steps import CLEAR, CONCURRENCY, LEAKY_BUCKET, RESUME, Reading, Step

State = tuple[Any, ...] | None
Result = tuple[Reading, State]

MOST = 10**14  # debts and times stop here, so that they fit Redis's six bytes


def fixed_window(state: State, step: Step, now: int, need: int, change: int) -> Result:
    _, amount, window, _ = step.meter
    end, used = state or (now + window, 0)
    wait = end - now if used + need > amount else 0
    if change > 0 or step.at >= end - window:
        used = _clamp(used + change)
    return Reading(used, wait, end - now if used else 0), (end, used) if used else None


def sliding_window(state: State, step: Step, now: int, need: int, change: int) -> Result:
    _, amount, window, _ = step.meter
    expires, previous, current = state or (now + 2 * window, 0, 0)
    end = expires - window
    if now >= end:
        end, previous, current = end + window, current, 0
    left = min(end - now, window)

    wait = 0
    if previous * left // window + current + need > amount:
        # The last moment at which the older of the two windows still weighs too much.
        if current + need <= amount:
            wait = end - now - _divide_up((amount - current - need + 1) * window, previous) + 1
        else:
            wait = end - now + window - _divide_up((amount - need + 1) * window, current) + 1

    if change > 0 or step.at >= end - window:
        current = _clamp(current + change)
    elif step.at >= end - 2 * window:
        previous = _clamp(previous + change)
    used = previous * left // window + current
    state = (end + window, previous, current) if previous or current else None
    return Reading(used, wait, end - now if used else 0), state


def sliding_log(state: State, step: Step, now: int, need: int, change: int) -> Result:
    """Also counts concurrency: a slot is an entry that is refunded when its request ends."""
    algorithm, amount, window, _ = step.meter
    _, used, entries = state or (0, 0, ())
    aged = 0
    while aged < len(entries) and entries[aged][0] + window <= now:
        used -= entries[aged][1]
        aged += 1
    entries = entries[aged:]

    wait, excess = 0, used + need - amount
    for at, cost in entries:
        if excess <= 0:
            break
        wait, excess = at + window - now, excess - cost
    if wait and algorithm == CONCURRENCY:
        wait = 1  # a slot can come free at any moment

    if change > 0:
        used, entries = used + change, (*entries, (now, change))
    elif change and (step.at, -change) in entries:
        index = len(entries) - 1 - entries[::-1].index((step.at, -change))
        used, entries = used + change, entries[:index] + entries[index + 1 :]
    if not entries:
        return Reading(0, wait, 0), None
    return Reading(used, wait, entries[0][0] + window - now), (entries[-1][0] + window, used, entries)


def bucket(state: State, step: Step, now: int, need: int, change: int) -> Result:
    """Token and leaky buckets. `extra[0]` is the longest delay that a leaky bucket's caller accepts.

    The state is what is spent, so that a new amount keeps it, and how far the next token has refilled,
    in parts of which `window` make one token.
    """
    algorithm, amount, window, capacity = step.meter
    amount = max(amount, 1)
    expires, stamp, spent, parts = state or (now, now, 0, 0)
    refilled, parts = divmod(max(now - stamp, 0) * amount + parts, window)
    spent, parts = (spent - refilled, parts) if refilled < spent else (0, 0)

    def until_spent_is(level: int) -> int:
        return min(_divide_up((spent - level) * window - parts, amount), MOST) if spent > level else 0

    delay = 0
    if algorithm == LEAKY_BUCKET:
        delay = until_spent_is(0)
        wait = max(until_spent_is((capacity - 1) * need), delay - step.extra[0])
    else:
        wait = until_spent_is(capacity - need)
    wait = min(wait, expires - now)  # after a cut in the amount, the state ends sooner than it would refill
    spent = _clamp(spent + change)
    full_in = until_spent_is(0)
    state = (now + full_in, max(now, stamp), spent, parts) if spent else None
    return Reading(spent, wait, full_in, delay), state


def quota(state: State, step: Step, now: int, need: int, change: int) -> Result:
    """`extra` is four period starts around the worker's time; the store's time picks the period.

    Usage belongs to the period in which it was last written, so a new billing day carries it over.
    `mark` numbers the counter's writes. It stays 0 until RESUME has brought in the checkpoint (its
    total in `cost`, its mark in `at`), and a mark behind the checkpoint's shows that Redis lost writes.
    """
    _, amount, window, _ = step.meter
    first = 0 if now < step.extra[1] else 1 if now < step.extra[2] else 2
    start, end = step.extra[first], max(step.extra[first + 1], now + 1)
    _, stamp, used, mark = state or (0, now, 0, 0)
    if stamp < start:
        used = 0
    wait = end - now if used + need > amount else 0

    if step.action == CLEAR:
        used, mark = 0, mark + 1
    elif step.action == RESUME:
        if not mark or mark < step.at:
            used, mark = _clamp(max(used, step.cost) if mark else used + step.cost), step.at + 1
    elif change > 0 or (change and step.at >= start):
        used, mark = _clamp(used + change), mark + 1 if mark else 0
    # It outlasts the period by two hours, as a day can have 25 of them.
    return Reading(used, wait, end - now, 0, mark), (now + window + 7_200_000, now, used, mark)


def _clamp(used: int) -> int:
    return min(max(used, 0), MOST)


def _divide_up(a: int, b: int) -> int:
    return -(-a // b)
