"""Telling the cache about saved and deleted rows."""

from typing import Any

from django.db.models.signals import post_delete, post_migrate, post_save, pre_save

from ..models import (
    AccessRule,
    Assignment,
    BanRule,
    CreditGrant,
    Endpoint,
    Limit,
    LoginRule,
    OverageCap,
    Override,
    Plan,
)
from ..models.base import primary
from .cache import RULES, rule_cache


def connect() -> None:
    for signal in (post_save, post_delete):
        for model in (Plan, Endpoint, Limit, LoginRule, AccessRule, BanRule):
            signal.connect(_rule_changed, model)
        for subject_model in (Assignment, Override, CreditGrant, OverageCap):
            signal.connect(_subject_changed, subject_model)
    for subject_model in (Assignment, Override):
        pre_save.connect(_note_former_subject, subject_model)
    post_migrate.connect(rule_cache.forget)  # `flush` sends it too, having emptied the tables


def _rule_changed(using: str, **kwargs: object) -> None:
    rule_cache.changed(RULES, using)


def _note_former_subject(sender: Any, instance: Any, **kwargs: object) -> None:
    """An edit may move the row to another subject, and then both have changed."""
    stored = primary(sender).filter(pk=instance.pk).values_list("subject", flat=True)
    instance._former_subject = stored.first() if instance.pk else None


def _subject_changed(instance: Any, using: str, **kwargs: object) -> None:
    for subject_id in {instance.subject, getattr(instance, "_former_subject", None) or instance.subject}:
        rule_cache.changed(subject_id, using)
