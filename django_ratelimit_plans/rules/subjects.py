"""Finding assignments and plans in the database. policy.py says how they apply to a request."""

from collections.abc import Iterable
from typing import Any

from django.db.models import Case, Exists, F, OuterRef, Q, When

from ..core.text import printable
from ..models import Assignment, Plan
from ..models.base import primary
from ..models.rules.subjects import live
from ..models.rules.subjects import now as current_time


def clear_ended_assignments(plans: Iterable[Plan]) -> None:
    """They would keep a plan from being deleted. A billing day that only a trial held is kept."""
    rows = primary(Assignment).filter(plan__in=list(plans))
    for ended in rows.filter(ends_at__lte=current_time()):
        ended.apply_ending()
        if ended.is_blank:
            ended.delete()
        else:
            ended.save()
    for trial in rows.filter(expires_at__lte=current_time()):
        has_lasting = trial.others().filter(subject=trial.subject).exists()
        if trial.quota_day and not has_lasting:
            trial.plan = trial.expires_at = None
            trial.save()
        else:
            trial.delete()


def assignments_in_force(plan: Plan | None = None) -> Any:
    """Those that give that plan now, or any plan. Its pk is their `plan_now`."""
    has_ended = Q(ends_at__lte=current_time())
    # A filter on `plan_now` would follow no index.
    own, later = (Q(**{name: plan} if plan else {f"{name}__isnull": False}) for name in ("plan", "then"))
    rows = live(primary(Assignment)).filter((own & ~has_ended) | (later & has_ended))
    return rows.annotate(plan_now=Case(When(has_ended, then=F("then")), default=F("plan")))


def winning_assignments(plan: Plan | None = None) -> Any:
    """Of those, the ones that apply: a subject's trial, or else the lasting one."""
    trials = live(primary(Assignment)).filter(subject=OuterRef("subject"), slot__gt=OuterRef("slot"))
    return assignments_in_force(plan).filter(~Exists(trials))


def assignments_that_need(plans: Iterable[Plan]) -> Any:
    """Those that give one of the plans now, or will."""
    pks = [plan.pk for plan in plans]
    return live(primary(Assignment)).filter(
        (Q(plan__in=pks) & ~Q(ends_at__lte=current_time())) | Q(then__in=pks)
    )


def find_plan(plan: Plan | str | None) -> Plan | None:
    if plan is None:
        return None
    slug = printable(getattr(plan, "slug", plan), 100).strip().lower()
    wanted = Q(pk=plan.pk) if isinstance(plan, Plan) and plan.pk else Q(slug=slug)
    found: Plan | None = primary(Plan).filter(wanted).first()
    if found is None:
        slugs = ", ".join(primary(Plan).values_list("slug", flat=True)) or "none"
        raise ValueError(f"There is no plan {plan!r}. The plans are: {slugs}.")
    return found
