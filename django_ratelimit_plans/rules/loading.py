"""Reading the rules as plain rows, and building a Rulebook from them.

A copy of the rows is kept in Redis, for a worker that starts while the database is down.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError

from .. import stores
from ..core.errors import StoreError, logger
from ..db.queries import PreparedQuery, app_alias
from ..models import AccessRule, BanRule, Endpoint, Limit, LoginRule, Plan, Revision, RuleChange
from ..models.base import primary
from ..models.customers import live
from ..models.limits import keys_and_names, keys_by_name
from .parsing import default_login_rules
from .policy import subjects_in_tables
from .rulebook import Rulebook

_MODELS: Any = (Plan, Endpoint, Limit, LoginRule, AccessRule, BanRule)  # as Rulebook takes them


class RuleRows(NamedTuple):
    version: int
    tables: list[list[Any]]  # the rows of each of _MODELS, as the values of its _fields()
    keys: dict[str, str]
    addresses: list[str]


def read_version() -> int:
    """The number of the latest revision, or 0 if there is none."""
    return int(next(iter(_version.rows()), (0,))[0])


def load_rulebook(previous: Rulebook) -> Rulebook:
    """Reads the rules from the database.

    The version is read first, so that it never claims an edit that the rows lack. Limits are read before
    their plans and endpoints, which can then be missing only if they were deleted. If a rename commits
    meanwhile, they are read again, since limits that disagree with the keys would misfile usage.
    """
    version = read_version()
    names, names_before = dict(_names.rows()), None
    while names != names_before:
        tables = [_read(model) for model in reversed(_MODELS)][::-1]
        names, names_before = dict(_names.rows()), names
    addresses = sorted(address for (address,) in _addresses.rows())
    return _build(RuleRows(version, tables, keys_by_name(names), addresses), previous)


def unstored_login_rules(stored: Iterable[LoginRule]) -> list[LoginRule]:
    """Returns the default login rules that apply although they have no row.

    A new database has no rows, and `flush` or a partial dump may lose them. So a default applies until a row
    takes its place, or the revisions show that somebody has removed such a row and not brought it back. A
    revision that only found the row missing does not show that.
    """
    places = {row.pk: _place_of(vars(row)) for row in stored}
    missing = [rule for rule in default_login_rules() if _place_of(vars(rule)) not in places.values()]
    edits = primary(RuleChange).filter(kind="login_rules").order_by("pk")
    removed: set[object] = set()
    columns = ("row_id", "before", "after", "revision__source")
    for pk, before, after, source in edits.values_list(*columns) if missing else ():
        if source != Revision.Source.FOUND or pk in places:
            removed.add(_place_of(before))
        # A row that is still there was not lost, so somebody has changed it, if only with update().
        removed = removed | {_place_of(after)} if pk in places else removed - {_place_of(after)}
    return [rule for rule in missing if _place_of(vars(rule)) not in removed]


def _place_of(login_rule: dict[str, Any] | None) -> tuple[str, str] | None:
    """The default that a login rule replaces. One in shadow replaces none, since it protects nobody."""
    if login_rule is None or login_rule["mode"] == "shadow":
        return None
    return login_rule["per"], login_rule["action"]


def save_rules(book: Rulebook) -> None:
    with suppress(StoreError):  # the rules are saved again whenever they are loaded
        if stores.store_kind() == "redis":
            stores.redis_store().save_rules(json.dumps(book.rows, default=str))


def saved_rules() -> Rulebook | None:
    try:
        text = stores.redis_store().saved_rules() if stores.store_kind() == "redis" else None
        return _parse(text) if text else None
    except (StoreError, ValidationError, TypeError, ValueError) as error:
        logger.error("Cannot read the copy of the rules in Redis either: %s", error)
        return None


def _parse(text: str) -> Rulebook:
    rows = RuleRows(*json.loads(text))
    for model, table in zip(_MODELS, rows.tables, strict=True):
        table[:] = [
            [each.to_python(value) for each, value in zip(_fields(model), row, strict=True)] for row in table
        ]
    return _build(rows, None)


def _read(model: Any) -> list[Any]:
    if model is LoginRule:  # one that is off is read too, since it keeps a default from applying
        stored = list(primary(LoginRule))
        rows = [row for row in (*stored, *unstored_login_rules(stored)) if row.mode != "off"]
        return [[getattr(row, field.attname) for field in _fields(model)] for row in rows]
    # The query for access rules has the present time in its filter, so its SQL cannot be built just once.
    return list(_in_force(model)) if model is AccessRule else _queries[model].rows()


def _build(rows: RuleRows, previous: Rulebook | None) -> Rulebook:
    by_model: dict[Any, dict[int, Any]] = {}
    for model, table in zip(_MODELS, rows.tables, strict=True):
        fields, by_model[model] = _fields(model), {}
        for values in table:
            row = model(**{each.attname: value for each, value in zip(fields, values, strict=True)})
            row._state.adding, row._state.db = False, app_alias()
            with suppress(KeyError):  # the row has been deleted meanwhile, with its plan or its endpoint
                for field in fields:  # so that following a foreign key needs no query
                    if field.many_to_one and (pk := getattr(row, field.attname)):
                        field.set_cached_value(row, by_model[field.related_model][pk])
                by_model[model][row.pk or -id(row)] = row  # a default login rule may have no pk
    book = Rulebook(*(list(table.values()) for table in by_model.values()), previous=previous)  # type: ignore[misc,arg-type]
    book.rows, book.version, book.keys = rows, rows.version, rows.keys
    book.addresses_with_policies = set(rows.addresses)
    return book


@cache
def _fields(model: Any) -> list[Any]:
    """An access rule's reason is for the staff alone, so it stays out of Redis."""
    return [field for field in model._meta.fields if not field.generated and field.name != "reason"]


def _in_force(model: Any) -> Any:
    rows = primary(model).values_list(*(field.attname for field in _fields(model)))
    return rows.exclude(mode="off") if hasattr(model, "mode") else live(rows) if model is AccessRule else rows


_queries = {model: PreparedQuery(partial(_in_force, model)) for model in _MODELS}
_version = PreparedQuery(lambda: primary(Revision).order_by("-pk").values_list("pk")[:1])
_names = PreparedQuery(keys_and_names)
_addresses = PreparedQuery(partial(subjects_in_tables, subject__startswith="ip:"))
