"""What a change to the rules does to callers, in plain words.

The admin and `ratelimit apply` take a Snapshot before and after any change, and compare them.
"""

from collections.abc import Callable, Iterable

from .callers import changes_for_callers
from .side_effects import changes_for_protection, stranded_names
from .snapshot import Change, Snapshot
from .urls import changes_for_urls

__all__ = ["Change", "Snapshot", "compare", "reporters"]

# Other features add what they know of a change here.
reporters: list[Callable[[Snapshot, Snapshot], Iterable[Change]]] = []


def compare(before: Snapshot, after: Snapshot) -> list[Change]:
    """The changes that need confirming come first."""
    if before.in_force() == after.in_force():
        return []
    changes = [
        *changes_for_callers(before, after),
        *(change for report in reporters for change in report(before, after)),
        *changes_for_urls(before, after),
        *stranded_names(before, after),
        *changes_for_protection(before, after),
    ]
    return sorted(dict.fromkeys(changes), key=lambda change: not change.is_risky)
