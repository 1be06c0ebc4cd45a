"""Telling the cache about saved and deleted rows, and keeping what a subject's rows were before each edit."""

from collections.abc import Callable
from typing import Any

from django.db.models.signals import post_delete, post_migrate, post_save, pre_delete, pre_save
from django.dispatch import receiver

from ..core import clock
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
    TermsChange,
)
from ..models.base import primary
from .cache import RULES, rule_cache
from .policy import PolicyRow, read_policy_rows

# Each is given an assignment that was saved or deleted, a subject of it, and that subject's earlier rows.
assignment_followers: list[Callable[[Assignment, str, list[PolicyRow]], None]] = []


def connect() -> None:
    for model in (Plan, Endpoint, Limit, LoginRule, AccessRule, BanRule):
        receiver([post_save, post_delete], sender=model)(_rule_changed)
    for subject_model in (Assignment, Override, CreditGrant, OverageCap):
        receiver([pre_save, pre_delete], sender=subject_model)(_before_subject_changes)
        receiver([post_save, post_delete], sender=subject_model)(_subject_changed)
    post_migrate.connect(rule_cache.forget)  # `flush` sends it too, having emptied the tables


def _rule_changed(using: str, **kwargs: object) -> None:
    rule_cache.changed(RULES, using)


def _before_subject_changes(sender: Any, instance: Any, raw: bool = False, **kwargs: object) -> None:
    """An edit may move the row to another subject, and then both change."""
    may_move = instance.pk and not getattr(instance, "keeps_subject", False)
    stored = primary(sender).filter(pk=instance.pk).values_list("subject", flat=True) if may_move else ()
    instance._rows_before = {
        each: None if raw else read_policy_rows(each) for each in {instance.subject, *stored}
    }


def _subject_changed(sender: Any, instance: Any, using: str, **kwargs: object) -> None:
    """The TermsChange comes last, so that a worker which has its version has the rest too."""
    for subject_id, rows in instance._rows_before.items():
        if rows is not None:
            for follow in assignment_followers if sender is Assignment else ():
                follow(instance, subject_id, rows)
            TermsChange.objects.using(using).create(subject=subject_id, at=clock.now(), before=rows)
        rule_cache.changed(subject_id, using)
