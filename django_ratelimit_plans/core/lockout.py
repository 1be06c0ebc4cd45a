"""Counting failed logins, in the form of algorithms.py. lockout.lua in the Redis store mirrors it."""

from typing import NamedTuple

from .algorithms import Outcome, State
from .operations import FAIL, FORGIVE, REFUND, CounterResult, Operation

LEASE = 60_000  # after this long, a reservation is taken to have died with its worker
MAX_DOUBLINGS = 40

# The values of CounterResult.lock_status.
BUSY = 1  # the only thing in the way is attempts whose passwords are still being checked
JUST_LOCKED = 2  # this failure started a lock


class Guess(NamedTuple):
    at: int
    by: int
    pending: bool  # a reservation; otherwise a failure


def is_locked(state: State, now: int) -> bool:
    _, locked_until, _, _ = state or (0, 0, 0, ())
    return bool(locked_until > now)


def lockout(state: State, operation: Operation, now: int, need: int, change: int) -> Outcome:
    """Reserves an attempt, or records how one ended.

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
