"""A copy of the rules in Redis, for a worker that starts while the database is down."""

import json
import logging
from contextlib import suppress
from operator import attrgetter
from typing import Any

from django.core.exceptions import ValidationError

from .. import stores
from ..core.errors import StoreError
from ..models import AccessRule, BanRule, Endpoint, Limit, LoginRule, Plan
from .rulebook import Rulebook

logger = logging.getLogger("django_ratelimit_plans")

_MODELS: Any = (Plan, Endpoint, Limit, LoginRule, AccessRule, BanRule)  # as Rulebook.tables


def save_rules(book: Rulebook) -> None:
    if stores.store_kind() != "redis":
        return
    tables = []
    for model, rows in zip(_MODELS, book.tables, strict=True):
        # An access rule's reason is for the staff alone.
        names = [field.attname for field in _fields(model) if field.name != "reason"]
        tables.append([names, list(map(attrgetter(*names), rows))])
    with suppress(StoreError):  # the rules are saved again whenever they are loaded
        stores.redis_store().save_rules(json.dumps([tables, list(book.addresses_with_policies)], default=str))


def saved_rules() -> Rulebook | None:
    try:
        text = stores.redis_store().saved_rules() if stores.store_kind() == "redis" else None
        return _parse(text) if text else None
    except (StoreError, ValidationError, TypeError, ValueError, KeyError) as error:
        logger.error("Cannot read the copy of the rules in Redis either: %s", error)
        return None


def _parse(text: str) -> Rulebook:
    saved, addresses = json.loads(text)
    by_model: dict[Any, dict[int, Any]] = {}
    for model, (names, rows) in zip(_MODELS, saved, strict=True):
        fields = [field for field in _fields(model) if field.attname in names]
        by_model[model] = {}
        for values in (dict(zip(names, each, strict=True)) for each in rows):
            row = model(**{field.attname: field.to_python(values[field.attname]) for field in fields})
            for field in fields:  # so that following a foreign key needs no query
                if field.many_to_one and (pk := values[field.attname]):
                    field.set_cached_value(row, by_model[field.related_model][pk])
            by_model[model][row.pk] = row
    tables: Any = [list(rows.values()) for rows in by_model.values()]
    return Rulebook(*tables, addresses_with_policies=addresses)  # type: ignore[misc]


def _fields(model: Any) -> list[Any]:
    return [field for field in model._meta.fields if not field.generated]
