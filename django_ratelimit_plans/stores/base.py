"""What every store does."""

from collections.abc import Sequence
from typing import Protocol

from ..core.steps import FIXED_WINDOW, FORCE, Meter, Reply, Step, counter_key

BOARD_SIZE = 10_000
# A write, because a Redis that is full or read-only still answers reads.
PROBE = Step(counter_key("probe", ""), Meter(FIXED_WINDOW, 1, 1000, 1), FORCE, 1)


class StoreError(Exception):
    """Redis could not be reached, or would not do the work."""

    def __init__(self, message: str, *, in_doubt: bool = False) -> None:
        super().__init__(message)
        self.in_doubt = in_doubt  # the call was sent, so Redis may yet run it


class Store(Protocol):
    def run(self, steps: Sequence[Step]) -> Reply:
        """Decides the steps together, at the store's own time. Each key may appear once."""

    def announce(self, topic: str) -> None:
        """Tells other processes that something has changed."""

    def news(self, cursor: str) -> tuple[str, list[str] | None]:
        """The next cursor, and the topics announced since this one: None if some may be missing."""

    def pin(self, board: str, note: str, life: int) -> None:
        """Keeps a note for `life` milliseconds. A full board drops the note that would end first."""

    def unpin(self, board: str, note: str) -> None: ...

    def pinned(self, board: str, most: int) -> list[str]:
        """The notes that end last, first."""

    def clear(self) -> None:
        """Forgets everything of ours, and nothing else."""
