"""Acting on one subject from code: its plan, its overrides and its counters."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import ValidationError
from django.db import IntegrityError, router, transaction

from .core.steps import CLEAR
from .identity.subject import as_subject
from .limiter.counters import Usage, act_on, every_rule_for, limit_names, usage_of
from .models import Assignment, Override, Plan
from .models.base import primary


def set_plan(
    subject: Any, plan: Plan | str | None, *, expires_at: datetime | None = None, quota_day: int | None = None
) -> None:
    """With `expires_at` it is a trial, which wins until then. None returns to the default plan."""
    if plan is None and expires_at:
        raise ValueError("Only a plan can expire; set_plan(subject, None) takes no expires_at.")
    subject_id, chosen = as_subject(subject).id, _find_plan(plan)
    _racing(partial(_assign, subject_id, chosen, expires_at, quota_day))


def set_override(
    subject: Any,
    name: str,
    rate: str | None,
    *,
    expires_at: datetime | None = None,
    reason: str = "",
    author: str = "",
) -> None:
    """Replaces one limit for one subject. One that expires wins over a lasting one; None removes both."""
    subject_id, name = as_subject(subject).id, name.lower()
    rows = primary(Override).filter(subject=subject_id, name=name)
    if rate is None:
        rows.delete()
        return
    _check_name(name)

    def write() -> None:
        if not expires_at:
            rows.filter(slot=1).delete()
        row = rows.filter(slot=int(bool(expires_at))).first() or Override(subject=subject_id, name=name)
        row.rate, row.expires_at, row.reason, row.author = rate, expires_at, reason, author
        row.save()

    _racing(write)


def usage(subject: Any) -> list[Usage]:
    """The limits that count this subject. One in code is listed while some of it is used."""
    return usage_of(as_subject(subject))


def reset(subject: Any, name: str | None = None) -> None:
    """Clears the subject's own counters, under whichever plan they were counted."""
    found = as_subject(subject)
    if name is not None:
        _check_name(name.lower())
    rules = [rule for rule in every_rule_for(found) if name is None or rule.name == name.lower()]
    act_on(found, rules, CLEAR)


aset_plan = sync_to_async(set_plan)
aset_override = sync_to_async(set_override)
ausage = sync_to_async(usage)
areset = sync_to_async(reset)


def _assign(subject_id: str, plan: Plan | None, expires_at: datetime | None, quota_day: int | None) -> None:
    rows = {bool(row.expires_at): row for row in primary(Assignment).filter(subject=subject_id)}
    if quota_day is None:
        quota_day = next((row.quota_day for _, row in sorted(rows.items()) if row.quota_day), None)
    row = rows.pop(bool(expires_at), None) or Assignment(subject=subject_id)
    if plan is None and quota_day is None:
        primary(Assignment).filter(subject=subject_id).delete()
        return
    if not row.pk or (row.plan, row.expires_at, row.quota_day) != (plan, expires_at, quota_day):
        row.plan, row.expires_at, row.quota_day = plan, expires_at, quota_day
        row.save()
    for other in rows.values():
        if plan is None:
            other.delete()
        elif other.quota_day != quota_day:
            other.quota_day = quota_day
            other.save()


def _racing(write: Callable[[], object]) -> None:
    """Webhooks arrive twice at once. Whichever loses the race to insert finds the row the second time."""
    for last_try in (False, True):
        try:
            with transaction.atomic(router.db_for_write(Assignment)):
                write()
            return
        except IntegrityError:
            if last_try:
                raise
        except ValidationError as error:
            if last_try:
                raise ValueError(" ".join(error.messages)) from error


def _find_plan(plan: Plan | str | None) -> Plan | None:
    if plan is None or isinstance(plan, Plan):
        return plan
    found: Plan | None = primary(Plan).filter(slug=plan.strip().lower()).first()
    if found is None:
        slugs = ", ".join(primary(Plan).values_list("slug", flat=True)) or "none"
        raise ValueError(f"There is no plan {plan!r}. The plans are: {slugs}.")
    return found


def _check_name(name: str) -> None:
    if name not in (names := limit_names()):
        raise ValueError(f"There is no limit named {name!r}. The names are: {', '.join(names) or 'none'}.")
