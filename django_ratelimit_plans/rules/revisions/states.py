"""State: all the rules at one moment, as plain values."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from ...models import RuleChange
from ...models.base import primary
from ..rules_file import FIELDS, MODELS

Values = dict[str, Any]  # by field; a plan or an endpoint is given by its pk
RowKey = tuple[str, int]  # the kind, as in a rules file, and the pk
State = dict[RowKey, Values]

REFERENCES = {"plan": "plans", "endpoint": "endpoints"}
# A limit's fields that follow from its names, and that nobody edits.
NAMING = ("counter_name", "former_names")
_NOT_IN_FILES = {"plans": ("slug", "position"), "endpoints": ("slug",), "limits": NAMING}


class CannotPutBack(ValueError):
    """An undo or a restore is not possible. The message is shown to the person who asked for it."""


def stored_state() -> State:
    return {
        (kind, values.pop("pk")): values
        for kind, model in MODELS.items()
        for values in primary(model).order_by("pk").values("pk", *defaults_of(kind))
    }


def recorded_state() -> State:
    """Returns the rules as the latest revision left them."""
    rows = primary(RuleChange).filter(is_current=True).values_list("kind", "row_id", "after")
    return {(kind, pk): defaults_of(kind) | values for kind, pk, values in rows}


def has_been_a_limit(name: str) -> bool:
    return bool(primary(RuleChange).filter(kind="limits", after__name=name).exists())


@cache
def defaults_of(kind: str) -> Values:
    """Returns the default of each recorded field. A revision that is older than a field gets its default."""
    model: Any = MODELS[kind]
    names = [*FIELDS[kind], *_NOT_IN_FILES.get(kind, ())]
    return {name: model._meta.get_field(name).get_default() for name in names}


def put(state: State, key: RowKey, values: Values | None) -> None:
    if values is None:
        state.pop(key, None)
    else:
        state[key] = defaults_of(key[0]) | values


def differing_rows(before: State, after: State) -> list[RowKey]:
    """Returns the keys of the rows that differ, in the order of a rules file."""
    keys = [key for key in before.keys() | after.keys() if before.get(key) != after.get(key)]
    return sorted(keys, key=lambda key: (list(MODELS).index(key[0]), key[1]))


def differing_fields(before: Values, after: Values) -> list[str]:
    return [name for name in after if name in before and before[name] != after[name]]


def references_of(values: Values) -> Iterator[tuple[str, RowKey]]:
    """Yields the field's name and the RowKey for the row's plan and for its endpoint."""
    return ((name, (kind, values[name])) for name, kind in REFERENCES.items() if values.get(name))


def as_attributes(values: Values) -> Values:
    return {f"{name}_id" if name in REFERENCES else name: value for name, value in values.items()}


def changes_between(before: State, after: State) -> list[RuleChange]:
    """Returns an unsaved RuleChange for each row that differs."""
    changes, known = [], before | after
    for key in differing_rows(before, after):
        old, new = before.get(key), after.get(key)
        titles = {
            f"{name} {other[1]}": known[other].get("name") or known[other]["slug"]
            for name, other in (*references_of(old or {}), *references_of(new or {}))
            if other in known
        }
        changes.append(
            RuleChange(kind=key[0], row_id=key[1], before=old, after=new, titles=titles, is_current=bool(new))
        )
    return changes
