"""Deciding all the operations of one call together. stores/redis/lua/batch.lua mirrors it."""

from collections.abc import Mapping

from . import algorithms
from . import operations as kinds
from .algorithms import Outcome, State
from .lockout import lockout
from .operations import (
    ASKING_ACTIONS,
    CLEAR,
    CONSUME,
    PEEK,
    RESTART,
    SIGNS,
    Operation,
    Operations,
    Reply,
    amount_charged,
)
from .quota import quota

_ALGORITHMS = {
    kinds.SLIDING_WINDOW: algorithms.sliding_window,
    kinds.FIXED_WINDOW: algorithms.fixed_window,
    kinds.SLIDING_LOG: algorithms.sliding_log,
    kinds.TOKEN_BUCKET: algorithms.bucket,
    kinds.LEAKY_BUCKET: algorithms.bucket,
    kinds.QUOTA: quota,
    kinds.CONCURRENCY: algorithms.sliding_log,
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
    if emptied or not algorithms.is_live(state, now):
        state = None
    change = cost * SIGNS.get(action, 0)
    need = max(cost, 1)
    fits = spec.algorithm == kinds.QUOTA or spec.can_fit(need)  # a quota goes by its ceiling
    result, new_state = _ALGORITHMS[spec.algorithm](state, operation, now, need if fits else 0, change)
    if action not in ASKING_ACTIONS:
        return result._replace(wait=0), new_state
    return (result if fits else result._replace(wait=spec.window)), new_state
