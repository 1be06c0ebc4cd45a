"""A copy of the rules in Redis, for a worker that starts while the database is down."""

import json
import logging
from contextlib import suppress
from itertools import chain
from typing import Any

from django.core import serializers
from django.core.serializers.base import DeserializationError

from .. import stores
from ..core.errors import StoreError
from ..models import AccessRule, BanRule, Endpoint, Limit, LoginRule, Plan
from .rulebook import Rulebook

logger = logging.getLogger("django_ratelimit_plans")


def save_rules(book: Rulebook) -> None:
    if stores.store_kind() != "redis":
        return
    rows: Any = serializers.serialize("python", chain(*book.tables))
    for row in rows:
        row["fields"].pop("reason", None)  # an access rule's, which is for the staff alone
    with suppress(StoreError):  # the rules are saved again whenever they are loaded
        stores.redis_store().save_rules(json.dumps([rows, list(book.addresses_with_policies)], default=str))


def saved_rules() -> Rulebook | None:
    try:
        text = stores.redis_store().saved_rules() if stores.store_kind() == "redis" else None
        return _parse(text) if text else None
    except (StoreError, DeserializationError, ValueError, KeyError) as error:
        logger.error("Cannot read the copy of the rules in Redis either: %s", error)
        return None


def _parse(text: str) -> Rulebook:
    saved, addresses = json.loads(text)
    rows: list[Any] = [
        each.object for each in serializers.deserialize("python", saved, ignorenonexistent=True)
    ]
    by_pk = {(type(row), row.pk): row for row in rows}
    for row in rows:  # so that following a foreign key needs no query
        for field in row._meta.fields:
            if field.many_to_one and (pk := getattr(row, field.attname)):
                field.set_cached_value(row, by_pk[field.related_model, pk])
    models = (Plan, Endpoint, Limit, LoginRule, AccessRule, BanRule)
    tables: Any = [[row for row in rows if type(row) is model] for model in models]
    return Rulebook(*tables, addresses_with_policies=addresses)  # type: ignore[misc]
