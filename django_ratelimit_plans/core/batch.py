"""Deciding all of a call's steps together. Mirrored by stores/lua/batch.lua."""

from collections.abc import Sequence

from . import algorithms, steps
from .algorithms import Result, State
from .lockout import lockout
from .steps import CLEAR, FORCE, LOOK, QUOTA, REFUND, TAKE, TRY, Reply, Step

_ALGORITHMS = {
    steps.SLIDING_WINDOW: algorithms.sliding_window,
    steps.FIXED_WINDOW: algorithms.fixed_window,
    steps.SLIDING_LOG: algorithms.sliding_log,
    steps.TOKEN_BUCKET: algorithms.bucket,
    steps.LEAKY_BUCKET: algorithms.bucket,
    steps.QUOTA: algorithms.quota,
    steps.CONCURRENCY: algorithms.sliding_log,
    steps.LOCKOUT: lockout,
}
_SIGN = {TAKE: 1, TRY: 1, FORCE: 1, REFUND: -1}


def decide(batch: Sequence[Step], states: Sequence[State], now: int) -> tuple[Reply, dict[Step, State]]:
    """Returns the reply, and the states to write (None deletes one)."""
    results = [
        _run(step, state, now, step.cost * _SIGN.get(step.action, 0))
        for step, state in zip(batch, states, strict=True)
    ]
    admitted = not any(s.action == TAKE and r.wait for s, (r, _) in zip(batch, results, strict=True))
    readings, writes = [], {}
    for step, state, (reading, after) in zip(batch, states, results, strict=True):
        if admitted and (step.action > LOOK or (step.action != LOOK and step.cost and not reading.wait)):
            writes[step] = after
        else:
            reading, _ = _run(step._replace(action=LOOK), state, now, 0)
        readings.append(reading._replace(at=now))
    return Reply(admitted, readings), writes


def _run(step: Step, state: State, now: int, change: int) -> Result:
    if (state and state[0] <= now) or (step.action == CLEAR and step.meter.algorithm != QUOTA):
        state = None
    need = max(step.cost, 1)
    fits = step.meter.can_fit(need)
    reading, after = _ALGORITHMS[step.meter.algorithm](state, step, now, need if fits else 0, change)
    if step.action > LOOK:
        return reading._replace(wait=0), after
    return (reading if fits else reading._replace(wait=step.meter.window)), after
