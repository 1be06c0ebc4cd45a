"""The party that has a plan: a user, an organisation, an API key or an address."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.utils.translation import gettext

from ..core.text import digest, printable
from .address import address_in, client_id

LONGEST_ID = 190


@dataclass(frozen=True, slots=True)
class Subject:
    """`plan` is a slug that applies unless the subject has an assignment. `label` names it in the admin."""

    id: str
    plan: str | None = None
    label: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id:
            raise ValueError(f"A subject's id is text such as 'org:7', not {self.id!r}.")
        if len(self.id) > LONGEST_ID or not self.id.isprintable():
            # A resolver may build the id from what a client typed, and it has to fit a column.
            object.__setattr__(self, "id", f"{printable(self.id, 100)}~{digest(self.id)}")

    @property
    def anonymous(self) -> bool:
        return self.id.startswith("ip:")


@lru_cache(maxsize=4096)
def plain_subject(subject_id: str, label: str | None) -> Subject:
    return Subject(subject_id, None, label)


def user_subject(user: Any) -> Subject:
    name = user.get_username() if hasattr(user, "get_username") else None
    return plain_subject(f"user:{user.pk}", name and str(name))


def as_subject(value: Any) -> Subject:
    """From a Subject, an id or a user."""
    if isinstance(value, Subject):
        return value
    if isinstance(value, str):
        text = value.strip()
        address, (_, slash, length) = address_in(text), text.partition("/")
        if (
            address
            and slash
            and not client_id(address).endswith(f"/{length}")
            and length != str(address.max_prefixlen)
        ):
            message = gettext(
                "“%(text)s” is a network, not one client. An access rule can name it as its network."
            )
            raise ValueError(message % {"text": printable(text, 120)})
        return Subject(client_id(address) if address else text)
    if getattr(value, "is_authenticated", False) and value.pk is not None:
        return user_subject(value)
    raise TypeError(f"Expected a Subject, an id such as 'org:7' or a saved user, not {value!r}.")


def users_by_subject(subject_ids: Iterable[str]) -> dict[str, Any]:
    """One query, or none if no id is a user's."""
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
