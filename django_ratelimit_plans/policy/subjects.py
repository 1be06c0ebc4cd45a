"""SubjectPolicy: one subject's assignments, overrides and credits."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import DateTimeField, Exists, OuterRef, Sum, Value
from django.db.models.functions import Cast

from ..core.errors import RuleError
from ..core.rates import Rate, parse_rate
from ..db.times import to_milliseconds
from ..models import Assignment, CreditGrant, Override, Plan
from ..models.base import primary
from ..models.subjects import live
from ..models.subjects import now as current_time

logger = logging.getLogger("django_ratelimit_plans")

# A limit's name, the rate that replaces its own, and whether it only raises. Of two, the later one wins.
Overrides = tuple[tuple[str, Rate | None, bool], ...]


class AssignedPlan(NamedTuple):
    plan_pk: int
    until: float  # infinite for a lasting assignment


class OverriddenRate(NamedTuple):
    name: str
    rate: Rate | None
    only_raises: bool
    until: float


class Credits(NamedTuple):
    granted: int  # ever
    counter: str  # of what has been spent


@dataclass(frozen=True, slots=True)
class SubjectPolicy:
    """Each item carries its expiry, which every request checks, so nothing has to run for one to end."""

    plans: tuple[AssignedPlan, ...] = ()  # the trial comes first
    quota_day: int | None = None
    overrides: tuple[OverriddenRate, ...] = ()
    credits: Mapping[str, Credits] | None = None  # by the quota's name

    def live_overrides(self, now: int) -> Overrides:
        return tuple((name, rate, raises) for name, rate, raises, until in self.overrides if until > now)


EMPTY_POLICY = SubjectPolicy()


class _Row(NamedTuple):
    """An assignment, an override or a sum of grants, each with blanks for the others' columns."""

    expires_at: datetime | None
    plan_pk: int | None
    quota_day: int | None
    name: str
    rate: str  # or the grants' counter
    only_raises: bool
    granted: int


def load_subject_policy(subject_id: str) -> SubjectPolicy:
    """Takes one query, in which the rows of three tables are padded to the same columns."""
    assignments = primary(Assignment).filter(subject=subject_id)
    overrides = primary(Override).filter(subject=subject_id)
    grants = (
        primary(CreditGrant)
        .filter(subject=subject_id)
        .values("name", "counter")
        .annotate(total=Sum("amount"))
    )
    never = Cast(Value(None), DateTimeField())
    rows = assignments.values_list(
        "expires_at", "plan", "quota_day", Value(""), Value(""), Value(False), Value(0)
    ).union(
        overrides.values_list("expires_at", Value(0), Value(0), "name", "rate", "only_raises", Value(0)),
        grants.values_list(never, Value(0), Value(0), "name", "counter", Value(False), "total"),
        all=True,
    )
    plans, rates, credits, quota_day = [], [], {}, None
    lasting_first = sorted(map(_Row._make, rows), key=lambda row: row.expires_at is not None)
    for expires_at, plan_pk, day, name, rate, only_raises, granted in lasting_first:
        until = to_milliseconds(expires_at)
        # Even an ended trial's day counts, since a billing day that changed by itself would shift the period.
        quota_day = quota_day or int(day or 0) or None  # MariaDB's UNION makes it a Decimal
        if plan_pk:
            plans.append(AssignedPlan(plan_pk, until))
        if granted:
            credits[name] = Credits(int(granted), rate)
        elif name:
            try:
                rates.append(OverriddenRate(name, parse_rate(rate), bool(only_raises), until))
            except RuleError as error:
                logger.error("Ignoring the override of %r for %r: %s", name, subject_id, error)
    if not (plans or rates or credits or quota_day):
        return EMPTY_POLICY
    return SubjectPolicy(tuple(reversed(plans)), quota_day, tuple(rates), credits or None)


def addresses_with_policies() -> set[str]:
    """Knowing these saves a query for every new address in a flood."""
    return {
        subject
        for model in (Assignment, Override, CreditGrant)
        for subject in primary(model).filter(subject__startswith="ip:").values_list("subject", flat=True)
    }


def delete_ended_trials(plans: Iterable[Plan]) -> None:
    """They would keep a plan from being deleted. A billing day that only the trial held is kept."""
    for trial in primary(Assignment).filter(plan__in=list(plans), expires_at__lte=current_time()):
        has_lasting = trial.others().filter(subject=trial.subject).exists()
        if trial.quota_day and not has_lasting:
            trial.plan = trial.expires_at = None
            trial.save()
        else:
            trial.delete()


def winning_assignments() -> Any:
    """For each subject that has one, the row that gives its plan now: the trial, or else the lasting one."""
    rows = live(primary(Assignment)).exclude(plan=None)
    trials = rows.filter(subject=OuterRef("subject"), slot__gt=OuterRef("slot"))
    return rows.filter(~Exists(trials))


def find_plan(plan: Plan | str | None) -> Plan | None:
    if plan is None or isinstance(plan, Plan):
        return plan
    found: Plan | None = primary(Plan).filter(slug=plan.strip().lower()).first()
    if found is None:
        slugs = ", ".join(primary(Plan).values_list("slug", flat=True)) or "none"
        raise ValueError(f"There is no plan {plan!r}. The plans are: {slugs}.")
    return found
