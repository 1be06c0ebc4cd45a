"""Noting where requests fall in their windows, from the answers that the store has given anyway.

A request whose position is 41 would have been refused under any amount up to 40. So a histogram of
positions gives the refusals under every amount at once.
"""

from collections.abc import Sequence
from itertools import cycle

from ..core.histogram import bin_of
from ..core.operations import REFUND, SLIDING_LOG
from ..core.traffic import LONG_WINDOW, PREDICTABLE, REFUSED, SLIDING
from ..metering.traffic import traffic_log
from .check import Check

_every_other = cycle((True, False))


def observe_request(checks: Sequence[Check], subject_id: str, is_admitted: bool) -> None:
    """A request that some other limit has refused has no position, as it was charged nothing."""
    with traffic_log.lock:
        for check in checks:
            key, result = check.limit.traffic, check.result
            if key is None or check.from_fallback or check.credits or not (is_admitted or result.wait):
                continue
            unpaid = 0 if check.operation.cost else 1  # a cost of 0 still needs something to be left
            used = position = result.used + check.overage + unpaid
            if result.wait or used > key.amount:
                used, position = key.amount + 1, REFUSED
            elif result.in_window and not (used > result.former_peak > 0 and next(_every_other)):
                # Under a sliding limit, the position in the current window misses the refusals that the
                # previous window causes. The sliding total overstates them, even where it is a new peak.
                # Taking that total at every other new peak comes close to a replay.
                position = result.in_window + unpaid
            traffic = traffic_log.slot(key, result.at)
            traffic.positions[bin_of(position)] += 1
            if used > traffic.nearest_from and not check.rule.per.shared:
                traffic.note_subject(subject_id, used)


def observe_change(check: Check) -> None:
    """Follows the most that a counter's window comes to. The check is one of an admitted call."""
    key, result, operation = check.limit.traffic, check.result, check.operation
    algorithm, _, window, _ = operation.spec
    window_end = result.at + result.reset
    if algorithm not in PREDICTABLE or (check.quota and check.quota.part not in ("", "shadow")):
        return
    if check.charged:
        before = result.former_peak if algorithm in SLIDING else result.used - check.charged
        after = max(before, result.used)
    elif operation.action == REFUND and algorithm not in SLIDING and result.at < operation.full_at:
        before, after, window_end = result.used + operation.cost, result.used, operation.full_at
    else:
        return
    before, after = bin_of(before), bin_of(after)
    if key and before != after and not check.from_fallback:
        # A long window is filed under the day on which it ends. A log's answer does not tell that.
        ends_later = window > LONG_WINDOW and algorithm != SLIDING_LOG
        with traffic_log.lock:
            peaks = traffic_log.slot(key, window_end - 1 if ends_later else result.at).peaks
            peaks[before] -= 1
            peaks[after] += 1
