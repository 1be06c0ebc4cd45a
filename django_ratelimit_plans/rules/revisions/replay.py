"""The rules as they were at each time, and as they would have been without the mistakes.

A mistake is a revision that has been taken back with a correction of the bill. What it changed counts as
unchanged, until it was taken back or somebody set that field again on purpose.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...models import Revision, RuleChange
from ...models.base import primary
from .states import RowKey, State, defaults_of, differing_fields, put, recorded_state

_WHOLE_ROW = ""  # in the place of a field's name, for a row that was added or deleted


class Right(NamedTuple):
    value: Any  # that a field would have had; for a whole row its values, or None
    until: int  # the number of the revision that took the mistake back


Differences = dict[tuple[RowKey, str], Right]


class Stretch(NamedTuple):
    """A time in which the rules stayed the same. Its states are good only until the next one is asked for."""

    revision: Revision
    earliest: int  # at which it can have begun, which is the time of the revision before
    edits_limits: bool
    actual: State
    right: State
    last_taken_back_by: int  # the latest revision that has made the two differ; 0 if they do not


def stretches(draft: Revision, own_changes: Sequence[RuleChange]) -> Iterator[Stretch]:
    """From the first mistake up to the draft, which is the revision that is being made."""
    mistakes = _mistakes([draft, *primary(Revision).filter(corrects_usage=True).order_by("-pk")])
    first = min(mistakes, default=draft.number)
    revisions = [*primary(Revision).filter(pk__gte=first - 1).defer("impact").order_by("pk"), draft]
    actual, changes = recorded_state(), {draft.number: list(own_changes)}
    for change in primary(RuleChange).filter(revision__gte=first).order_by("-pk"):
        changes.setdefault(change.revision_id, []).append(change)
        put(actual, (change.kind, change.row_id), change.before)

    gone_back_to = {_goes_back_to(each) for each in revisions}
    kept: dict[int | None, Differences] = {}
    differences: Differences = {}
    earliest = 0
    for revision in revisions:
        own = changes.get(revision.number, [])
        for change in own:
            put(actual, (change.kind, change.row_id), change.after)
            _follow(differences, change, mistakes.get(revision.number), kept.get(_goes_back_to(revision), {}))
        differences = {place: each for place, each in differences.items() if each.until > revision.number}
        if revision.number in gone_back_to:
            kept[revision.number] = dict(differences)
        if revision.number >= first:
            latest = max((each.until for each in differences.values()), default=0)
            edits_limits = any(change.kind in ("plans", "limits") for change in own)
            yield Stretch(revision, earliest, edits_limits, actual, _right(actual, differences), latest)
        earliest = revision.at


def _mistakes(newest_first: Sequence[Revision]) -> dict[int, int]:
    """By its number, the revision that took each back. A correction that has been undone does not count."""
    found: dict[int, int] = {}
    undone = set()
    for each in newest_first:
        if each.number not in undone:
            undone.add(each.undoes)
            numbers = [each.undoes] if each.undoes else range((each.restores or 0) + 1, each.number)
            found = dict.fromkeys(numbers, each.number) | found
    return found


def _goes_back_to(revision: Revision) -> int | None:
    return revision.undoes - 1 if revision.undoes else revision.restores


def _follow(differences: Differences, change: RuleChange, until: int | None, earlier: Differences) -> None:
    """`until` is set for a mistake. An undo that is none brings back the differences that were `earlier`."""
    key, before, after = (change.kind, change.row_id), change.before, change.after
    old_values = (
        {name: before[name] for name in differing_fields(before, after)} if before and after else None
    )
    for name, value in ({_WHOLE_ROW: before} if old_values is None else old_values).items():
        if until:
            first = differences.get((key, name), Right(value, until))
            differences[key, name] = Right(first.value, max(first.until, until))
        elif (key, name) in earlier:
            differences[key, name] = earlier[key, name]
        else:
            differences.pop((key, name), None)


def _right(actual: State, differences: Differences) -> State:
    """Rows that were deleted by mistake come first, so that one which has taken their place wins."""
    rows = {key: each.value for (key, name), each in differences.items() if name == _WHOLE_ROW}
    rows |= {key: values for key, values in actual.items() if key not in rows}
    state = {key: defaults_of(key[0]) | values for key, values in rows.items() if values is not None}
    for (key, name), each in differences.items():
        if name != _WHOLE_ROW and key in state:
            state[key][name] = each.value
    return state
