"""Between subjects and the project's users."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.utils.translation import gettext

from ..conf import conf
from ..core.errors import RuleError
from ..core.subjects import Subject, parse_subject

cached_subject = lru_cache(maxsize=4096)(Subject)  # every request needs one, and checking an id takes time


def is_user(value: Any) -> bool:
    return bool(getattr(value, "is_authenticated", False)) and value.pk is not None


def user_subject(user: Any) -> Subject:
    name = user.get_username() if hasattr(user, "get_username") else None
    return cached_subject(f"user:{user.pk}", None, name and str(name))


def as_subject(value: Any) -> Subject:
    """From a Subject, an id, an IP address or a user."""
    if isinstance(value, Subject):
        return value
    if isinstance(value, str):
        try:
            return parse_subject(value, conf().ipv6_prefix)
        except RuleError as error:
            raise ValueError(gettext(error.template) % error.values) from error
    if is_user(value):
        return user_subject(value)
    raise TypeError(f"Expected a Subject, an id such as 'org:7' or a saved user, not {value!r}.")


def find_user(subject_id: str) -> Any:
    """None if the id is not that of an existing user."""
    return users_by_subject([subject_id]).get(subject_id)


def users_by_subject(subject_ids: Iterable[str]) -> dict[str, Any]:
    """Takes one query, or none if no id is a user's."""
    texts = {text.removeprefix("user:") for text in subject_ids if text.startswith("user:")}
    if not texts or not apps.is_installed("django.contrib.auth"):
        return {}
    model, pks = get_user_model(), []
    for text in texts:
        with suppress(ValidationError):
            pk = model._meta.pk.to_python(text)
            model._meta.pk.run_validators(pk)  # SQLite raises on a number that no column could hold
            pks.append(pk)
    return {f"user:{pk}": user for pk, user in model._default_manager.in_bulk(pks).items()}


def user_labels(subject_ids: Iterable[str]) -> dict[str, str]:
    return {subject: str(user.get_username()) for subject, user in users_by_subject(subject_ids).items()}
