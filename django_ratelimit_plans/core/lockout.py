"""Counting failed logins, in the form of algorithms.py. Mirrored by stores/lua/lockout.lua."""

from .algorithms import Result, State
from .steps import FAIL, FORGIVE, REFUND, Reading, Step

LEASE = 60_000  # after this, a reservation is taken to have died with its worker

# Marks
BUSY = 1  # held up only by attempts whose passwords are still being checked
LOCKED_NOW = 2


def lockout(state: State, step: Step, now: int, need: int, change: int) -> Result:
    """`extra` is who is trying, the first and the longest lock, and whether the counter is theirs alone.

    With no first lock, the counter just refuses while it is full. Otherwise failures outlive a lock, and
    each one past the amount locks again: ending a short lock must not hand out a long window afresh.
    """
    _, amount, window, _ = step.meter
    who, first, longest, private = step.extra
    memory = max(window, longest)
    _, until, strikes, entries = state or (0, 0, 0, ())
    entries = [(at, by, pending) for at, by, pending in entries if at + (LEASE if pending else window) > now]
    if until + memory <= now:
        strikes = 0

    failures = [at for at, _, pending in entries if not pending]
    wait = mark = 0
    if until > now:
        wait = until - now
    elif not first and len(failures) >= amount:
        wait = failures[-amount] + window - now
    elif len(entries) >= amount and len(entries) > len(failures):
        wait, mark = 1, BUSY

    if change > 0:
        entries.append((now, who, 1))
    elif step.action in (REFUND, FAIL, FORGIVE) and (step.at, who, 1) in entries:
        entries.remove((step.at, who, 1))
    if step.action == FAIL:
        entries.append((now, who, 0))
        if first and len(failures) + 1 >= amount and until <= now:
            until, strikes, mark = now + min(first * 2**strikes, longest), min(strikes + 1, 40), LOCKED_NOW
    elif step.action == FORGIVE:
        entries = [entry for entry in entries if entry[1:] != (who, 0)]
        strikes = 0 if private else strikes

    reading = Reading(sum(not entry[2] for entry in entries), wait, max(until - now, 0), 0, mark)
    if not entries and not strikes and until <= now:
        return reading, None
    return reading, (max(now + max(window, LEASE), until + memory), until, strikes, tuple(entries))
