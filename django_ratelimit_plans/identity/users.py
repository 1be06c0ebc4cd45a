"""Converting between subjects and the project's users."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.utils.translation import gettext

from ..conf import conf
from ..core.bounded import in_batches
from ..core.errors import RuleError
from ..core.subjects import Subject, is_user_id, parse_subject, split_user_id, user_id
from ..models import KnownSubject
from ..models.base import primary
from .requests import has_users_per_tenant, reading_users_of, users_schema

_FETCHED_AS = "_ratelimit_subject_id"

cached_subject = lru_cache(maxsize=4096)(Subject)  # every request needs one, and checking an id takes time


def is_user(value: Any) -> bool:
    return bool(getattr(value, "is_authenticated", False)) and value.pk is not None


def user_models() -> list[Any]:
    """The user model and its proxies, each of which sends signals as itself."""
    if not apps.is_installed("django.contrib.auth"):
        return []
    return [model for model in apps.get_models() if issubclass(model, get_user_model())]


def id_of_user(user: Any, request: Any = None) -> str:
    # users_by_subject() may have fetched the user from a tenant that is not the current one.
    return getattr(user, "__dict__", {}).get(_FETCHED_AS) or user_id(user.pk, users_schema(request))


def user_subject(user: Any, request: Any = None) -> Subject:
    name = user.get_username() if hasattr(user, "get_username") else None
    if has_users_per_tenant():
        return cached_subject(id_of_user(user, request), None, name and str(name))
    return _subject_of_user(user.pk, name)


@lru_cache(maxsize=4096)
def _subject_of_user(pk: object, name: Any) -> Subject:
    return Subject(user_id(pk), None, name and str(name))


def in_tenant(subject: Subject, request: Any = None) -> Subject:
    """Inside a tenant, `user:7` means that tenant's user 7."""
    if subject.id.startswith("user:") and (schema := users_schema(request)):
        return replace(subject, id=user_id(subject.id.removeprefix("user:"), schema))
    return subject


def as_subject(value: Any) -> Subject:
    """Makes a Subject of what a project's code has passed: a Subject, an id, an IP address or a user."""
    if isinstance(value, Subject):
        return in_tenant(value)
    if isinstance(value, str):
        try:
            return in_tenant(parse_subject(value, conf().ipv6_prefix))
        except RuleError as error:
            raise ValueError(gettext(error.template) % error.values) from error
    if is_user(value):
        return user_subject(value)
    raise TypeError(f"Expected a Subject, an id such as 'org:7' or a saved user, not {value!r}.")


def find_user(subject_id: str) -> Any:
    """The user whom the subject id names, or None if there is no such user."""
    return users_by_subject([subject_id]).get(subject_id)


def users_by_subject(subject_ids: Iterable[str]) -> dict[str, Any]:
    """The users whom the ids name. It takes one query for each tenant, and none if no id is a user's."""
    by_schema: dict[str, set[str]] = {}
    for pk, schema in map(split_user_id, filter(is_user_id, subject_ids)):
        by_schema.setdefault(schema, set()).add(pk)
    found = {}
    for schema, texts in by_schema.items() if apps.is_installed("django.contrib.auth") else ():
        with reading_users_of(schema) as is_readable:
            for pk, user in _users(texts).items() if is_readable else ():
                found[user_id(pk, schema)] = user
                setattr(user, _FETCHED_AS, user_id(pk, schema))
    return found


def _users(texts: Iterable[str]) -> dict[Any, Any]:
    model, pks = get_user_model(), []
    for text in texts:
        with suppress(ValidationError):
            pk = model._meta.pk.to_python(text)
            model._meta.pk.run_validators(pk)  # SQLite raises on a number that no column could hold
            pks.append(pk)
    return dict(primary(model).in_bulk(pks))


def user_labels(subject_ids: Iterable[str]) -> dict[str, str]:
    return {subject: str(user.get_username()) for subject, user in users_by_subject(subject_ids).items()}


def labels_of(subject_ids: Sequence[str]) -> dict[str, str]:
    """The names to show, by subject id: a username, or else the label from the subject's latest request."""
    labels: dict[str, str] = {}
    for some in in_batches(subject_ids):
        labels.update(primary(KnownSubject).filter(subject__in=some).values_list("subject", "label"))
        labels.update(user_labels(some))
    return labels
