"""Recording a change of the billing day. Only the use that is inside both periods counts in the new one."""

from typing import Any

from django.db.models.signals import post_delete, post_save, pre_delete, pre_save
from django.utils import timezone

from ..core import clock
from ..core.periods import period_at
from ..core.rates import MONTH
from ..db.times import local_day
from ..models import Assignment, FormerBillingDay
from ..models.base import primary
from ..rules.subjects import load_subject_policy


def connect() -> None:
    for before, after in ((pre_save, post_save), (pre_delete, post_delete)):
        before.connect(_before_change, Assignment)
        after.connect(_after_change, Assignment)


def _before_change(instance: Any, raw: bool = False, **kwargs: object) -> None:
    if not raw and (instance.quota_day or instance.pk):
        instance._former_day = load_subject_policy(instance.subject).billing_day


def _after_change(instance: Any, **kwargs: object) -> None:
    old = vars(instance).pop("_former_day", None)
    if old and (old.day or 1) != ((new := load_subject_policy(instance.subject).billing_day).day or 1):
        zone = timezone.get_default_timezone()
        until = local_day(max(period_at(clock.now(), MONTH * 1000, zone, day).start for day in (old, new)))
        primary(FormerBillingDay).create(subject=instance.subject, quota_day=old.day or 1, until=until)
