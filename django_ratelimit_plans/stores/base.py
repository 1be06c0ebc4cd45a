"""The contract of a store. tests/stores/test_contract.py holds every store to it."""

from typing import Protocol

from ..core.operations import FIXED_WINDOW, FORCE, LimitSpec, Operation, Operations, Reply

INDEX_SIZE = 10_000
# The health probe is a write, because a Redis that is full or read-only still answers reads.
PROBE = Operation(LimitSpec(FIXED_WINDOW, 1, 1000, 1), FORCE, 1)


class Store(Protocol):
    """What every store must do, besides these methods:

    - Raise StoreError if it cannot be reached, and report the start and the end of an outage, as
      redis/breaker.py does. Callers count on that, and log nothing themselves.
    - Use the fake time while core.clock.frozen is set.
    - Keep each core.environment key namespace apart, or be emptied as a host's test begins.
    - Be no part of the caller's database transaction, whose rollback must not undo a charge.
    """

    def run(self, operations: Operations) -> Reply:
        """Decides the operations together and atomically, as core.batch.decide() does."""

    def publish_change(self, topic: str) -> None:
        """Tells other processes that what they have cached about `topic` is out of date."""

    def changes_since(self, cursor: str) -> tuple[str, list[str] | None]:
        """The next cursor, and the topics published since this one: None if some may be missing."""

    def index_add(self, index: str, entry: str, ttl: int) -> None:
        """Lists an entry for `ttl` milliseconds. Past INDEX_SIZE entries, the oldest are dropped."""

    def index_remove(self, index: str, entry: str) -> None: ...

    def index_list(self, index: str, count: int) -> list[str]:
        """Up to `count` live entries, starting with the one that expires last."""

    def clear(self) -> None:
        """Deletes everything of ours, and nothing else."""
