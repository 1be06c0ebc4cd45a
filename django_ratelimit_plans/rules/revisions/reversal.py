"""Reversal: what the rules would be without a revision, or without all that came after one."""

from collections.abc import Iterator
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
        first = number if is_undo else number + 1
        self._revisions = list(primary(Revision).filter(pk__gte=first - 1).defer("impact").order_by("pk"))
        self.numbers = range(
            first, number + 1 if is_undo else self._revisions[-1].pk + 1
        )  # that it takes back
        self._changes: dict[int, list[RuleChange]] = {}
        self._present = stored_state()
        self._before = dict(self._present)
        for change in primary(RuleChange).filter(revision__gte=first).order_by("-pk"):
            self._changes.setdefault(change.revision_id, []).append(change)
            put(self._before, _key(change), change.before)
        self._own = self._changes.get(number, [])[::-1]

    def apply(self, draft: Revision) -> list[str]:
        """Returns a sentence for each thing that an undo leaves, because it has been changed again."""
        present = self._present
        edited = {
            _key(change): set(differing_fields(change.after or {}, present[_key(change)]))
            for change in self._own
            if _key(change) in present
        }
        wanted = self._wanted(present, edited)
        write_state(present, wanted)
        draft.undoes, draft.restores = (self._number, None) if self._is_undo else (None, self._number)
        text, sentences = (
            gettext("%(rule)s has been changed again since, so this is left as it is: %(fields)s."),
            [],
        )
        for change in (each for each in self._own if each.before):
            undone = differing_fields(change.before or {}, wanted.get(_key(change), {}))
            if left := [describe_field(change, name) for name in _fields_of(change) if name in undone]:
                sentences.append(text % {"rule": title_of(change), "fields": ", ".join(left)})
        return sentences

    def stretches(self) -> Iterator[Stretch]:
        """From the first revision that it takes back, up to now."""
        actual, edited, earliest = dict(self._before), dict[RowKey, set[str]](), 0
        lasting = self._lasting_edits()
        for revision in self._revisions:
            for change in self._changes.get(revision.pk, ()):
                put(actual, _key(change), change.after)
                if revision.pk in lasting:
                    edited.setdefault(_key(change), set()).update(_fields_of(change))
            if revision.pk >= self.numbers.start:
                yield Stretch(revision.at, earliest, actual, self._wanted(actual, edited))
            earliest = revision.at

    def _lasting_edits(self) -> set[int]:
        """The later revisions, but for those that have been taken back, and those that did so."""
        lasting = {each.pk for each in self._revisions if each.pk > self._number}
        for each in reversed(self._revisions):
            if each.pk in lasting and each.undoes and each.undoes > self._number:
                lasting -= {each.pk, each.undoes}
            elif each.pk in lasting and each.restores and each.restores >= self._number:
                lasting -= {*range(each.restores + 1, each.pk + 1)}
        return lasting

    def _wanted(self, actual: State, edited: dict[RowKey, set[str]]) -> State:
        """`edited` has the rows that have been changed again, each with those fields."""
        if not self._is_undo:
            return self._before
        wanted, own = dict(actual), {_key(change) for change in self._own}
        others_defaults = {
            each["default_for"] for key, each in actual.items() if key[0] == "plans" and key not in own
        }
        for change in self._own:
            key = _key(change)
            if change.before is None or (change.after is None and key not in edited):
                put(wanted, key, change.before)
            elif change.after and key in wanted:
                kept = edited.get(key, set()) | ({*NAMING} if "name" in edited.get(key, ()) else set())
                names = set(differing_fields(change.before, change.after)) - kept
                wanted[key] = wanted[key] | {name: change.before[name] for name in names}
            if key[0] == "plans" and key in wanted and wanted[key]["default_for"] in others_defaults:
                wanted[key] = wanted[key] | {
                    "default_for": "nobody"
                }  # another has been given that role since
        return wanted


def _key(change: RuleChange) -> RowKey:
    return change.kind, change.row_id


def _fields_of(change: RuleChange) -> list[str]:
    return [name for name in differing_fields(change.before or {}, change.after or {}) if name not in NAMING]
