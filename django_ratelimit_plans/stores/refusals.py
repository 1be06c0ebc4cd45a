"""Answering a flooding client from memory. Only refusals are ever repeated, and for at most a second."""

from dataclasses import dataclass
from functools import lru_cache

from ..core import clock
from ..core.bounded import BoundedDict
from ..core.operations import CLEAR, CONSUME, LOCKOUT, Operation, Operations, Reply

FLOOD_SIZE = 20  # this many refusals of one call within PERIOD are a flood
PERIOD = 1000


@dataclass(slots=True)
class Streak:
    """Refusals of one call in a row."""

    began: int
    count: int = 1
    reply: Reply | None = None  # in a flood, what to answer in the store's place, as of `began`
    repeat_until: int = 0


class RefusalCache:
    def __init__(self) -> None:
        # The key is the whole call, so a request with a new amount or cost goes to the store.
        self.streaks: BoundedDict[tuple[tuple[str, Operation], ...], Streak] = BoundedDict(2000)

    def recall(self, operations: Operations) -> Reply | None:
        streak = self.streaks.get(tuple(operations.items()))
        if streak is None or streak.reply is None:
            return None
        now = clock.now()
        if not streak.began <= now < streak.repeat_until:
            return None
        streak.count += 1
        return _aged(streak.reply, now - streak.began)

    def note(self, operations: Operations, reply: Reply) -> None:
        """Takes each answer of the store."""
        first = next(iter(operations.values()))
        if first.action == CLEAR:
            self.streaks.clear()
        # An unlock must act on every worker at once, so a refused login is never repeated.
        if reply.admitted or first.spec.algorithm == LOCKOUT:
            return
        if not any(result.needs_ledger for result in reply.results):  # that is no refusal
            call = tuple(operations.items())
            self.streaks.put(call, _continued(self.streaks.get(call), operations, reply))


def _continued(streak: Streak | None, operations: Operations, reply: Reply) -> Streak:
    now = clock.now()
    if streak is None:
        return Streak(now)
    # The store is next asked only once a repeated reply has run out, so such a streak lasts longer.
    in_time = 0 <= now - streak.began <= (2 * PERIOD if streak.reply else PERIOD)
    if in_time and streak.count >= FLOOD_SIZE:
        answers = zip(operations.values(), reply.results, strict=True)
        wait = max((result.wait for operation, result in answers if operation.action == CONSUME), default=0)
        return Streak(now, reply=reply, repeat_until=now + min(wait - 1, PERIOD))
    if in_time and not streak.reply:
        return Streak(streak.began, streak.count + 1)
    return Streak(now)


@lru_cache(maxsize=256)
def _aged(reply: Reply, age: int) -> Reply:
    """The reply as it reads `age` milliseconds later. A flood asks for the same one many times."""
    results = tuple(
        result._replace(wait=max(result.wait - age, 0), reset=max(result.reset - age, 0), at=result.at + age)
        for result in reply.results
    )
    return Reply(False, results)
