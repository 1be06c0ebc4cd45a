"""What is kept of a limit's traffic, from which another amount's refusals can be estimated."""

from typing import Final, NamedTuple

from .operations import FIXED_WINDOW, QUOTA, SLIDING_LOG, SLIDING_WINDOW

SLIDING: Final = frozenset({SLIDING_WINDOW, SLIDING_LOG})
# A bucket's level and the slots in use depend too much on what was admitted before.
PREDICTABLE: Final = SLIDING | {FIXED_WINDOW, QUOTA}

REFUSED: Final = 0  # stands for the position of a request that did not fit the amount in force
NEAREST: Final = 5  # the customers who are kept for each limit, plan and day
LONG_WINDOW: Final = 3_600_000  # a window longer than this tells what it needed only once it has ended


class TrafficKey(NamedTuple):
    """Requests that were counted alike."""

    limit_id: int
    plan: str  # the callers'
    form: str  # as Rule.traffic_id
    amount: int
