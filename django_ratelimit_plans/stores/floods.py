"""Answering a flooding client from memory. Only refusals are ever repeated, and for at most a second."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..core import clock
from ..core.bounded import Bounded
from ..core.steps import CLEAR, LOCKOUT, TAKE, Reading, Reply, Step

STREAK = 20  # refusals of one call within a second make a flood
LONGEST = 1000


@dataclass(slots=True)
class Streak:
    reply: Reply
    began: int
    count: int = 1
    until: int = 0  # while the reply stands in for the store's


class Floods:
    def __init__(self) -> None:
        # By the whole call, so that a new amount or cost asks the store.
        self._streaks: Bounded[tuple[Step, ...], Streak] = Bounded(2000)

    def recall(self, steps: Sequence[Step]) -> Reply | None:
        streak = self._streaks.get(tuple(steps)) if self._streaks else None
        if streak is None or not streak.began <= (now := clock.now()) < streak.until:
            return None
        age = now - streak.began
        streak.count += 1
        readings = [
            Reading(used, max(wait - age, 0), max(reset - age, 0), delay, mark, at + age)
            for used, wait, reset, delay, mark, at in streak.reply.readings
        ]
        return Reply(False, readings)

    def note(self, steps: Sequence[Step], reply: Reply) -> None:
        if steps[0].action == CLEAR:
            self._streaks.clear()
        # An unlock must act on every worker at once, so locks are always asked for.
        if reply.admitted or steps[0].meter.algorithm == LOCKOUT:
            return
        call, now = tuple(steps), clock.now()
        streak = self._streaks.get(call)
        if streak is None or not 0 <= now - streak.began <= LONGEST * (2 if streak.until else 1):
            self._streaks.put(call, Streak(reply, now))
        elif streak.count < STREAK:
            self._streaks.put(
                call, Streak(reply, now) if streak.until else Streak(reply, streak.began, streak.count + 1)
            )
        else:
            wait = max(r.wait for step, r in zip(steps, reply.readings, strict=True) if step.action == TAKE)
            self._streaks.put(call, Streak(reply, now, until=now + min(wait - 1, LONGEST)))
