"""The contract of a store. tests/stores/test_contract.py holds every store to it."""

from typing import Protocol

from ..core.operations import (
    FIXED_WINDOW,
    FORCE,
    Journal,
    LimitSpec,
    OpenJournal,
    Operation,
    Operations,
    Reply,
)

INDEX_SIZE = 10_000  # no more of an index than this is ever listed
JOURNAL_TTL = 35 * 86_400_000  # in milliseconds; redis/lua/journal.lua has the same number
# The health probe is a write, because a Redis that is full or read-only still answers reads.
PROBE = Operation(LimitSpec(FIXED_WINDOW, 1, 1000, 1), FORCE, 1)


class Store(Protocol):
    """What every store must do, besides these methods:

    - Raise StoreError if it cannot be reached, and report the start and the end of an outage, as
      SharedStore does. Callers count on that, and log nothing themselves.
    - Use the fake time while core.clock.frozen is set.
    - Keep each core.environment key namespace apart, or be emptied as a host's test begins.
    - Be no part of the caller's database transaction, whose rollback must not undo a charge.
    """

    def run(self, operations: Operations, journal: Journal | None = None) -> Reply:
        """Decides the operations together and atomically, as core.algorithms.decide() does."""

    def check(self) -> None:
        """Raises StoreError, with the cause, unless the store can do all of its jobs just now."""

    def publish_change(self, topic: str) -> None:
        """Tells other processes that what they have cached about `topic` is out of date."""

    def changes_since(self, cursor: str) -> tuple[str, list[str] | None]:
        """The next cursor, and the topics published since this one: None if some may be missing."""

    def index_add(self, index: str, entry: str, ttl: int) -> None:
        """Lists an entry for `ttl` milliseconds."""

    def index_remove(self, index: str, entry: str) -> None: ...

    def index_list(self, index: str, count: int) -> list[str]:
        """Up to `count` live entries, starting with the one that expires last."""

    def open_journals(self) -> list[OpenJournal]: ...

    def read_journal(self, journal_id: str) -> dict[str, int]:
        """The sum of the charges and refunds on each line."""

    def delete_journal(self, journal_id: str) -> None: ...

    def clear(self) -> None:
        """Deletes everything of ours, and nothing else."""


def topics_since(cursor: str, changes: list[str]) -> tuple[str, list[str] | None]:
    """The answer of changes_since(). Each change is a random id, a space and a topic, the newest first."""
    if cursor not in changes:
        return changes[0], None
    return changes[0], [change.partition(" ")[2] for change in changes[: changes.index(cursor)]]
