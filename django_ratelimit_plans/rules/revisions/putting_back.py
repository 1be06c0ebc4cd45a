"""Undoing one revision, or restoring the rules to how one revision left them.

Both work out the State that is wanted, and then make the stored rules match it through the same saves as any
edit. Renames need care: to customers, two limits are the same one if they have the same limit key.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.core.exceptions import ValidationError
from django.db import IntegrityError
from django.db.models import ProtectedError
from django.utils.translation import gettext

from ...core.algorithms import MAX_VALUE
from ...models import Limit, Revision, RuleChange
from ...models.base import primary
from ...models.customers import clear_ended_assignments
from ...models.limits import check_credits_can_follow
from ..rules_file import BY_SLUG, MODELS
from ..saving import follow_new_name, former_names_of
from .states import (
    NAMING,
    CannotPutBack,
    RowKey,
    State,
    Values,
    as_attributes,
    differing_fields,
    differing_rows,
    put,
    references_of,
    stored_state,
)
from .wording import describe_field, title_of

# The fields of each unique constraint: no two rules that are on may agree in all of them.
_UNIQUE_FIELDS = {
    "limits": ("name", "plan", "mode"),
    "login_rules": ("per", "action", "mode"),
    "ban_rules": ("mode",),
}


def restore(number: int) -> None:
    """Puts the rules back to how that revision left them."""
    present = stored_state()
    wanted = dict(present)
    for change in primary(RuleChange).filter(revision__gt=_find(number).pk).order_by("-pk"):
        put(wanted, (change.kind, change.row_id), change.before)
    _write_state(present, wanted)


def undo(number: int) -> list[str]:
    """Takes back one revision.

    Returns a sentence for each row with fields that it keeps, because they have been changed again since,
    and for each that has been deleted since.
    """
    if _find(number).is_baseline:
        raise CannotPutBack(gettext("That is where the record begins, so there is nothing before it."))
    present, changes = stored_state(), list(primary(RuleChange).filter(revision=number).order_by("pk"))
    wanted, sentences = _without(present, changes), []
    _write_state(present, wanted)
    for change in changes:
        before, row = change.before or {}, wanted.get((change.kind, change.row_id), {})
        if before and change.after and not row:
            last = primary(RuleChange).filter(kind=change.kind, row_id=change.row_id).latest("pk")
            text = gettext("%(rule)s has been deleted since. To bring it back, undo change %(number)d first.")
            sentences.append(text % {"rule": title_of(change), "number": last.revision_id})
        left = [
            name
            for name in differing_fields(before, change.after or {})
            if name in differing_fields(before, row)
        ]
        if fields := ", ".join(describe_field(change, name) for name in left if name not in NAMING):
            text = gettext("%(rule)s has been changed again since, so this is left as it is: %(fields)s.")
            sentences.append(text % {"rule": title_of(change), "fields": fields})
    return sentences


def _write_state(present: State, wanted: State) -> None:
    """Saves and deletes rows until the rules match `wanted`. Raises CannotPutBack if that is not valid."""
    _check_references(present, wanted)
    renames, wanted = _settle_names(present, wanted)
    keys = differing_rows(present, wanted)
    going, staying = [key for key in keys if key not in wanted], [key for key in keys if key in wanted]
    _delete([key for key in going if key[0] not in BY_SLUG], present)
    for key in keys:
        if key in present:
            _step_aside(key, present[key], wanted.get(key))
    for key in staying:
        _save(key, wanted[key])
    _delete([key for key in reversed(going) if key[0] in BY_SLUG], present)
    with _failing_as(", ".join(renames)):
        _follow_renames(renames)
    for key in staying:
        with _failing_as(_title(key, wanted[key])):
            _rows(key).get().full_clean()


def _settle_names(present: State, wanted: State) -> tuple[dict[str, str], State]:
    """Returns the renames, as old name to new, and the wanted state with one name for each limit key.

    An undo may put back a row from before a rename, or leave one that was added after it, so rows with the
    same limit key can disagree on its name.
    """
    now, then = ({key: row for key, row in each.items() if key[0] == "limits"} for each in (present, wanted))
    by_counter = {_limit_key(row): row for row in now.values()}
    # A name that is being put back wins, then one that a row has now, and last that of a deleted row.
    keys = sorted(then, key=lambda key: (key not in now, now.get(key, {}).get("name") == then[key]["name"]))
    names: dict[str, str] = {}
    for key in keys:
        names.setdefault(_limit_key(then[key]), then[key]["name"])

    renames = {row["name"]: names[each] for each, row in by_counter.items() if each in names}
    # A limit that shared its name with a decorator got new counters as it was renamed.
    for key in now.keys() & then.keys():
        if then[key]["name"] in now[key]["former_names"].split() and _limit_key(then[key]) not in by_counter:
            renames.setdefault(now[key]["name"], then[key]["name"])
    old_names = {new: old for old, new in renames.items()}
    by_name, naming = {row["name"]: row for row in now.values()}, dict[str, Values]()
    for counter, name in sorted(names.items(), key=lambda each: each[0] not in by_counter):
        if name in naming and counter in by_counter:
            text = gettext("Another limit has been called “%(name)s” since. Rename that one first.")
            raise CannotPutBack(text % {"name": name})
        naming.setdefault(name, _naming(name, counter, by_name.get(old_names.get(name, "")), then))
    settled = {key: row | naming[names[_limit_key(row)]] for key, row in then.items()}
    return {old: new for old, new in renames.items() if old != new}, wanted | settled


def _limit_key(limit: Values) -> str:
    return str(limit["counter_name"] or limit["name"])


def _naming(name: str, counter: str, present: Values | None, wanted: State) -> Values:
    """Returns a limit's three naming fields. Code may use the present name, so it becomes a former one."""
    if present and (present["name"], _limit_key(present)) == (name, counter):
        return {field: present[field] for field in ("name", "counter_name", "former_names")}
    row = present or next(row for row in wanted.values() if _limit_key(row) == counter)
    return {
        "name": name,
        "counter_name": "" if counter == name else counter,
        "former_names": former_names_of(name, row["name"], row["former_names"]),
    }


def _check_references(present: State, wanted: State) -> None:
    for key, values in wanted.items():
        for _, other in references_of(values):
            if other not in wanted:
                text = (
                    gettext("%(rule)s has been put on this %(kind)s since. Delete it first.")
                    if other in present
                    else gettext("%(rule)s needs a %(kind)s that would not be there. Undo that change first.")
                )
                kind = MODELS[other[0]]._meta.verbose_name
                raise CannotPutBack(text % {"rule": _title(key, values), "kind": kind})


def _step_aside(key: RowKey, old: Values, new: Values | None) -> None:
    """Frees a slug or a unique combination of fields that another row may take before this one is saved."""
    if key[0] in BY_SLUG:
        if new is None or old["slug"] != new["slug"]:
            _rows(key).update(slug=f"~{key[1]}")
    elif new and any(old.get(name) != new.get(name) for name in _UNIQUE_FIELDS[key[0]]):
        _rows(key).update(mode="off")


def _save(key: RowKey, values: Values) -> None:
    row: Any = _rows(key).first() or MODELS[key[0]](pk=key[1])
    vars(row).update(as_attributes(values))
    row.is_named_already = True
    with _failing_as(_title(key, values)):
        (row.save if key[0] == "plans" else row.save_unchecked)()  # a plan may take a default from another


def _follow_renames(renames: dict[str, str]) -> None:
    """Moves overrides and the like to their limits' new names.

    Whatever is under a name that another limit is about to take goes to a temporary name first, so that two
    limits can exchange names.
    """
    aside = {old: f"renaming-{secrets.token_hex(8)}" for old in renames if old in renames.values()}
    for old, new in (*aside.items(), *((aside.get(old, old), new) for old, new in renames.items())):
        for limit in primary(Limit).filter(name=new)[:1]:
            check_credits_can_follow(limit.key, new)
        follow_new_name(old, new)


def _delete(keys: list[RowKey], present: State) -> None:
    for key in keys:
        with _failing_as(_title(key, present[key])):
            row = _rows(key).get()
            if key[0] == "plans":
                clear_ended_assignments([row])
            row.delete()


def _rows(key: RowKey) -> Any:
    return primary(MODELS[key[0]]).filter(pk=key[1])


def _title(key: RowKey, values: Values) -> str:
    name = values.get("slug") or values.get("name") or values["per"]
    return f"{str(MODELS[key[0]]._meta.verbose_name).capitalize()} “{name}”"


@contextmanager
def _failing_as(title: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise CannotPutBack(f"{title}: {' '.join(error.messages)}") from error
    except ProtectedError as error:
        text = gettext("%(rule)s would be deleted, but customers have it. Move them to another plan first.")
        raise CannotPutBack(text % {"rule": title}) from error
    except IntegrityError as error:
        text = gettext("%(rule)s cannot come back, as another has taken its place. Delete that one first.")
        raise CannotPutBack(text % {"rule": title}) from error


def _find(number: int) -> Revision:
    found: Revision | None = primary(Revision).filter(pk=number).first() if 0 < number <= MAX_VALUE else None
    if found is None:
        raise CannotPutBack(gettext("There is no change number %(number)d.") % {"number": number})
    return found


def _without(present: State, changes: list[RuleChange]) -> State:
    """Returns the present state with the changes taken back, except in fields that were edited later."""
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
