"""What a change to the rules does to callers, in plain words.

The admin and `ratelimit apply` take a Snapshot before and after any change, and compare them.
"""

from collections.abc import Callable, Iterable, Iterator

from django.forms import model_to_dict

from ..wording import describe_rule
from .callers import changes_for_callers
from .side_effects import side_effects
from .snapshot import Change, Snapshot
from .urls import changes_for_urls

__all__ = ["Change", "Snapshot", "compare", "reporters"]

# Other features add functions here, to report what they know of an edit, such as whom it would refuse.
# Each Change has a `rule`, and its text goes on the line about that limit.
reporters: list[Callable[[Snapshot, Snapshot], Iterable[Change]]] = []


def compare(before: Snapshot, after: Snapshot) -> list[Change]:
    """Returns what an edit changes, with the risky changes first."""
    if before.in_force() == after.in_force():
        return []
    changes = list(changes_for_callers(before, after))
    for report in reporters:
        for found in report(before, after):
            _add_to_its_line(changes, found)
    changes += [*_unmet_limits(before, after), *changes_for_urls(before, after), *side_effects(before, after)]
    return sorted(dict.fromkeys(changes), key=lambda change: not change.is_risky)


def _add_to_its_line(changes: list[Change], found: Change) -> None:
    """Joins a report on a limit to the one line about that limit, or else gives it a line of its own."""
    assert found.rule is not None
    lines = [line for line in changes if line.rule is found.rule]
    if len(lines) != 1:
        text = f"{found.rule.name}, {describe_rule(found.rule)}: {found.text}"
        changes.append(found._replace(text=text, rule=None))
        return
    (line,) = lines
    changes[changes.index(line)] = Change(
        f"{line.text.removesuffix('.')}. {found.text}",
        line.is_risky or found.is_risky,
        f"{line.about} {found.about}",
        found.customers or line.customers,
    )


def _unmet_limits(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    """Points out each added or edited limit that reaches nobody, since the edit has no other line."""
    earlier = {limit.pk: model_to_dict(limit) for limit in before.limits}
    for limit in after.limits:
        is_edited = limit.mode != "off" and earlier.get(limit.pk) != model_to_dict(limit)
        if is_edited and (problem := after.why_nobody_meets(limit)):
            yield Change(f"“{limit.name}”: {problem}")
