"""Making the database match a rules file, in one transaction, so that a faulty file changes nothing."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from importlib.resources import files
from itertools import count
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError

from ..core.text import printable
from ..db.queries import write_transaction
from ..models import Limit
from ..models.base import primary
from ..models.customers import clear_ended_assignments
from .parsing import present_names
from .rules_file import BY_SLUG, FIELDS, MODELS, FileRow, Rules, RulesFileError, read, stored_rows


def apply(rules: Rules, *, prune: bool = False) -> list[str]:
    """Returns a line of text for each change.

    With `prune`, it deletes the rows that the file lacks, but only of the kinds that the file has.
    """
    with write_transaction():
        return _rename(rules) + _Applier(rules).run(prune)


def add_starter_rules() -> list[str]:
    """Adds the rules of starter.toml that are missing, and skips any that conflict with a stored rule."""
    with (files(__package__) / "starter.toml").open("rb") as file:
        rules = read(file)
    with write_transaction():
        return _Applier(rules).add_missing()


def _rename(rules: Rules) -> list[str]:
    """Renames limits as their `renamed_from` says, unless an earlier run has done so."""
    renames: dict[str, FileRow] = {}
    for file_row in rules.get("limits", ()):
        if old := file_row.values.get("renamed_from"):
            first = renames.setdefault(old, file_row)
            if _name_of(first) != _name_of(file_row):
                raise RulesFileError(
                    f"{file_row.place} gives {old[:60]!r} another new name than {first.place}."
                )
    limits, listed = primary(Limit), {_name_of(file_row) for file_row in rules.get("limits", ())}
    changes, waiting = [], {}
    for old, file_row in renames.items():
        new = _name_of(file_row)
        taken = list(limits.filter(name=new))
        # The file may also have a new limit under the old name.
        is_done = old in present_names(taken) or (taken and old in listed and new not in renames)
        if old != new and not is_done and limits.filter(name=printable(old, 60)).exists():
            _check_none_is_left(rules, old, new)
            waiting[old] = file_row
        elif not taken:  # as on a new site, or after a typing mistake
            changes.append(f"no limit is called {old[:60]!r}, so {new} is a new one")
    while waiting:
        old = next((old for old, file_row in waiting.items() if _name_of(file_row) not in waiting), "")
        if not old:
            raise RulesFileError(
                f"{', '.join(waiting)} exchange their names. Do that in two steps, by a third name."
            )
        file_row, limit = waiting.pop(old), limits.filter(name=old).first()
        limit.name, limit.update_same_name = _name_of(file_row), True
        with _errors_at(file_row.place):
            limit.save()
        changes.append(f"rename limit {old} -> {limit.name}")
    return changes


def _check_none_is_left(rules: Rules, old: str, new: str) -> None:
    """Refuses a file that renames a limit on some plans, and still has it under the old name on another.

    That one would become a new limit, and code that charges the old name would then reach no other plan.
    """
    stored = {limit.plan.slug if limit.plan else "" for limit in stored_rows("limits").filter(name=old)}
    left = stored - {each.values.get("plan", "") for each in rules["limits"] if _name_of(each) == new}
    for each in rules["limits"]:
        if (
            _name_of(each) == old
            and each.values.get("plan", "") in left
            and "renamed_from" not in each.values
        ):
            raise RulesFileError(
                f"{each.place}: a rename takes every limit of a name, so call this {new} too."
            )


def _name_of(file_row: FileRow) -> str:
    return printable(file_row.values.get("name", ""), 60).lower()


class _Applier:
    """One run of a rules file. `kind` is always one of the file's tables, such as "limits"."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.changes: list[str] = []
        self.places: dict[tuple[str, Any], str] = {}  # where in the file each row is, for error messages
        self.rows: dict[str, dict[Any, Any]] = {kind: {} for kind in MODELS}
        for kind in MODELS:
            for row in stored_rows(kind):
                self.rows[kind][_identity(kind, row, self.rows[kind])] = row

    def run(self, prune: bool) -> list[str]:
        for kind in MODELS:
            wanted = self._wanted(kind)
            for identity, row in wanted.items():
                stored = self.rows[kind].get(identity) or self._in_other_mode(kind, identity, wanted)
                self._store(kind, identity, row, stored)
        for kind in reversed(MODELS):
            if prune and kind in self.rules:
                self._prune(kind)
        self._hand_over_defaults()
        self._check_together()
        return self.changes

    def add_missing(self) -> list[str]:
        for kind in MODELS:
            for identity, row in self._wanted(kind).items():
                is_off = isinstance(identity, tuple) and (*identity[:-1], "off 0") in self.rows[kind]
                if identity in self.rows[kind] or is_off:
                    continue
                defaults_taken = {plan.default_for for plan in self.rows["plans"].values()}
                if kind == "plans" and row.default_for in defaults_taken:
                    row.default_for = "nobody"
                try:
                    row.clean()
                except ValidationError as error:
                    self.changes.append(f"skipped {row._meta.verbose_name} {row}: {' '.join(error.messages)}")
                else:
                    self._store(kind, identity, row, None)
        return self.changes

    def _in_other_mode(self, kind: str, identity: Any, wanted: dict[Any, Any]) -> Any:
        """Finds the stored row whose mode the file changes.

        An enforced row is never turned into a shadow one, since adding a shadow rule must not stop the
        enforcement.
        """
        if not isinstance(identity, tuple):
            return None
        *same, mode = identity
        for other in ("off 0",) if mode == "shadow" else ("enforce", "shadow", "off 0"):
            if (*same, other) in self.rows[kind] and (*same, other) not in wanted:
                return self.rows[kind].pop((*same, other))
        return None

    def _wanted(self, kind: str) -> dict[Any, Any]:
        """Returns the file's rows of that kind as unsaved model instances, by their _identity()."""
        wanted: dict[Any, Any] = {}
        for file_row in self.rules.get(kind, ()):
            with _errors_at(file_row.place):
                row = self._build(kind, file_row)
            identity = _identity(kind, row, wanted)
            if identity in wanted:
                raise RulesFileError(f"{file_row.place} repeats {self.places[kind, identity]}.")
            wanted[identity], self.places[kind, identity] = row, file_row.place
        return wanted

    def _build(self, kind: str, file_row: FileRow) -> Any:
        values = {name: value for name, value in file_row.values.items() if name != "renamed_from"}
        if kind == "plans" and (stored := self.rows[kind].get(values["slug"])):
            values.setdefault("name", stored.name)
        if kind == "limits":
            values["endpoint"] = self._find("endpoint", values.get("endpoint", "default"))
            values["plan"] = self._find("plan", values["plan"]) if values.get("plan") else None
        if kind == "ban_rules":
            values["endpoint"] = (
                self._find("endpoint", values["endpoint"]) if values.get("endpoint") else None
            )
        row: Any = MODELS[kind](**values)
        for field in row._meta.fields:
            value = values.get(field.name)
            if field.choices and value and value not in dict(field.choices):
                choices = ", ".join(map(str, dict(field.choices)))
                raise ValidationError({field.name: f"{value!r:.62} is not one of {choices}."})
        row.clean_fields(exclude=["plan", "endpoint"])
        row.clean_alone()
        return row

    def _find(self, field: str, slug: str) -> Any:
        if slug not in self.rows[f"{field}s"]:
            raise ValidationError({field: f"there is no {field} {slug[:60]!r}. Add [{field}s.{slug[:60]}]."})
        return self.rows[f"{field}s"][slug]

    def _store(self, kind: str, identity: Any, row: Any, stored: Any) -> None:
        differing = [name for name in FIELDS[kind] if stored and getattr(stored, name) != getattr(row, name)]
        if stored is None:
            self.changes.append(f"add {row._meta.verbose_name} {_title(row)}")
            row.save_unchecked()
        elif differing:
            details = "; ".join(
                f"{n} {_shown(getattr(stored, n))} -> {_shown(getattr(row, n))}" for n in differing
            )
            self.changes.append(f"change {row._meta.verbose_name} {_title(stored)}: {details}")
            for name in differing:
                setattr(stored, name, getattr(row, name))
            stored.save_unchecked()
        self.rows[kind][identity] = stored or row

    def _prune(self, kind: str) -> None:
        for identity, row in list(self.rows[kind].items()):
            if (kind, identity) in self.places:
                continue
            if kind == "plans":
                clear_ended_assignments([row])
            for relation in ("limits", "assignments", "later_assignments", "ban_rules"):
                if hasattr(row, relation) and getattr(row, relation).using(row._state.db).exists():
                    what = relation.replace("_", " ")
                    raise RulesFileError(
                        f"cannot prune the {row._meta.verbose_name} {row.slug}: it has {what}."
                    )
            self.changes.append(f"remove {row._meta.verbose_name} {_title(row)}")
            self.rows[kind].pop(identity).delete()

    def _hand_over_defaults(self) -> None:
        """A plan that the file lacks stops being a default if the file gives that role to another."""
        plans = self.rows["plans"]
        taken = {row.default_for for slug, row in plans.items() if ("plans", slug) in self.places} - {
            "nobody"
        }
        for slug, row in plans.items():
            if ("plans", slug) not in self.places and row.default_for in taken:
                self.changes.append(f"change plan {slug}: default_for {row.default_for!r} -> 'nobody'")
                row.default_for = "nobody"
                row.save_unchecked()

    def _check_together(self) -> None:
        """Checks what must hold between rows, now that all of them have their new values."""
        for kind, group_by in (("plans", "default_for"), ("limits", "name")):
            first: dict[str, Any] = {}
            # Stored rows first, so that the fault is reported at a place in the file.
            for identity, row in sorted(
                self.rows[kind].items(), key=lambda item: (kind, item[0]) in self.places
            ):
                other = first.setdefault(getattr(row, group_by), row)
                if other is not row and (kind, identity) in self.places:
                    with _errors_at(self.places[kind, identity]):
                        row.check_against(other)


def _identity(kind: str, row: Any, taken: Container[Any]) -> Any:
    """Returns what matches a row of the file with a stored one: a slug, or a tuple that ends with the mode.

    Several rules that are otherwise the same may be off, so their modes are numbered: "off 0", "off 1".
    """
    if kind in BY_SLUG:
        return row.slug
    if kind == "limits":
        same: tuple[Any, ...] = (row.name, row.plan and row.plan.slug)
    else:
        same = (row.per, row.action) if kind == "login_rules" else (row.name,)
    if row.mode != "off":
        return *same, getattr(row, "role", row.mode)
    return next(identity for number in count() if (identity := (*same, f"off {number}")) not in taken)


def _title(row: Any) -> str:
    return getattr(row, "slug", None) or f"{row}{' (shadow)' if row.mode == 'shadow' else ''}"


def _shown(value: Any) -> str:
    return repr(getattr(value, "slug", value))


@contextmanager
def _errors_at(place: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        faults = [
            f"{place}{'' if field == NON_FIELD_ERRORS else f', {field}'}: {' '.join(messages)}"
            for field, messages in error.message_dict.items()
        ]
        raise RulesFileError("\n".join(faults)) from error
