"""The store inside one process: for development, tests and outages."""

import threading
from collections.abc import Sequence
from heapq import nlargest

from ..core import clock
from ..core.algorithms import State
from ..core.batch import decide
from ..core.bounded import Bounded
from ..core.steps import LOCKOUT, Reply, Step
from .base import BOARD_SIZE

SHELF_SIZE = 50_000


class MemoryStore:
    def __init__(self, size: int = SHELF_SIZE) -> None:
        self._lock = threading.Lock()
        # Kept apart, so that a flood of one kind of key cannot push out a dearer kind.
        self._counters: Bounded[str, State] = Bounded(size)
        self._failures: Bounded[str, State] = Bounded(size)
        self._locks: Bounded[str, State] = Bounded(size)
        self._boards: Bounded[str, Bounded[str, int]] = Bounded(size)

    def run(self, steps: Sequence[Step]) -> Reply:
        with self._lock:
            now = clock.now()
            states = [self._take(step) for step in steps]
            reply, writes = decide(steps, states, now)
            # Refused counters are put back too, so a busy client is the last to be forgotten.
            for step, before in zip(steps, states, strict=True):
                state = writes.get(step, before)
                if state and state[0] > now:
                    self._shelf(step, state[1] > now).put(step.key, state)
            return reply

    def _take(self, step: Step) -> State:
        return self._shelf(step, False).pop(step.key, None) or self._locks.pop(step.key, None)

    def _shelf(self, step: Step, locked: bool) -> Bounded[str, State]:
        if step.meter.algorithm != LOCKOUT:
            return self._counters
        return self._locks if locked else self._failures

    def announce(self, topic: str) -> None:
        """No other process shares this store."""

    def news(self, cursor: str) -> tuple[str, list[str] | None]:
        return cursor, []

    def pin(self, board: str, note: str, life: int) -> None:
        with self._lock:
            notes = self._boards.put(board, self._boards.get(board) or Bounded(BOARD_SIZE))
            notes.put(note, clock.now() + life)

    def unpin(self, board: str, note: str) -> None:
        with self._lock:
            if board in self._boards:
                self._boards[board].pop(note, None)

    def pinned(self, board: str, most: int) -> list[str]:
        with self._lock:
            ends = [(end, note) for note, end in (self._boards.get(board) or {}).items()]
        return [note for end, note in nlargest(most, ends) if end > clock.now()]

    def clear(self) -> None:
        with self._lock:
            for shelf in (self._counters, self._failures, self._locks, self._boards):
                shelf.clear()
