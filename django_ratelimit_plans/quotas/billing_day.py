"""Carrying usage over when a subject's billing day changes."""

import logging
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db.models.signals import pre_delete, pre_save
from django.dispatch import receiver

from ..core.steps import FORCE
from ..identity.subject import Subject
from ..limiter.counters import act_on, every_rule_for
from ..models import Assignment
from ..policy.terms import load_terms
from ..stores import StoreError

logger = logging.getLogger("django_ratelimit_plans")


@receiver([pre_save, pre_delete], sender=Assignment)
def carry_over(instance: Assignment, signal: Any, raw: bool = False, **kwargs: object) -> None:
    """Usage belongs to the period of its last write, so writing it now keeps it under any new day."""
    if raw or (not instance.quota_day and (signal is pre_delete or not instance.pk)):
        return
    terms, subject = load_terms(instance.subject), Subject(instance.subject)
    if signal is pre_save and terms.quota_day == instance.quota_day:
        return
    try:
        act_on(subject, [rule for rule in every_rule_for(subject) if rule.algorithm == "quota"], FORCE, terms)
    except (StoreError, ImproperlyConfigured) as error:
        logger.warning(
            "The billing day of %r changes, but its usage may not carry over: %s", subject.id, error
        )
