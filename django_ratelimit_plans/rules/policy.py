"""Reading one subject's assignments, overrides, grants and caps into a SubjectPolicy, in one statement."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any, NamedTuple

from django.db.models import BigIntegerField, Case, Count, DateField, IntegerField, Max, Value, When
from django.db.models.expressions import RawSQL
from django.db.models.functions import Cast

from ..core.errors import RuleError, logger
from ..core.periods import FIRST_OF_MONTH, BillingDay
from ..core.rates import Rate, parse_rate
from ..core.terms import NO_GRANTS, CustomerTerms, GrantCount
from ..db.queries import PreparedQuery
from ..db.times import start_of_day, to_milliseconds
from ..models import Assignment, CreditGrant, FormerBillingDay, OverageCap, Override, Plan, TermsChange
from ..models.base import primary

# A PolicyRow's kind is the index of its table here. TermsChange rows store it, so never reorder these.
TABLES = (Assignment, Override, CreditGrant, OverageCap, FormerBillingDay, TermsChange)

# A limit's name, the rate that replaces its own, and whether it only raises. Of two, the later one wins.
Overrides = tuple[tuple[str, Rate | None, bool], ...]


class PolicyRow(NamedTuple):
    """A row of one of TABLES, with None for the others' columns. TermsChange stores these as JSON.

    Times are in milliseconds.
    """

    kind: int
    name: Any  # of an override's limit, or the key of a limit
    rate: Any
    # By kind: the seats, 1 if an override only raises, the number of grants, the cap, `until_time`, or the
    # version.
    number: Any
    plan_pk: Any
    then_pk: Any
    quota_day: Any
    grants_end_at: Any  # or a former billing day's `year_until`
    expires_at: Any
    anchor: Any
    ends_at: Any
    trial_ends_at: Any
    until: Any


class AssignedPlan(NamedTuple):
    plan_pk: int
    until: float  # infinite if it has no end
    is_trial: bool = False


class OverriddenRate(NamedTuple):
    name: str
    rate: Rate | None
    only_raises: bool
    until: float


@dataclass(slots=True)
class SubjectPolicy:
    """One subject's own rows, in the form that requests use.

    Each item carries its expiry, which every request checks, so no job has to run for an item to end.
    """

    plans: tuple[AssignedPlan, ...] = ()  # the first that has not ended applies
    billing_day: BillingDay = FIRST_OF_MONTH
    seats: int = 1
    seats_until: float = 0
    trial_until: float = 0  # the end of the subscription's own trial, in which soft quotas are hard
    overrides: tuple[OverriddenRate, ...] = ()
    grants: Mapping[str, GrantCount] = field(default_factory=dict)  # by limit key, when the policy was read
    expiries: tuple[tuple[int, str, int], ...] = ()  # later ends of grants: time, limit key, count
    caps: Mapping[str, int] = field(default_factory=dict)
    version: int = 0  # the pk of the subject's latest TermsChange
    is_known: bool = True  # False if it could not be read, so that this is only a guess

    def live_overrides(self, now: int) -> Overrides:
        return tuple([(name, rate, raises) for name, rate, raises, until in self.overrides if until > now])

    def terms_at(self, now: int) -> CustomerTerms | None:
        """Returns the customer's billing day, seats, grants, caps and trial, or None for the defaults."""
        seats, grants = self.seats if now < self.seats_until else 1, self.grants
        for expires_at, key, count in self.expiries:
            if expires_at <= now:
                grants = {**grants, key: grants[key]._replace(ended=grants[key].ended + count)}
        in_trial = now < self.trial_until
        is_usual = seats == 1 and self.billing_day == FIRST_OF_MONTH and not (grants or self.caps or in_trial)
        return None if is_usual else CustomerTerms(self.billing_day, seats, grants, self.caps, in_trial)


EMPTY_POLICY = SubjectPolicy()


def policy_from(rows: Sequence[PolicyRow], plans: Iterable[Plan], now: int) -> SubjectPolicy:
    if not rows:
        return EMPTY_POLICY
    by_kind: list[list[PolicyRow]] = [[] for _ in TABLES]
    for row in sorted(rows, key=lambda row: row.expires_at is not None):  # the lasting ones first
        by_kind[row.kind].append(row)
    assignments, overrides, grants, caps, former_days, versions = by_kind
    policy = SubjectPolicy(
        plans=tuple([plan for row in reversed(assignments) for plan in _plans(row) if plan.plan_pk]),
        billing_day=billing_day_of(assignments),
        overrides=tuple(_overridden_rates(overrides)),
        caps={row.name: row.number for row in caps},
        version=versions[0].number if versions else 0,
    )
    if former_days:
        policy.billing_day = policy.billing_day._replace(
            since=max(row.until + row.number for row in former_days),
            year_since=max(row.grants_end_at or 0 for row in former_days),
        )
    for row in assignments:
        if row.trial_ends_at:
            policy.trial_until = min(row.trial_ends_at, _end(row.ends_at))
        if row.number > 1:  # seats go on under the plan that follows, unless that is a default one
            go_on = any(plan.pk == row.then_pk and plan.default_for == "nobody" for plan in plans)
            policy.seats, policy.seats_until = row.number, math.inf if go_on else _end(row.ends_at)
    policy.grants, policy.expiries = _grants(grants, now)
    return policy


def billing_day_of(assignments: Iterable[Any]) -> BillingDay:
    """Returns the first billing day that the assignments have, so pass the lasting one before the trial.

    An ended trial's day still counts, or the billing period would shift when the trial ends.
    """
    for row in assignments:
        if row.anchor is not None:
            return BillingDay.of_anchor(row.anchor)
        if row.quota_day:
            return BillingDay(row.quota_day)
    return FIRST_OF_MONTH


def _end(moment: int | None) -> float:
    return math.inf if moment is None else moment


def _plans(row: PolicyRow) -> Iterable[AssignedPlan]:
    if row.expires_at is not None:
        return [AssignedPlan(row.plan_pk, row.expires_at, is_trial=True)]
    end = _end(row.ends_at)
    trial = [AssignedPlan(row.plan_pk, min(row.trial_ends_at, end), True)] if row.trial_ends_at else []
    return [*trial, AssignedPlan(row.plan_pk, end), AssignedPlan(row.then_pk, math.inf)]


def _overridden_rates(rows: list[PolicyRow]) -> Iterable[OverriddenRate]:
    for row in rows:
        try:
            yield OverriddenRate(row.name, parse_rate(row.rate), bool(row.number), _end(row.expires_at))
        except RuleError as error:
            logger.error("Ignoring an override of %r: %s", row.name, error)


def _grants(
    rows: list[PolicyRow], now: int
) -> tuple[dict[str, GrantCount], tuple[tuple[int, str, int], ...]]:
    counts: dict[str, GrantCount] = {}
    for row in rows:
        made, ended = counts.get(row.name, NO_GRANTS)
        counts[row.name] = GrantCount(
            made + row.number, ended + row.number * (_end(row.grants_end_at) <= now)
        )
    ending = [row for row in rows if now < _end(row.grants_end_at) < math.inf]
    return counts, tuple(sorted((row.grants_end_at, row.name, row.number) for row in ending))


def read_policy_rows(subject_id: str) -> list[PolicyRow]:
    """Reads all of TABLES in one statement."""
    return [PolicyRow._make(map(_plain, row)) for row in _all_tables.rows(subject_id)]


def subjects_with_rows() -> set[str]:
    return {subject_id for (subject_id,) in subjects_in_tables()}


def subjects_in_tables(**conditions: str) -> Any:
    first, *others = (primary(model).filter(**conditions).values_list("subject") for model in TABLES)
    return first.union(*others)


def _plain(value: Any) -> Any:
    """Converts a column to a value that JSON can hold. MariaDB's UNION makes a Decimal of a number."""
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, datetime):
        return round(to_milliseconds(value))
    return start_of_day(value) if isinstance(value, date) else int(value)


def _union(subject_id: str) -> Any:
    """Builds the UNION of TABLES. The subject is its only parameter, since a driver is slow to bind each."""
    assignments, overrides, grants, caps, former_days, changes = (
        primary(model).filter(subject=subject_id) for model in TABLES
    )
    # A revoked grant has ended whatever this worker's clock says, so its end is 0.
    end = Case(
        When(revoked_at=None, then="expires_at"), default=_Literal("0"), output_field=BigIntegerField()
    )
    counts = grants.annotate(end=end).values("limit_key", "end").annotate(count=Count("pk"))
    times = {name: name for name in ("expires_at", "anchor", "ends_at", "trial_ends_at")}
    # PostgreSQL takes a column that begins with two plain NULLs for text.
    typed = {"grants_end_at": Cast(Value(None), BigIntegerField()), "until": Cast(Value(None), DateField())}
    first, *others = [
        _select(
            assignments,
            number="quantity",
            plan_pk="plan",
            then_pk="then",
            quota_day="quota_day",
            **times,
            **typed,
        ),
        _select(
            overrides,
            name="name",
            rate="rate",
            number=Cast("only_raises", IntegerField()),
            expires_at="expires_at",
        ),
        _select(counts, name="limit_key", number="count", grants_end_at="end"),
        _select(caps, name="limit_key", number="amount"),
        _select(former_days, number="until_time", until="until", grants_end_at="year_until"),
        _select(changes.values("subject").annotate(latest=Max("pk")), number="latest"),
    ]
    return first.union(*others, all=True)


def _select(rows: Any, **columns: Any) -> Any:
    """Selects the columns of a PolicyRow from the given fields or expressions, with NULL for the rest."""
    columns["kind"] = _Literal(str(TABLES.index(rows.model)))
    return rows.values_list(*(columns.get(name, _Literal("NULL")) for name in PolicyRow._fields))


class _Literal(RawSQL):
    """A constant with no type, so that the ORM converts nothing that another selection has in its column."""

    def __init__(self, sql: str) -> None:
        super().__init__(sql, ())

    def get_group_by_cols(self) -> list[Any]:
        return []


_all_tables = PreparedQuery(_union)
