"""Keeping the list of customers in step with assignments, and forgetting a customer."""

import re
from functools import partial
from typing import Any

from django.apps import apps
from django.db.models.signals import post_save, pre_delete

from ...core import clock
from ...db.queries import SafeQuery, write_transaction
from ...db.rows import replace_rows
from ...identity.subjects import id_of_user, user_labels, user_models
from ...models import (
    AccessRule,
    Assignment,
    Ban,
    CreditGrant,
    FailedLogin,
    ForgottenSubject,
    KnownSubject,
    MemberUsage,
    Override,
    QuotaNotice,
    Revision,
    Tally,
    Violation,
)
from ...models.base import primary

_query = SafeQuery("Cannot remove a deleted user's name from the rate limit tables.")


def connect() -> None:
    for model_with_subject in (Assignment, CreditGrant):
        post_save.connect(_list_assigned, model_with_subject)
    for model in user_models():
        pre_delete.connect(_user_deleted, model)


def _list_assigned(instance: Any, created: bool, raw: bool, **kwargs: object) -> None:
    """A customer who has been given a plan or credits is listed before their first request."""
    if created and not raw and not instance.subject.startswith("ip:"):
        row = KnownSubject(
            subject=instance.subject, label=user_labels([instance.subject]).get(instance.subject, "")
        )
        primary(KnownSubject).bulk_create([row], ignore_conflicts=True)


def _user_deleted(instance: Any, **kwargs: object) -> None:
    _query.run(partial(forget_customer, id_of_user(instance), instance))


def forget_customer(subject_id: str, user: Any) -> None:
    """The id stays on usage and violations, so that totals and invoices still add up."""
    with write_transaction():
        replace_rows([ForgottenSubject(subject=subject_id, at=clock.now())], ["subject"], ["at"])
        names = _names_of(subject_id, user)
        _remove_members(subject_id)
        _remove_labels(subject_id)
        _remove_from_texts(subject_id, names)
        if user is not None:
            _remove_as_author(user)


def _names_of(subject_id: str, user: Any) -> list[str]:
    """The longest first, as an email address may hold a username."""
    names = {str(user.get_username()), str(getattr(user, "email", "") or "")} if user is not None else set()
    for model in (KnownSubject, Violation, QuotaNotice, Ban):
        names.update(primary(model).filter(subject=subject_id).values_list("label", flat=True).distinct())
    return sorted(filter(None, names), key=len, reverse=True)


def _remove_members(subject_id: str) -> None:
    """A member who sends another request is known again by that."""
    primary(KnownSubject).filter(counted_as=subject_id).delete()
    primary(MemberUsage).filter(subject=subject_id).delete()
    primary(MemberUsage).filter(member=subject_id).delete()
    primary(Violation).filter(subject=subject_id).update(member="", member_label="")


def _remove_labels(subject_id: str) -> None:
    for model_of_one in (KnownSubject, FailedLogin):
        primary(model_of_one).filter(subject=subject_id).delete()
    for model in (QuotaNotice, Ban):
        primary(model).filter(subject=subject_id).update(label="")
    primary(Violation).filter(subject=subject_id).update(label="", address="")
    primary(Violation).filter(member=subject_id).update(member_label="", address="")
    if subject_id.startswith("ip:"):
        primary(Violation).filter(address=subject_id.removeprefix("ip:")).update(address="")
        primary(FailedLogin).filter(address=subject_id.removeprefix("ip:")).update(address="")
    spans = ("minute", "hour", "day", "month")
    primary(Tally).filter(kind="subject", span__in=spans, value=subject_id).update(label="")


def _remove_from_texts(subject_id: str, names: list[str]) -> None:
    """Staff may have written the name in a note or a reason, and the admin's history repeats it."""
    texts = [
        (primary(Violation).filter(subject=subject_id, has_note=1), "note"),
        (primary(Violation).filter(member=subject_id, has_note=1), "note"),
        *((primary(model).filter(subject=subject_id), "reason") for model in (Override, AccessRule)),
    ]
    if apps.is_installed("django.contrib.admin"):
        history = _admin_history().filter(content_type__model="customer", object_id=subject_id)
        history.update(object_repr=subject_id)
        texts.append((history, "change_message"))
    for rows, field in texts if names else ():
        length = rows.model._meta.get_field(field).max_length
        for pk, text in list(rows.values_list("pk", field)):
            if (cleaned := _without(names, subject_id, text)) != text:
                rows.filter(pk=pk).update(**{field: cleaned[:length]})


def _remove_as_author(user: Any) -> None:
    name = str(user.get_username())
    for model in (Override, CreditGrant, Revision):
        primary(model).filter(author=name).update(author="")
    has_used_admin = getattr(user, "is_staff", False) or (
        apps.is_installed("django.contrib.admin") and _admin_history().filter(user=user).exists()
    )
    if has_used_admin:  # this reads the whole log, so it is spared for customers
        primary(Violation).filter(reviewer=name).update(reviewer="")


def _admin_history() -> Any:
    return primary(apps.get_model("admin.LogEntry")).filter(content_type__app_label="django_ratelimit_plans")


def _without(names: list[str], subject_id: str, text: str) -> str:
    any_name = "|".join(map(re.escape, names))
    return re.sub(rf"(?<![A-Za-z0-9])(?:{any_name})(?![A-Za-z0-9])", lambda _: subject_id, text)
