"""Recording a change of the billing day or anchor. Use that is inside both periods counts in the new one."""

from typing import Any

from django.db.models.signals import post_delete, post_save, pre_delete, pre_save
from django.utils import timezone

from ..core import clock
from ..core.periods import BillingDay, period_at
from ..core.rates import MONTH
from ..db.times import local_day, start_of_day
from ..models import Assignment, FormerBillingDay, KnownSubject
from ..models.base import primary
from ..rules.subjects import load_subject_policy
from .history import Query, current_accounts


def connect() -> None:
    for before, after in ((pre_save, post_save), (pre_delete, post_delete)):
        before.connect(_before_change, Assignment)
        after.connect(_after_change, Assignment)


def _before_change(instance: Any, raw: bool = False, **kwargs: object) -> None:
    if not raw and (instance.quota_day or instance.anchor or instance.pk):
        instance._former_day = load_subject_policy(instance.subject).billing_day


def _after_change(instance: Any, **kwargs: object) -> None:
    if not (old := vars(instance).pop("_former_day", None)):
        return
    new = load_subject_policy(instance.subject).billing_day
    if (old.day or 1, old.time) != (new.day or 1, new.time):
        moment = _start_of_new_periods(instance.subject, old, new)
        until = local_day(moment)
        primary(FormerBillingDay).create(
            subject=instance.subject,
            quota_day=old.day or 1,
            time=old.time,
            until=until,
            until_time=moment - start_of_day(until),
        )


def _start_of_new_periods(subject_id: str, old: BillingDay, new: BillingDay) -> int:
    """The new period leaves out periods that have ended, unless it is a newcomer's first anchor."""
    now, zone = clock.now(), timezone.get_default_timezone()
    old_start, new_start = (period_at(now, MONTH * 1000, zone, each).start for each in (old, new))
    is_first_anchor = old.time is None and new.time is not None
    if new_start < old_start and is_first_anchor and not _has_used_before(subject_id, old_start):
        return new_start
    return max(old_start, new_start)


def _has_used_before(subject_id: str, moment: int) -> bool:
    """Members' shares follow the same periods, so they are taken to have been used."""
    has_members = primary(KnownSubject).filter(counted_as=subject_id).exists()
    accounts = current_accounts(Query(subject_id, start=local_day(moment - MONTH * 1000)))
    return has_members or any(line.at < moment for account in accounts for line in account.lines)
