"""What a change to the rules does to callers, in plain words.

The admin and `ratelimit apply` take a Snapshot before and after any change, and compare them.
"""

from collections.abc import Callable, Iterable

from .callers import changes_for_callers
from .side_effects import side_effects
from .snapshot import Change, Snapshot
from .urls import changes_for_urls

__all__ = ["Change", "Snapshot", "compare", "reporters"]

# Other features add functions here, to report what they know of an edit, such as whom it would refuse.
reporters: list[Callable[[Snapshot, Snapshot], Iterable[Change]]] = []


def compare(before: Snapshot, after: Snapshot) -> list[Change]:
    """Returns what an edit changes, with the risky changes first."""
    if before.in_force() == after.in_force():
        return []
    changes = [
        *changes_for_callers(before, after),
        *(change for report in reporters for change in report(before, after)),
        *changes_for_urls(before, after),
        *side_effects(before, after),
    ]
    return sorted(dict.fromkeys(changes), key=lambda change: not change.is_risky)
