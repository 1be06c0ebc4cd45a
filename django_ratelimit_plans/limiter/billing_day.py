"""When a billing day changes, only the usage that is inside both the old period and the new one is kept."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.db.models.signals import post_delete, post_save, pre_delete, pre_save
from django.utils import timezone

from .. import stores
from ..core import clock, environment
from ..core.errors import StoreError
from ..core.operations import FORCE, PEEK
from ..core.periods import periods_around
from ..core.rates import MONTH
from ..core.subjects import Subject
from ..db.times import local_day
from ..db.writer import writer
from ..metering.events import NO_HISTORY
from ..metering.history import used_by_day
from ..models import Assignment, FormerBillingDay, KnownSubject
from ..models.base import primary
from ..policy.cache import policy_cache
from ..policy.rule import Rule
from ..policy.subjects import load_subject_policy
from .check import Check
from .counters import own_counters
from .store_call import run_as_given

logger = logging.getLogger("django_ratelimit_plans")


def connect() -> None:
    for before, after in ((pre_save, post_save), (pre_delete, post_delete)):
        before.connect(_before_change, Assignment)
        after.connect(_after_change, Assignment)


def _before_change(instance: Any, signal: Any, raw: bool = False, **kwargs: object) -> None:
    """Usage belongs to the period of its last write, so charging 0 now keeps it under any new day."""
    may_remove_day = signal is pre_save and instance.pk
    if raw or not (instance.quota_day or may_remove_day):
        return
    old_day = load_subject_policy(instance.subject).quota_day
    if signal is pre_save and old_day == instance.quota_day:
        return
    instance._former_day = old_day or 1
    with _logging_failure(instance.subject):
        for checks in _counters(instance.subject, old_day):
            run_as_given([check.with_action(FORCE, 0) for check in checks], stores.run_without_fallback)


def _after_change(instance: Any, using: str, **kwargs: object) -> None:
    old_day = vars(instance).pop("_former_day", None)
    new_day = old_day and (load_subject_policy(instance.subject).quota_day or 1)
    if old_day != new_day:
        until = max(_start_of_period(old_day), _start_of_period(new_day))
        primary(FormerBillingDay).create(subject=instance.subject, quota_day=old_day, until=until)
        job = partial(_drop_earlier_usage, instance.subject, old_day)
        environment.current.after_commit(job, partial(transaction.on_commit, using=using))


def _drop_earlier_usage(subject_id: str, old_day: int) -> None:
    """Takes what was used before the new period began off the counters. History keeps it."""
    old_start, new_start = map(_start_of_period, (old_day, load_subject_policy(subject_id).quota_day))
    if new_start <= old_start:
        return
    with _logging_failure(subject_id):
        for checks in _counters(subject_id, old_day):
            run_as_given(checks, stores.run_without_fallback)
            used, refunds = used_by_day([check.key for check in checks], old_start), []
            for check in checks:
                earlier = sum(amount for day, amount in used[check.key].items() if day < new_start)
                # The counter may hold less, after a reset or an earlier change.
                if (amount := min(earlier, check.result.used - (used[check.key].total() - earlier))) > 0:
                    refunds.append(_without_history(check.refund(amount)))
            if refunds:
                run_as_given(refunds, stores.run_without_fallback)
    writer.write_due()


def _counters(subject_id: str, quota_day: int | None) -> Iterator[list[Check]]:
    """The monthly counters of the subject, and then of each of its members."""
    has_shares = policy_cache.rulebook().stored.keys & {"user", "api_key"}
    members = primary(KnownSubject).filter(counted_as=subject_id).values_list("subject", flat=True)
    yield from filter(None, [own_counters(Subject(subject_id), PEEK, _is_monthly, quota_day)])
    for member_id in members if has_shares else ():
        yield from filter(None, [own_counters(Subject(member_id), PEEK, _is_monthly_share, quota_day)])


def _is_monthly(rule: Rule) -> bool:
    return rule.algorithm == "quota" and rule.spec is not None and rule.spec.window == MONTH * 1000


def _is_monthly_share(rule: Rule) -> bool:
    return _is_monthly(rule) and rule.per.text != "subject"


def _without_history(refund: Check) -> Check:
    assert refund.quota is not None
    refund.quota = refund.quota._replace(part=NO_HISTORY)
    return refund


def _start_of_period(quota_day: int | None) -> date:
    return local_day(
        periods_around(clock.now(), MONTH * 1000, timezone.get_default_timezone(), quota_day).current
    )


@contextmanager
def _logging_failure(subject_id: str) -> Iterator[None]:
    try:
        yield
    except (StoreError, ImproperlyConfigured) as error:
        logger.warning(
            "The billing day of %r changes, but its counters could not follow: %s", subject_id, error
        )
