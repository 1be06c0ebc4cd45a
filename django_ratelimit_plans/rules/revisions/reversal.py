"""Reversal: what the rules would be without a revision, or without all that came after one."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from django.utils.translation import gettext

from ...core.algorithms import MAX_VALUE
from ...models import Revision, RuleChange
from ...models.base import primary
from .states import NAMING, CannotPutBack, RowKey, State, differing_fields, put, stored_state
from .wording import describe_field, title_of
from .writing import write_state


class Stretch(NamedTuple):
    """A time in which the rules stayed the same. Its states are good only until the next one is asked for."""

    at: int  # when its revision was recorded
    earliest: int  # at which it can have begun, which is the time of the revision before
    actual: State
    wanted: State


class Reversal:
    """Make it inside revising()."""

    def __init__(self, number: int, *, is_undo: bool) -> None:
        revision = primary(Revision).filter(pk=number).first() if 0 < number <= MAX_VALUE else None
        if revision is None:
            raise CannotPutBack(gettext("There is no change number %(number)d.") % {"number": number})
        if is_undo and revision.is_baseline:
            raise CannotPutBack(gettext("That is where the record begins, so there is nothing before it."))
        self._number, self._is_undo = number, is_undo
        self._first = number if is_undo else number + 1
        self._changes = list(primary(RuleChange).filter(revision__gte=self._first).order_by("pk"))
        self._own = [change for change in self._changes if change.revision_id == number]
        self._present = stored_state()
        self._before = dict(self._present)
        for change in reversed(self._changes):
            put(self._before, _key(change), change.before)

    def apply(self, draft: Revision) -> list[str]:
        """Returns a sentence for each thing that an undo leaves, because it has been changed again."""
        edited: dict[RowKey, set[str]] = {}
        for change in self._changes[len(self._own) :]:
            _note_edit(edited, change)
        write_state(self._present, self._wanted(self._present, edited))
        draft.undoes, draft.restores = (self._number, None) if self._is_undo else (None, self._number)
        text = gettext("%(rule)s has been changed again since, so this is left as it is: %(fields)s.")
        return [
            text
            % {"rule": title_of(change), "fields": ", ".join(describe_field(change, each) for each in left)}
            for change in self._own
            if (left := [name for name in _fields_of(change) if name in edited.get(_key(change), ())])
            if change.before and change.after
        ]

    def stretches(self) -> Iterator[Stretch]:
        """From the first revision that it takes back, up to now."""
        times = dict(primary(Revision).filter(pk__gte=self._first - 1).values_list("pk", "at"))
        actual, edited = dict(self._before), dict[RowKey, set[str]]()
        changes = {
            number: list(some) for number, some in groupby(self._changes, lambda each: each.revision_id)
        }
        for number in sorted(times.keys() - {self._first - 1}):
            for change in changes.get(number, ()):
                put(actual, _key(change), change.after)
                if number != self._number:
                    _note_edit(edited, change)
            yield Stretch(times[number], times.get(number - 1, 0), actual, self._wanted(actual, edited))

    def _wanted(self, actual: State, edited: dict[RowKey, set[str]]) -> State:
        """`edited` has the fields that later revisions have changed."""
        if not self._is_undo:
            return self._before
        wanted = dict(actual)
        for change in self._own:
            key = _key(change)
            if change.before is None or (change.after is None and key not in edited):
                put(wanted, key, change.before)
            elif change.after and key in wanted:
                names = set(_fields_of(change)) - edited.get(key, set())
                if "name" not in edited.get(key, ()):
                    names |= {*NAMING} & {*differing_fields(change.before, change.after)}
                wanted[key] = wanted[key] | {name: change.before[name] for name in names}
        return wanted


def _key(change: RuleChange) -> RowKey:
    return change.kind, change.row_id


def _fields_of(change: RuleChange) -> list[str]:
    return [name for name in differing_fields(change.before or {}, change.after or {}) if name not in NAMING]


def _note_edit(edited: dict[RowKey, set[str]], change: RuleChange) -> None:
    edited.setdefault(_key(change), set()).update(_fields_of(change))
