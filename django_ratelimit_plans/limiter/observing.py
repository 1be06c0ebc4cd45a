"""Noting where requests fall in their windows, from the answers that the store has given anyway.

A request whose position is 41 would have been refused under any amount up to 40. So a histogram of
positions gives the refusals under every amount at once.

Callers with credits are left out, since the amount alone does not decide what they get. So are counts in the
outage fallback, which are one worker's alone.
"""

from collections.abc import Sequence
from random import Random

from ..core.histogram import bin_of
from ..core.operations import REFUND, CounterResult
from ..core.traffic import LONG_WINDOW, PREDICTABLE, REFUSED, SLIDING, TrafficKey
from ..metering.traffic import traffic_log
from .check import Check

_dice = Random(0)


def observe_request(checks: Sequence[Check], is_admitted: bool) -> None:
    """A request that some other limit has refused has no position, as it was charged nothing."""
    with traffic_log.lock:
        for met in checks:
            if met.is_observed:
                continue
            check = met.reservation or met
            key, result, cost = check.limit.traffic, check.result, check.operation.cost
            if key is None or check.has_credits or check.from_fallback or not (is_admitted or result.wait):
                continue
            traffic = traffic_log.slot(key, result.at)
            beyond = 0 if cost else 1  # a cost of 0 needs something to be left
            used = result.used + beyond
            if result.wait or used > key.amount:
                used = key.amount + 1
                traffic.positions[REFUSED] += 1
                traffic.refused_costs[bin_of(cost)] += 1
            else:
                traffic.positions[bin_of(_position(result) + beyond)] += 1
            if used > traffic.nearest_from and check.counted_id:
                traffic.note_subject(check.counted_id, used)


def _position(result: CounterResult) -> int:
    """Under a sliding limit, no one figure is the position.

    The count in the current window misses the refusals that the previous window causes. The sliding total
    overstates them, even where it is a new peak. Taking it at half of the new peaks comes close to a replay.
    """
    is_new_peak = result.used > result.former_peak > 0
    if not result.in_window or (is_new_peak and _dice.random() < 0.5):
        return result.used
    return result.in_window


def observe_change(check: Check, key: TrafficKey) -> None:
    """Follows the most that a counter's window comes to. The check is one of an admitted call."""
    result, operation = check.result, check.operation
    algorithm = operation.spec.algorithm
    if algorithm not in PREDICTABLE or check.has_credits or check.from_fallback:
        return
    if check.terms and check.terms.period_start < check.rule.traffic_since:
        return  # a period that was seen only in part would seem to need too little
    change = -operation.cost if operation.action == REFUND else check.charged - operation.quota.held
    if change > 0:
        before = result.former_peak if algorithm in SLIDING else result.used - change
        if result.used > before:
            _move_peak(check, key, before, result.window_end or result.at + result.reset)
    elif change and algorithm not in SLIDING and result.at < operation.full_at:
        # These counters do not remember their peak, so the next charge will rise from here.
        _move_peak(check, key, result.used - change, operation.full_at, -change)


def _move_peak(check: Check, key: TrafficKey, before: int, window_end: int, refunded: int = 0) -> None:
    old_bin, new_bin = bin_of(before), bin_of(check.result.used)
    if old_bin == new_bin and not refunded:
        return
    # A long window is filed under the day on which it ends, so that it is read only once it is whole.
    moment = window_end - 1 if check.operation.spec.window > LONG_WINDOW else check.result.at
    with traffic_log.lock:
        traffic = traffic_log.slot(key, moment)
        traffic.peaks[old_bin] -= 1
        traffic.peaks[new_bin] += 1
        if refunded:
            traffic.refunds[bin_of(refunded)] += 1
