"""The counting algorithms, as pure functions. stores/redis/lua/algorithms/ mirrors them.

Each takes a counter's state (None if it has none), the operation, the time, the room that is needed, and the
change to make: a charge, a refund as a negative number, or 0. It returns the result and the new state. The
result's `wait` is judged before the change, and the rest of it after.

decide() runs all the operations of one call together. stores/redis/lua/batch.lua mirrors it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeGuard

from . import operations as kinds
from .operations import (
    ASKING_ACTIONS,
    CLEAR,
    CONCURRENCY,
    CONSUME,
    FAIL,
    FORGIVE,
    LEAKY_BUCKET,
    PEEK,
    REFUND,
    RESTART,
    SAME_CEILING,
    SETTLE,
    SIGNS,
    CounterResult,
    Operation,
    Operations,
    Reply,
    amount_charged,
)

# Each algorithm unpacks its own state. The first item is always the time at which the state expires.
# A state that is stored may end in zeros, which mean nothing.
State = tuple[Any, ...] | None
Outcome = tuple[CounterResult, State]

MAX_VALUE = 10**14  # counts and times stop here, so that they fit the six bytes that Redis has for each
GRACE = 7_200_000  # a quota's counter outlasts its period by two hours, as workers' clocks may differ
LEASE = 60_000  # after this long, a login attempt's reservation is taken to have died with its worker
MAX_DOUBLINGS = 40

# The values of CounterResult.lock_status.
BUSY = 1  # the only thing in the way is attempts whose passwords are still being checked
JUST_LOCKED = 2  # this failure started a lock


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


def quota(state: State, operation: Operation, now: int, need: int, change: int) -> Outcome:
    """The counter of one quota in one period.

    It decides only whether to admit: used + held + cost <= ceiling. billing/bill.py works out who pays. If
    the operation brings the ledger's totals, the counter is first brought up to date with them.
    """
    options, action = operation.quota, operation.action
    _, used, refunded, last_reset_at, terms_id, ceiling, holds = state or (0, 0, 0, 0, 0, 0, ())
    last_reset_at = max(last_reset_at, options.period_start)
    holds = tuple(hold for hold in holds if hold[0] > now)  # a hold is (lapses at, amount)

    if ledger := options.ledger:
        if ledger.ceiling != SAME_CEILING:
            terms_id, ceiling = options.terms_id, ledger.ceiling
        if ledger.last_reset_at > last_reset_at:  # the counter has missed a reset
            used, refunded, last_reset_at, holds = 0, 0, ledger.last_reset_at, ()
        if max(ledger.last_reset_at, options.period_start) == last_reset_at:
            # Charges and refunds both only grow, so the greater figure of each is the more recent.
            charged = used + refunded
            if ledger.used + ledger.refunded > charged:
                # The calls that the counter has missed may have settled its holds.
                charged, holds = ledger.used + ledger.refunded, ()
            refunded = min(max(refunded, ledger.refunded), MAX_VALUE)
            used = _clamp(charged - refunded)
    is_seeded = state is not None or ledger is not None
    has_ceiling = is_seeded and options.terms_id in (0, terms_id)
    limit = ceiling if has_ceiling and options.terms_id else operation.spec.amount
    until_end = max(options.period_end - now, 1)
    is_full = used + sum(amount for _, amount in holds) + need > limit
    wait = until_end if is_full and has_ceiling and not options.never_refuses else 0

    is_late = action in (REFUND, SETTLE)
    if action == CLEAR:
        used, refunded, last_reset_at, terms_id, holds = 0, 0, max(now, last_reset_at + 1), 0, ()
    elif not is_late and options.lease:
        holds += ((now + options.lease, change),) if change else ()
    elif is_late and options.last_reset_at != last_reset_at:
        terms_id = 0  # a reset has cleared the charge, but it may still change the credits that are left
    else:
        if (hold := (operation.charged_at + options.lease, options.held)) in holds:
            holds = holds[: holds.index(hold)] + holds[holds.index(hold) + 1 :]
        # An undone charge never reaches the ledger. If it counted as a refund, the counter would seem to have
        # seen more charges than the ledger has.
        if not options.is_undo:
            refunded = min(refunded + min(max(-change, 0), used), MAX_VALUE)
        used = _clamp(used + change)
        terms_id = terms_id if has_ceiling else 0  # usage under other terms moves the ceiling

    held = min(sum(amount for _, amount in holds), MAX_VALUE)
    result = CounterResult(
        used + held,
        wait,
        until_end,
        last_reset_at=options.last_reset_at if is_late else last_reset_at,
        ceiling=limit,
        held=held,
        needs_ledger=not (has_ceiling or is_late),
    )
    expires = max(options.period_end, now) + GRACE
    return result, (expires, used, refunded, last_reset_at, terms_id, ceiling, holds) if is_seeded else None


class Guess(NamedTuple):
    at: int
    by: int
    pending: bool  # a reservation; otherwise a failure


def is_locked(state: State, now: int) -> bool:
    _, locked_until, _, _ = state or (0, 0, 0, ())
    return bool(locked_until > now)


def lockout(state: State, operation: Operation, now: int, need: int, change: int) -> Outcome:
    """Counts failed logins. It reserves a place for an attempt, or records how one ended.

    Failures are kept after a lock ends, so the next one locks again. Otherwise a rule of 50 an hour with a
    one-minute lock would allow 50 a minute.
    """
    _, amount, window, _ = operation.spec
    by, first_lock, longest_lock, private = operation.lockout
    remembered_for = max(window, longest_lock)
    _, locked_until, doublings, entries = state or (0, 0, 0, ())
    entries = [
        entry for entry in map(Guess._make, entries) if entry.at + (LEASE if entry.pending else window) > now
    ]
    if locked_until + remembered_for <= now:
        doublings = 0

    failures = [entry.at for entry in entries if not entry.pending]
    wait = status = 0
    if locked_until > now:
        wait = locked_until - now
    elif not first_lock and len(failures) >= amount:
        wait = failures[-amount] + window - now
    elif len(entries) >= amount and len(entries) > len(failures):
        wait, status = 1, BUSY

    reservation = Guess(operation.charged_at, by, pending=True)
    if change > 0:
        entries.append(Guess(now, by, pending=True))
    elif operation.action in (REFUND, FAIL, FORGIVE) and reservation in entries:
        entries.remove(reservation)
    if operation.action == FAIL:
        entries.append(Guess(now, by, pending=False))
        if first_lock and len(failures) + 1 >= amount and locked_until <= now:
            locked_until = now + min(first_lock * 2**doublings, longest_lock)
            doublings, status = min(doublings + 1, MAX_DOUBLINGS), JUST_LOCKED
    elif operation.action == FORGIVE:
        # A failure that came while the right password was being checked is somebody else's guess.
        entries = [e for e in entries if e.pending or e.by != by or e.at > operation.charged_at]
        doublings = 0 if private else doublings

    used = sum(not entry.pending for entry in entries)
    result = CounterResult(used, wait, max(locked_until - now, 0), lock_status=status)
    if not entries and not doublings and locked_until <= now:
        return result, None
    expires = max(now + max(window, LEASE), locked_until + remembered_for)
    return result, (expires, locked_until, doublings, tuple(entries))


_ALGORITHMS = {
    kinds.SLIDING_WINDOW: sliding_window,
    kinds.FIXED_WINDOW: fixed_window,
    kinds.SLIDING_LOG: sliding_log,
    kinds.TOKEN_BUCKET: bucket,
    kinds.LEAKY_BUCKET: bucket,
    kinds.QUOTA: quota,
    kinds.CONCURRENCY: sliding_log,
    kinds.LOCKOUT: lockout,
}


def decide(operations: Operations, states: Mapping[str, State], now: int) -> tuple[Reply, dict[str, State]]:
    """Returns the reply, and the states that the store must write. A state of None deletes its counter."""
    outcomes = {key: _apply(operation, states[key], now) for key, operation in operations.items()}
    admitted = not any(
        result.needs_ledger or (result.wait and operations[key].action == CONSUME)
        for key, (result, _) in outcomes.items()
    )
    results, writes = [], {}
    for key, (result, new_state) in outcomes.items():
        operation = operations[key]
        if admitted and (operation.action not in ASKING_ACTIONS or amount_charged(operation, result)):
            writes[key] = new_state
        else:  # nothing is charged, so report the counter as it stands
            result, new_state = _apply(operation._replace(action=PEEK), states[key], now)
            if operation.quota.ledger:
                writes[key] = new_state
        results.append(result._replace(at=now))
    return Reply(admitted, tuple(results)), writes


def _apply(operation: Operation, state: State, now: int) -> Outcome:
    spec, action, cost = operation.spec, operation.action, operation.cost
    emptied = action in (CLEAR, RESTART) and spec.algorithm != kinds.QUOTA  # a quota notes its reset
    if emptied or not is_live(state, now):
        state = None
    change = cost * SIGNS.get(action, 0)
    need = max(cost, 1)
    fits = spec.algorithm == kinds.QUOTA or spec.can_fit(need)  # a quota goes by its ceiling
    result, new_state = _ALGORITHMS[spec.algorithm](state, operation, now, need if fits else 0, change)
    if action not in ASKING_ACTIONS:
        return result._replace(wait=0), new_state
    return (result if fits else result._replace(wait=spec.window)), new_state


def _clamp(used: int) -> int:
    return min(max(used, 0), MAX_VALUE)


def _divide_up(a: int, b: int) -> int:
    return -(-a // b)
