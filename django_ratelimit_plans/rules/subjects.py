"""SubjectPolicy: one subject's assignments, overrides, credits and caps."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache
from typing import Any, NamedTuple

from django.db.models import (
    BigIntegerField,
    Case,
    Count,
    DateField,
    DateTimeField,
    Exists,
    F,
    OuterRef,
    Q,
    Value,
    When,
)
from django.db.models.functions import Cast

from ..core import clock
from ..core.errors import RuleError
from ..core.periods import FIRST_OF_MONTH, BillingDay
from ..core.rates import MONTH, Rate, parse_rate
from ..core.terms import NO_GRANTS, GrantCount
from ..core.text import printable
from ..db.queries import app_alias
from ..db.times import local_day, start_of_day, to_milliseconds
from ..db.unreadable import VALUE_ERRORS, split_readable
from ..models import Assignment, CreditGrant, FormerBillingDay, OverageCap, Override, Plan
from ..models.base import primary
from ..models.rules.subjects import live
from ..models.rules.subjects import now as current_time

logger = logging.getLogger("django_ratelimit_plans")

_TABLES = (Assignment, Override, CreditGrant, OverageCap, FormerBillingDay)

# A limit's name, the rate that replaces its own, and whether it only raises. Of two, the later one wins.
Overrides = tuple[tuple[str, Rate | None, bool], ...]
# Both are by a quota's name.
Grants = tuple[tuple[str, GrantCount], ...]
Caps = tuple[tuple[str, int], ...]


class AssignedPlan(NamedTuple):
    plan_pk: int
    until: float  # infinite if it has no end
    is_trial: bool = False


class OverriddenRate(NamedTuple):
    name: str
    rate: Rate | None
    only_raises: bool
    until: float


@dataclass(frozen=True, slots=True)
class SubjectPolicy:
    """Each item carries its expiry, which every request checks, so nothing has to run for one to end."""

    plans: tuple[AssignedPlan, ...] = ()  # the first that has not ended applies
    billing_day: BillingDay = FIRST_OF_MONTH
    seats: int = 1
    seats_until: float = 0
    overrides: tuple[OverriddenRate, ...] = ()
    grants: Grants = ()  # as they were when this was read
    expiries: tuple[tuple[int, str, int], ...] = ()  # since then, in order: when, the name, how many grants
    caps: Caps = ()
    is_known: bool = True  # False if it could not be read, so that this is only a guess

    def live_overrides(self, now: int) -> Overrides:
        return tuple((name, rate, raises) for name, rate, raises, until in self.overrides if until > now)

    def grants_at(self, now: int) -> Grants:
        counts = dict(self.grants)
        for expires_at, name, count in self.expiries:
            if expires_at <= now:
                counts[name] = counts[name]._replace(ended=counts[name].ended + count)
        return tuple(counts.items())


EMPTY_POLICY = SubjectPolicy()


class _Row(NamedTuple):
    """A row of one of _TABLES, with blanks for the others' columns."""

    table: str
    name: str = ""
    rate: str = ""
    only_raises: bool = False
    # MariaDB's UNION makes a Decimal of a number.
    plan_pk: Any = 0
    then_pk: Any = 0
    then_default_for: str = ""
    quota_day: Any = 0
    number: Any = 0  # of seats or grants; a cap; or FormerBillingDay.until_time
    grants_end_at: Any = 0
    expires_at: datetime | None = None
    anchor: datetime | None = None
    ends_at: datetime | None = None
    trial_ends_at: datetime | None = None
    until: date | None = None


def load_subject_policy(subject_id: str) -> SubjectPolicy:
    rows: dict[Any, list[_Row]] = {model.__name__: [] for model in _TABLES}
    for row in sorted(_rows_of(subject_id), key=lambda row: row.expires_at is not None):  # lasting first
        rows[row.table].append(row)
    assignments, overrides, grants, caps, changes = rows.values()
    since = max((start_of_day(row.until) + int(row.number) for row in changes if row.until), default=0)
    policy = SubjectPolicy(
        plans=tuple(plan for row in reversed(assignments) for plan in _plans(row) if plan.plan_pk),
        billing_day=billing_day_of(assignments)._replace(since=since),
        **_seats(assignments),
        overrides=tuple(_overridden_rates(subject_id, overrides)),
        **_grants(grants),
        caps=tuple(sorted((row.name, int(row.number)) for row in caps)),
    )
    return EMPTY_POLICY if policy == EMPTY_POLICY else policy


def billing_day_of(assignments: Iterable[Any]) -> BillingDay:
    """The lasting one comes first. An ended trial's day counts, or the period would shift by itself."""
    for row in assignments:
        if row.anchor:
            return BillingDay.of_anchor(round(to_milliseconds(row.anchor)))
        if row.quota_day:
            return BillingDay(int(row.quota_day))
    return FIRST_OF_MONTH


def _plans(row: _Row) -> Iterable[AssignedPlan]:
    if row.expires_at:
        yield AssignedPlan(row.plan_pk, to_milliseconds(row.expires_at), is_trial=True)
        return
    end = to_milliseconds(row.ends_at)
    if row.trial_ends_at:
        yield AssignedPlan(row.plan_pk, min(to_milliseconds(row.trial_ends_at), end), is_trial=True)
    yield AssignedPlan(row.plan_pk, end)
    yield AssignedPlan(row.then_pk, math.inf)


def _seats(assignments: list[_Row]) -> dict[str, Any]:
    """They go on under the plan that follows, unless that is a default one, as in seats_under()."""
    for row in assignments:
        if row.number > 1:
            until = math.inf if row.then_default_for == "nobody" else to_milliseconds(row.ends_at)
            return {"seats": int(row.number), "seats_until": until}
    return {}


def _overridden_rates(subject_id: str, rows: list[_Row]) -> Iterable[OverriddenRate]:
    for row in rows:
        try:
            until = to_milliseconds(row.expires_at)
            yield OverriddenRate(row.name, parse_rate(row.rate), bool(row.only_raises), until)
        except RuleError as error:
            logger.error("Ignoring the override of %r for %r: %s", row.name, subject_id, error)


def _grants(rows: list[_Row]) -> dict[str, Any]:
    counts: dict[str, GrantCount] = {}
    now, expiries = clock.now(), []
    for row in rows:
        (made, ended), count, end = counts.get(row.name, NO_GRANTS), int(row.number), row.grants_end_at
        has_ended = end is not None and end <= now
        counts[row.name] = GrantCount(made + count, ended + count * has_ended)
        if end is not None and not has_ended:
            expiries.append((int(end), row.name, count))
    return {"grants": tuple(sorted(counts.items())), "expiries": tuple(sorted(expiries))}


def _rows_of(subject_id: str) -> Iterable[_Row]:
    """Takes one query, unless a row cannot be read."""
    first, *others, changes = (rows.filter(subject=subject_id) for rows in _selections(app_alias()))
    # An older change cannot shorten a running period, and would keep this customer from sharing a LimitSet.
    changes = changes.filter(until__gte=local_day(clock.now() - 2 * MONTH * 1000))
    try:
        found = list(first.union(*others, changes, all=True))
    except VALUE_ERRORS:  # to fail would be an outage without end, which holds up everybody's usage
        found = [row for rows in (first, *others, changes) for row in _readable(subject_id, rows)]
    return map(_Row._make, found)


def _readable(subject_id: str, rows: Any) -> list[Any]:
    found, errors = split_readable(rows)
    for pk, error in errors.items():
        kind = rows.model._meta.model_name
        logger.error("Ignoring the %s %s of %r: %s", kind, pk, subject_id, printable(error, 300))
    return found


@cache
def _selections(alias: str) -> list[Any]:
    """One for each of _TABLES. Building them takes longer than the query, so it is done once."""
    assignments, overrides, grants, caps, changes = (model._default_manager.using(alias) for model in _TABLES)
    end = Case(When(revoked_at=None, then=F("expires_at")), default=0, output_field=BigIntegerField())
    counts = grants.annotate(end=end).values("name", "end").annotate(count=Count("pk"))
    of_assignment = {"plan_pk": "plan", "then_pk": "then", "then_default_for": "then__default_for"}
    times = ("expires_at", "anchor", "ends_at", "trial_ends_at")
    return [
        _select(assignments, "quota_day", *times, number="quantity", **of_assignment),
        _select(overrides, "name", "rate", "only_raises", "expires_at"),
        _select(counts, "name", number="count", grants_end_at="end"),
        _select(caps, "name", number="amount"),
        _select(changes, "until", number="until_time"),
    ]


def _select(rows: Any, *same_names: str, **other_names: str) -> Any:
    """The columns of a _Row, from the fields that are named."""
    fields = {name: name for name in same_names} | other_names
    blanks: dict[str, Any] = {name: Value(blank) for name, blank in _Row._field_defaults.items()}
    for name in ("expires_at", "anchor", "ends_at", "trial_ends_at", "until"):
        blanks[name] = Cast(Value(None), DateField() if name == "until" else DateTimeField())
    blanks["grants_end_at"] = Cast(Value(None), BigIntegerField())
    return rows.values_list(Value(rows.model.__name__), *(blanks | fields).values())


def addresses_with_policies() -> set[str]:
    """Knowing these saves a query for every new address in a flood."""
    return {
        subject
        for model in _TABLES
        for subject in primary(model).filter(subject__startswith="ip:").values_list("subject", flat=True)
    }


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
    if plan is None or (isinstance(plan, Plan) and plan.pk):
        return plan
    found: Plan | None = (
        primary(Plan).filter(slug=printable(getattr(plan, "slug", plan), 100).strip().lower()).first()
    )
    if found is None:
        slugs = ", ".join(primary(Plan).values_list("slug", flat=True)) or "none"
        raise ValueError(f"There is no plan {plan!r}. The plans are: {slugs}.")
    return found
