"""The rules file's format: reading it into plain values, and writing it from rows."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from typing import IO, Any

import tomli_w
from django.db.models import Model

from ..core.text import printable
from ..models import BanRule, Endpoint, Limit, LoginRule, Plan
from ..models.base import primary

MAX_SIZE = 5_000_000
MAX_LINE_LENGTH = 20_000
# tomllib takes time and memory by the square of the number of parts in a dotted key. Ours have at most three.
_LONG_DOTTED_KEY = re.compile(r"""\.(?:[ \t]*+(?:[\w-]++|"(?:[^"\\]|\\.)*+"|'[^']*+')[ \t]*+\.){16}""")

MODELS: dict[str, type[Model]] = {
    "plans": Plan,
    "endpoints": Endpoint,
    "limits": Limit,
    "login_rules": LoginRule,
    "ban_rules": BanRule,
}
FIELDS: dict[str, dict[str, type]] = {
    "plans": {"name": str, "default_for": str, "description": str, "listed": bool},
    "endpoints": {"paths": list, "views": list, "methods": list, "cost": int, "exempt": bool},
    "limits": {
        "name": str,
        "plan": str,
        "endpoint": str,
        "rate": str,
        "algorithm": str,
        "burst": int,
        "per": str,
        "counts": str,
        "refund_on": list,
        "mode": str,
        "message": str,
        "status": int,
        "per_seat": bool,
        "max_overage": int,
        "alert_at": list,
    },
    "login_rules": {"per": str, "rate": str, "action": str, "lockout": str, "max_lockout": str, "mode": str},
    "ban_rules": {
        "name": str,
        "endpoint": str,
        "on": list,
        "rate": str,
        "per": str,
        "duration": str,
        "max_duration": str,
        "mode": str,
    },
}
_INSTRUCTIONS: dict[str, dict[str, type]] = {"limits": {"renamed_from": str}}  # keys that are not stored
BY_SLUG = ("plans", "endpoints")
_OF_NUMBERS = ("refund_on", "on", "alert_at")
_ANY_CASE = {"default_for", "plan", "endpoint", "algorithm", "counts", "mode", "action", "renamed_from"}
_TYPE_NAMES = {str: "text in quotes", int: "a whole number", bool: "true or false", list: "a list of texts"}


class RulesFileError(Exception):
    """A fault in a rules file. The message says where the fault is and what it is."""


@dataclass(frozen=True)
class FileRow:
    """One table of the file. `place` names it in error messages, such as "[plans.pro]"."""

    place: str
    values: dict[str, Any]


Rules = dict[str, list[FileRow]]  # only the kinds that the file has


def read(file: IO[bytes]) -> Rules:
    raw = file.read(MAX_SIZE + 1)
    if len(raw) > MAX_SIZE:
        raise RulesFileError("the file is over 5 MB, the most that a rules file may be.")
    try:
        document = tomllib.loads(_checked_lines(raw.decode("utf-8-sig")))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise RulesFileError(f"line {line} is not UTF-8. Save the file with the UTF-8 encoding.") from error
    except (ValueError, RecursionError) as error:
        raise RulesFileError(f"it is not valid TOML: {error}.") from error
    if not document:
        raise RulesFileError("it holds no rules.")
    return {
        kind: list(_file_rows(kind, found))
        for kind, found in _with_known_keys(document, FIELDS, "the top level").items()
    }


def _checked_lines(text: str) -> str:
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise RulesFileError(
                f"line {number} is over 20,000 characters. A long list can take several lines."
            )
        if _LONG_DOTTED_KEY.search(line):
            raise RulesFileError(f"line {number} has a name of more than 17 parts joined by dots.")
    return text


def stored_rows(kind: str) -> Any:
    rows = primary(MODELS[kind])
    return rows.select_related("plan", "endpoint") if kind == "limits" else rows.all()


def export(unstored_login_rules: Iterable[Any] = ()) -> str:
    return "\n".join(
        (f"[{kind}.{row.slug}]\n" if kind in BY_SLUG else f"[[{kind}]]\n")
        + tomli_w.dumps(dict(_exported(kind, row)))
        for kind in MODELS
        for row in (*stored_rows(kind), *(unstored_login_rules if kind == "login_rules" else ()))
    )


def _exported(kind: str, row: Any) -> Iterator[tuple[str, Any]]:
    for name in FIELDS[kind]:
        value = getattr(row, name)
        if isinstance(value, Model):
            yield name, value.slug  # type: ignore[attr-defined]
        elif value != row._meta.get_field(name).get_default() and value is not None:
            yield name, getattr(row, f"{name[:-1]}_list") if name in ("paths", "views", "methods") else value


def _file_rows(kind: str, found: object) -> Iterator[FileRow]:
    if kind in BY_SLUG and isinstance(found, dict):
        for slug, table in found.items():
            place = f"[{kind}.{printable(slug, 60)}]"
            yield FileRow(place, {"slug": slug.strip().lower(), **_values(kind, table, place)})
    elif kind not in BY_SLUG and isinstance(found, list):
        for number, table in enumerate(found, 1):
            place = f"[[{kind}]] number {number}"
            values = _values(kind, table, place)
            known_as = values.get("name") or values.get("per")
            yield FileRow(f"{place} ({printable(known_as, 60)})" if known_as else place, values)
    else:
        form = f"[{kind}.its-slug]" if kind in BY_SLUG else f"[[{kind}]]"
        raise RulesFileError(f"each of the {kind} starts with a line like {form}.")


def _values(kind: str, table: object, place: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise RulesFileError(f"{place} must be a table with a heading of its own.")
    values, types = {}, FIELDS[kind] | _INSTRUCTIONS.get(kind, {})
    for name, value in _with_known_keys(table, types, place).items():
        wanted = types[name]
        if wanted is list:
            items = value if isinstance(value, list) else [value]
            if not all(type(item) is str or (name in _OF_NUMBERS and type(item) is int) for item in items):
                kind_of_list = (
                    "a list of whole numbers or texts" if name in _OF_NUMBERS else _TYPE_NAMES[list]
                )
                raise RulesFileError(f"{place}, {name}: it must be {kind_of_list}.")
            value, wanted = ("\n" if name in ("paths", "views") else ", ").join(map(str, items)), str
        if type(value) is not wanted:
            raise RulesFileError(
                f"{place}, {name}: it must be {_TYPE_NAMES[wanted]}, not {printable(value, 60)!r}."
            )
        if isinstance(value, str):
            if "\0" in value:
                raise RulesFileError(
                    f"{place}, {name}: it has a NUL character, which a database cannot store."
                )
            value = value.strip().lower() if name in _ANY_CASE else value.strip()
        if name == "per" and kind != "limits":
            value = "+".join(sorted((part.strip() for part in value.lower().split("+")), reverse=True))
        values[name] = value
    return values


def _with_known_keys(table: dict[str, Any], names: Any, place: str) -> dict[str, Any]:
    known = {}
    for key, value in table.items():
        name = key.strip().lower()
        if name not in names:
            close = get_close_matches(name[:60], names, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(names)}."
            raise RulesFileError(f"{place} has the unknown key {printable(key, 60)!r}. {hint}")
        if name in known:
            raise RulesFileError(f"{place} has {name} twice, in different letter case or spacing.")
        known[name] = value
    return known
