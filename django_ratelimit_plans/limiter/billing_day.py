"""Carrying usage over when a subject's billing day changes."""

import logging
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db.models.signals import pre_delete, pre_save

from ..core.errors import StoreError
from ..core.operations import FORCE
from ..core.subjects import Subject
from ..models import Assignment
from ..policy.subjects import load_subject_policy
from .counters import act_on_own_counters

logger = logging.getLogger("django_ratelimit_plans")


def connect() -> None:
    for signal in (pre_save, pre_delete):
        signal.connect(_carry_over, Assignment)


def _carry_over(instance: Assignment, signal: Any, raw: bool = False, **kwargs: object) -> None:
    """Usage belongs to the period of its last write, so charging 0 now keeps it under any new day."""
    may_remove_day = signal is pre_save and instance.pk
    if raw or not (instance.quota_day or may_remove_day):
        return
    old_day = load_subject_policy(instance.subject).quota_day
    if signal is pre_save and old_day == instance.quota_day:
        return
    try:
        act_on_own_counters(Subject(instance.subject), FORCE, lambda rule: rule.algorithm == "quota", old_day)
    except (StoreError, ImproperlyConfigured) as error:
        logger.warning(
            "The billing day of %r changes, but its usage may not carry over: %s", instance.subject, error
        )
