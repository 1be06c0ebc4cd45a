"""Making the stored rules match a State, through the same saves as any edit."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.core.exceptions import ValidationError
from django.db import IntegrityError
from django.db.models import ProtectedError
from django.utils.translation import gettext

from ...models import Limit
from ...models.base import primary
from ...models.rules.limits import check_credits_can_follow
from ..renaming import follow_new_name
from ..rules_file import BY_SLUG, MODELS
from ..subjects import clear_ended_assignments
from .naming import settle_names
from .states import CannotPutBack, RowKey, State, Values, as_attributes, differing_rows, references_of

# Of rules that are not off, no two may agree in all of these.
_PLACE = {
    "limits": ("name", "plan", "mode"),
    "login_rules": ("per", "action", "mode"),
    "ban_rules": ("mode",),
}


def write_state(present: State, wanted: State) -> None:
    """Raises CannotPutBack if the result would not be valid."""
    _check_references(present, wanted)
    renames, wanted = settle_names(present, wanted)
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
        _follow(renames)
    for key in staying:
        with _failing_as(_title(key, wanted[key])):
            _rows(key).get().full_clean()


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
    """Frees a slug or a place that another row may take before this one is saved."""
    if key[0] in BY_SLUG:
        if new is None or old["slug"] != new["slug"]:
            _rows(key).update(slug=f"~{key[1]}")
    elif new and any(old.get(name) != new.get(name) for name in _PLACE[key[0]]):
        _rows(key).update(mode="off")


def _save(key: RowKey, values: Values) -> None:
    row: Any = _rows(key).first() or MODELS[key[0]](pk=key[1])
    vars(row).update(as_attributes(values))
    row.is_named_already = True
    with _failing_as(_title(key, values)):
        (row.save if key[0] == "plans" else row.save_unchecked)()  # a plan may take a default from another


def _follow(renames: dict[str, str]) -> None:
    """What goes by a name that another is about to take moves aside first, so two can exchange theirs."""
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
