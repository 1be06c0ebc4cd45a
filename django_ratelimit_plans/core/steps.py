"""What a store is asked and what it answers. The numbers here are repeated in stores/lua/prelude.lua."""

from collections.abc import Sequence
from typing import Final, NamedTuple

SLIDING_WINDOW: Final = 1
FIXED_WINDOW: Final = 2
SLIDING_LOG: Final = 3
TOKEN_BUCKET: Final = 4
LEAKY_BUCKET: Final = 5
QUOTA: Final = 6
CONCURRENCY: Final = 7
LOCKOUT: Final = 8

# The first three ask whether there is room; the rest always act.
TAKE: Final = 1  # charge; without room, the whole call is refused and nothing is charged
TRY: Final = 2  # charge if there is room, but never refuse the call
LOOK: Final = 3  # charge nothing
FORCE: Final = 4  # charge, even into debt
REFUND: Final = 5  # give back what was charged at `at`
CLEAR: Final = 6
RESUME: Final = 7  # quota: take up a checkpoint
FAIL: Final = 8  # lockout: the attempt reserved at `at` was wrong
FORGIVE: Final = 9  # lockout: it was right

Extra = tuple[int, int, int, int]
NO_EXTRA: Final[Extra] = (0, 0, 0, 0)


class Meter(NamedTuple):
    """How one counter counts. Times are milliseconds throughout."""

    algorithm: int
    amount: int
    window: int
    capacity: int

    def can_fit(self, cost: int) -> bool:
        # A leaky bucket paces any cost, by making the next request wait longer.
        return self.amount > 0 and (cost <= self.capacity or self.algorithm == LEAKY_BUCKET)


class Step(NamedTuple):
    """One action on one counter. A cost of 0 asks whether anything at all is left."""

    key: str
    meter: Meter
    action: int
    cost: int = 0
    at: int = 0
    extra: Extra = NO_EXTRA  # each algorithm says what it reads here


class Reading(NamedTuple):
    """A counter after its step."""

    used: int
    wait: int  # until the step would have had room; 0 if it had
    reset: int
    delay: int = 0
    mark: int = 0  # quotas and lockouts say what this means
    at: int = 0  # the store's time, which a refund quotes


class Reply(NamedTuple):
    admitted: bool
    readings: Sequence[Reading]
    local: bool = False  # answered by this process, standing in for Redis
    in_doubt: bool = False  # and Redis may have run the call too


def counter_key(tag: str, counter: str) -> str:
    # The braces keep one client's counters in one Redis Cluster slot.
    return f"{{{tag}}}{counter}"


def refunds(steps: Sequence[Step], reply: Reply) -> list[Step]:
    """The steps that undo what an admitted call took."""
    return [
        step._replace(action=REFUND, at=reading.at)
        for step, reading in zip(steps, reply.readings, strict=True)
        if step.action in (TAKE, TRY, FORCE) and step.cost and not reading.wait
    ]
