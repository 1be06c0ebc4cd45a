"""Records each limit's traffic as a histogram, from answers that the store has given anyway.

A request's position is the value of its counter once the request is counted. A request at position 41 would
not have fitted an amount of 40, so one histogram of positions tells what every lower amount would have
refused. There is one row for each limit, plan, amount and day.

A histogram maps each bin to its count, and a bin is named by its highest value. Up to 100 every number has
its own bin, and from there a bin keeps two digits: 110 holds 101 to 110. So a histogram stays small, and a
round amount, such as 60 or 2,500, never falls inside a bin.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import date
from functools import lru_cache, partial
from heapq import nlargest
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, Self

from ...core.operations import PEEK
from ...core.text import digest
from ...db.rows import add_to_rows
from ...db.times import local_day, start_of_day
from ...identity.caller import Caller
from ...limiter.compiled import LimitSet
from ...limiter.rule import Rule
from ...limiter.state import RequestState
from ...models import LimitTraffic
from ..statistics import statistics

REFUSED = 0  # stands for the position of a request that did not fit the amount in force
NEAREST = 50  # how many of the heaviest callers are kept for each limit, plan and day


@lru_cache(maxsize=4096)  # every request asks, mostly for the same few values
def bin_of(value: int) -> int:
    return value if value <= 100 else value + -value % _width(value)


def count_above(histogram: Mapping[int, int], value: int, highest: int) -> float:
    """How many of the histogram's values are above `value`.

    The values in one bin are taken to be spread evenly, and none to be above `highest`.
    """
    own = bin_of(value)
    above = sum(count for each, count in histogram.items() if each > own)
    top, below = min(own, highest), own - _width(own)
    return above + (histogram.get(own, 0) * (top - value) / (top - below) if value < top else 0)


def surely_refused(histogram: Mapping[int, int], amount: int) -> float:
    """The fewest of the requests at these positions that a sliding limit of that amount would have refused.

    A caller who keeps up a position of 20 under an amount of 10 has half of their requests refused, and one
    who gets there in bursts has more. Each position is taken to be the lowest in its bin.
    """
    lowest = {each - _width(each) + 1: count for each, count in histogram.items()}
    return sum(
        count * (position - amount) / position for position, count in lowest.items() if position > amount
    )


def highest_but(histogram: Mapping[int, int], exceptions: float) -> int:
    """The highest bin once that many values are left out from the top, or 0 if none are left."""
    seen = 0
    for each in sorted(histogram, reverse=True):
        seen += histogram[each]
        if seen > exceptions:
            return each
    return 0


class TrafficKey(NamedTuple):
    """Identifies the requests that share a histogram: those of one limit, plan, form and amount."""

    limit_id: int
    plan: str  # the pk of the callers' plan
    form: str  # as form_of()
    amount: int


class Traffic:
    """What a LimitTraffic row holds, in a form that can be added to. Adding puts positions in their bins."""

    def __init__(self, row: LimitTraffic | None = None) -> None:
        self.positions: defaultdict[int, int] = defaultdict(int, row.positions if row else ())
        self.nearest: dict[str, int] = dict(row.nearest if row else ())  # each caller's highest position
        self.began_at: float = (row.began_at or start_of_day(row.day)) if row and row.positions else math.inf
        self.nearest_from = 0  # a caller needs a higher position than this to get into `nearest`

    def __iadd__(self, other: "Traffic") -> Self:
        self.began_at = min(self.began_at, other.began_at)
        for position, count in other.positions.items():
            self.positions[bin_of(position)] += count
        for caller_id, used in other.nearest.items():
            self.nearest[caller_id] = max(used, self.nearest.get(caller_id, 0))
        return self

    def keep_nearest(self) -> list[tuple[str, int]]:
        """Drops all but the nearest callers, and returns those in order."""
        ranking = nlargest(NEAREST, self.nearest.items(), key=itemgetter(1))
        self.nearest, self.nearest_from = dict(ranking), ranking[-1][1] if len(ranking) == NEAREST else 0
        return ranking


class _RecordedLimit(NamedTuple):
    """A limit whose traffic is recorded."""

    index_in_set: int
    key: TrafficKey
    counter: str
    is_free: bool  # a request costs it nothing, but needs something to be left
    id_of: Callable[[Caller], str]  # whose counter it is, or "" if it is no one caller's


@lru_cache(maxsize=4096)
def form_of(rule: Rule) -> str:
    """A digest of how the limit counts, which keeps apart its traffic from before and after an edit.

    If the edit is undone, the limit has its old digest again, and so finds its old traffic.
    """
    return digest(rule.traffic_fingerprint, rule.plan_pk, size=6)


def note_positions(state: RequestState, caller: Caller, moment: int) -> None:
    """Adds the request to the histogram of each of its limits. Call it with `statistics.lock` held."""
    call = state.call
    if call is None or call.from_fallback:  # the fallback store counts only this worker's requests
        return
    for index, key, counter, is_free, id_of in _recorded_limits(call.limit_set):
        result = call.checks[index].result
        # A request that another limit refused has no position. A reservation is observed by itself.
        if (state.refusal is not None and not result.wait) or counter in state.reserved:
            continue
        slot = write_traffic, key, moment
        traffic = statistics.pending.get(slot) or statistics.start(slot, Traffic())
        used = result.used + 1 if is_free and state.steps else result.used
        if result.wait or used > key.amount:
            used = key.amount + 1
        traffic.positions[used if used <= key.amount else REFUSED] += 1
        if used > traffic.nearest_from and (caller_id := id_of(caller)):
            traffic.nearest[caller_id] = max(used, traffic.nearest.get(caller_id, 0))
            if len(traffic.nearest) > 4 * NEAREST:
                traffic.keep_nearest()


def write_traffic(items: dict[tuple[TrafficKey, int], Traffic]) -> None:
    by_day = _by_day(items)

    def add(row: LimitTraffic, values: Any) -> None:
        traffic = Traffic(row)
        traffic += by_day[key_of(row), row.day]
        row.positions, row.nearest = sorted(traffic.positions.items()), traffic.keep_nearest()
        row.began_at = int(traffic.began_at)

    blanks = [LimitTraffic(**key._asdict(), day=day) for key, day in by_day]
    add_to_rows(blanks, [*TrafficKey._fields, "day"], ["positions", "nearest", "began_at"], add)


def unwritten_traffic() -> dict[tuple[TrafficKey, date], Traffic]:
    with statistics.lock:
        return _by_day({key[1:]: item for key, item in statistics.pending.items() if key[0] is write_traffic})


def key_of(row: LimitTraffic) -> TrafficKey:
    return TrafficKey(row.limit_id, row.plan, row.form, row.amount)


_SUBJECT_ID: Callable[[Caller], str] = attrgetter("subject.id")


def _width(value: int) -> int:
    return int(10 ** max(len(str(value - 1)) - 2, 0))


@lru_cache(maxsize=1024)
def _recorded_limits(limit_set: LimitSet) -> list[_RecordedLimit]:
    """The limits in the set whose traffic is recorded.

    A limit is left out where the caller has an override, seats or credits, since the stored amount is then
    not the one that they meet.
    """
    found = {}
    for index, limit in enumerate(limit_set.limits):
        rule, operation = limit.rule, limit.operation
        has_credits = limit.terms and limit.terms.grants
        is_exception = rule.source == "override" or rule.is_meter or rule.seats > 1 or has_credits
        if rule.pk and not is_exception and operation.action != PEEK:
            key = TrafficKey(rule.pk, str(limit.plan_pk or ""), form_of(rule), operation.spec.capacity)
            id_of = _SUBJECT_ID if rule.per.text == "subject" else partial(_id_under, rule.per.text)
            found[limit.counter] = _RecordedLimit(index, key, limit.counter, not operation.cost, id_of)
    return list(found.values())


def _id_under(key_text: str, caller: Caller) -> str:
    if key_text == "api_key" and caller.key:
        return caller.key.id
    if key_text in ("user", "api_key"):
        return caller.user_id or caller.client.id
    return caller.client.id if key_text == "ip" else ""


def _by_day(items: dict[Any, Traffic]) -> dict[tuple[TrafficKey, date], Traffic]:
    by_day: defaultdict[tuple[TrafficKey, date], Traffic] = defaultdict(Traffic)
    for (key, moment), traffic in items.items():
        traffic.began_at = moment
        by_day[key, local_day(moment)] += traffic
    return by_day
