"""Putting the rules back: without one revision, or without all that came after one."""

from django.utils.translation import gettext

from ...core.algorithms import MAX_VALUE
from ...models import Revision, RuleChange
from ...models.base import primary
from .states import NAMING, CannotPutBack, State, differing_fields, put, stored_state
from .wording import describe_field, title_of
from .writing import write_state


def restore(number: int) -> None:
    present = stored_state()
    wanted = dict(present)
    for change in primary(RuleChange).filter(revision__gt=_find(number).pk).order_by("-pk"):
        put(wanted, (change.kind, change.row_id), change.before)
    write_state(present, wanted)


def undo(number: int) -> list[str]:
    """Returns a sentence for each thing that it leaves, because that has been changed again."""
    if _find(number).is_baseline:
        raise CannotPutBack(gettext("That is where the record begins, so there is nothing before it."))
    present, changes = stored_state(), list(primary(RuleChange).filter(revision=number).order_by("pk"))
    wanted, sentences = _without(present, changes), []
    write_state(present, wanted)
    for change in changes:
        before, row = change.before or {}, wanted.get((change.kind, change.row_id), {})
        left = [
            name
            for name in differing_fields(before, change.after or {})
            if name in differing_fields(before, row)
        ]
        if fields := ", ".join(describe_field(change, name) for name in left if name not in NAMING):
            text = gettext("%(rule)s has been changed again since, so this is left as it is: %(fields)s.")
            sentences.append(text % {"rule": title_of(change), "fields": fields})
    return sentences


def _find(number: int) -> Revision:
    found: Revision | None = primary(Revision).filter(pk=number).first() if 0 < number <= MAX_VALUE else None
    if found is None:
        raise CannotPutBack(gettext("There is no change number %(number)d.") % {"number": number})
    return found


def _without(present: State, changes: list[RuleChange]) -> State:
    wanted, own = dict(present), {(change.kind, change.row_id): change for change in changes}
    others = [row for key, row in present.items() if key[0] == "plans" and key not in own]
    for key, change in own.items():
        if change.before is None or (change.after is None and key not in present):
            put(wanted, key, change.before)
        elif change.after and key in present:
            edited = set(differing_fields(change.after, present[key]))
            names = set(differing_fields(change.before, change.after)) - edited
            names -= {*NAMING} if "name" in edited else set()
            wanted[key] = present[key] | {name: change.before[name] for name in names}
        role = wanted.get(key, {}).get("default_for")
        if any(row["default_for"] == role for row in others):  # another plan has been made that default since
            wanted[key] = wanted[key] | {"default_for": "nobody"}
    return wanted
