"""SubjectPolicy: one subject's assignments, overrides and credits."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, NamedTuple

from django.db.models import Count, DateField, DateTimeField, Exists, OuterRef, Value
from django.db.models.functions import Cast

from ..core import clock
from ..core.errors import RuleError
from ..core.periods import FIRST_OF_MONTH, BillingDay
from ..core.rates import MONTH, Rate, parse_rate
from ..db.times import local_day, start_of_day, to_milliseconds
from ..models import Assignment, CreditGrant, FormerBillingDay, Override, Plan
from ..models.base import primary
from ..models.rules.subjects import live
from ..models.rules.subjects import now as current_time

logger = logging.getLogger("django_ratelimit_plans")

# A limit's name, the rate that replaces its own, and whether it only raises. Of two, the later one wins.
Overrides = tuple[tuple[str, Rate | None, bool], ...]
# A quota's name, and how many grants of credits there have been on it.
Grants = tuple[tuple[str, int], ...]


class AssignedPlan(NamedTuple):
    plan_pk: int
    until: float  # infinite for a lasting assignment


class OverriddenRate(NamedTuple):
    name: str
    rate: Rate | None
    only_raises: bool
    until: float


@dataclass(frozen=True, slots=True)
class SubjectPolicy:
    """Each item carries its expiry, which every request checks, so nothing has to run for one to end."""

    plans: tuple[AssignedPlan, ...] = ()  # the trial comes first
    billing_day: BillingDay = FIRST_OF_MONTH
    overrides: tuple[OverriddenRate, ...] = ()
    grants: Grants = ()
    is_known: bool = True  # False if it could not be read, so that this is only a guess

    def live_overrides(self, now: int) -> Overrides:
        return tuple((name, rate, raises) for name, rate, raises, until in self.overrides if until > now)


EMPTY_POLICY = SubjectPolicy()


class _Row(NamedTuple):
    """A row of one of four tables, with blanks for the others' columns."""

    expires_at: datetime | None
    plan_pk: int | None
    quota_day: int | None
    name: str
    rate: str
    only_raises: bool
    grants: int
    day_changed: date | None


def load_subject_policy(subject_id: str) -> SubjectPolicy:
    plans, rates, grants, quota_day, since = [], [], [], None, 0
    for row in sorted(_rows_of(subject_id), key=lambda row: row.expires_at is not None):  # lasting first
        until = to_milliseconds(row.expires_at)
        # Even an ended trial's day counts, since a billing day that changed by itself would shift the period.
        quota_day = quota_day or int(row.quota_day or 0) or None  # MariaDB's UNION makes it a Decimal
        if row.plan_pk:
            plans.append(AssignedPlan(row.plan_pk, until))
        if row.day_changed:
            since = max(since, start_of_day(row.day_changed))
        if row.grants:
            grants.append((row.name, int(row.grants)))
        elif row.name:
            try:
                rates.append(OverriddenRate(row.name, parse_rate(row.rate), bool(row.only_raises), until))
            except RuleError as error:
                logger.error("Ignoring the override of %r for %r: %s", row.name, subject_id, error)
    policy = SubjectPolicy(
        tuple(reversed(plans)), BillingDay(quota_day, since), tuple(rates), tuple(sorted(grants))
    )
    return EMPTY_POLICY if policy == EMPTY_POLICY else policy


def _rows_of(subject_id: str) -> Iterable[_Row]:
    """Takes one query."""
    assignments, overrides, grants, changes = (
        primary(model).filter(subject=subject_id)
        for model in (Assignment, Override, CreditGrant, FormerBillingDay)
    )
    grants = grants.values("name").annotate(count=Count("pk"))
    # An older change cannot shorten a running period, and would keep this customer from sharing a LimitSet.
    changes = changes.filter(until__gte=local_day(clock.now() - 2 * MONTH * 1000))
    never, no_day = Cast(Value(None), DateTimeField()), Cast(Value(None), DateField())
    zero, blank, no = Value(0), Value(""), Value(False)
    rows = assignments.values_list("expires_at", "plan", "quota_day", blank, blank, no, zero, no_day).union(
        overrides.values_list("expires_at", zero, zero, "name", "rate", "only_raises", zero, no_day),
        grants.values_list(never, zero, zero, "name", blank, no, "count", no_day),
        changes.values_list(never, zero, zero, blank, blank, no, zero, "until"),
        all=True,
    )
    return map(_Row._make, rows)


def addresses_with_policies() -> set[str]:
    """Knowing these saves a query for every new address in a flood."""
    return {
        subject
        for model in (Assignment, Override, CreditGrant, FormerBillingDay)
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
