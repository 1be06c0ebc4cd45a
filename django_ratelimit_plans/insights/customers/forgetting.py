"""Keeping the list of customers in step with assignments, and forgetting a deleted user's name."""

import re
from functools import partial
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db.models.signals import post_save, pre_delete

from ...db.queries import SafeQuery
from ...identity.subjects import id_of_user, user_labels
from ...models import Assignment, Ban, CreditGrant, KnownSubject, Override, QuotaNotice, Tally, Violation
from ...models.base import primary
from .known import known_subjects

_query = SafeQuery("Cannot remove a deleted user's name from the rate limit tables.")


def connect() -> None:
    for model_with_subject in (Assignment, CreditGrant):
        post_save.connect(_list_assigned, model_with_subject)
    if apps.is_installed("django.contrib.auth"):
        for model in apps.get_models():
            if issubclass(model, apps.get_model(settings.AUTH_USER_MODEL)):  # a proxy signals as itself
                pre_delete.connect(_user_deleted, model)


def _list_assigned(instance: Any, created: bool, raw: bool, **kwargs: object) -> None:
    """A customer who has been given a plan or credits is listed before their first request."""
    if created and not raw and not instance.subject.startswith("ip:"):
        row = KnownSubject(
            subject=instance.subject, label=user_labels([instance.subject]).get(instance.subject, "")
        )
        primary(KnownSubject).bulk_create([row], ignore_conflicts=True)


def _user_deleted(instance: Any, **kwargs: object) -> None:
    subject_id = id_of_user(instance)
    known_subjects.forget(subject_id)
    _query.run(partial(_remove_name, subject_id, instance))


def _remove_name(subject_id: str, user: Any) -> None:
    """The id stays on usage and violations, so that totals and invoices still add up."""
    primary(KnownSubject).filter(subject=subject_id).delete()
    for model in (Violation, QuotaNotice, Ban):
        primary(model).filter(subject=subject_id).update(label="")
    primary(Violation).filter(member=subject_id).update(member_label="")
    spans = ("minute", "hour", "day", "month")
    primary(Tally).filter(kind="subject", span__in=spans, value=subject_id).update(label="")

    name = str(user.get_username())
    has_used_admin = getattr(user, "is_staff", False)
    if apps.is_installed("django.contrib.admin"):
        history = primary(apps.get_model("admin.LogEntry")).filter(
            content_type__app_label="django_ratelimit_plans"
        )
        has_used_admin = has_used_admin or history.filter(user=user).exists()
        for entry in history.filter(content_type__model="customer", object_id=subject_id):
            entry.object_repr, entry.change_message = (
                subject_id,
                _without(name, subject_id, entry.change_message),
            )
            entry.save()
    for model_with_author in (Override, CreditGrant):
        primary(model_with_author).filter(author=name).update(author="")
    if has_used_admin:  # this reads the whole log, so it is spared for customers
        primary(Violation).filter(reviewer=name).update(reviewer="")


def _without(name: str, subject_id: str, text: str) -> str:
    return re.sub(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", lambda _: subject_id, text)
