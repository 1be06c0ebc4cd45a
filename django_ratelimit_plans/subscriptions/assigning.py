"""Setting and reading a customer's plan.

A customer has up to two Assignment rows: a lasting one, and a trial with an `expires_at`, which wins until
then. models/customers.py says how the rows apply to a request.
"""

import math
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from django.utils import timezone

from ..core import clock
from ..core.errors import StoreError
from ..core.periods import period_at
from ..core.rates import MONTH
from ..db.queries import write_despite_race
from ..db.times import check_moment, to_aware, to_datetime
from ..identity.caller import NamedCaller
from ..identity.named_caller import check_exists, check_is_no_member
from ..limiter.evaluation import Evaluation
from ..models import Assignment, Plan
from ..models.base import primary
from ..models.customers import MAX_SEATS, SubjectRule, find_plan
from ..rules.cache import rule_cache

_ADVICE = "Set the plan of that."


@dataclass(frozen=True, slots=True)
class Subscription:
    plan: str | None
    reason: str  # as in PlanChoice
    quantity: int
    period_start: datetime  # of monthly quotas
    period_end: datetime
    ends_at: datetime | None
    then: str | None  # the plan after `ends_at`; None for the default one
    trial_ends_at: datetime | None


def subscription_of(evaluation: Evaluation) -> Subscription:
    """The customer's subscription as a request would see it, from an evaluation of the whole site."""
    book, now, choice = evaluation.book, evaluation.now, evaluation.plan()
    policy = rule_cache.subject_policy(book, evaluation.caller.subject.id)
    if not evaluation.has_read_policy:
        raise StoreError("The database cannot be read, so the subscription is not known.")
    slugs = {plan.pk: plan.slug for plan in book.plans}
    ahead = [each for each in policy.plans if each.until > now]
    lasting = [each for each in ahead if not each.is_trial]
    start, end = period_at(now, MONTH * 1000, timezone.get_default_timezone(), policy.billing_day)
    return Subscription(
        plan=choice.slug,
        reason=choice.reason,
        quantity=policy.seats if now < policy.seats_until else 1,
        period_start=to_aware(start),
        period_end=to_aware(end),
        ends_at=to_aware(lasting[0].until) if lasting and lasting[0].until < math.inf else None,
        then=slugs.get(lasting[1].plan_pk) if lasting[1:] else None,
        trial_ends_at=to_aware(ahead[0].until) if choice.reason == "trial" else None,
    )


def set_subscription(
    customer: NamedCaller,
    plan: Plan | str | None,
    *,
    anchor: datetime | None = None,
    quantity: int = 1,
    ends_at: datetime | None = None,
    then: Plan | str | None = None,
    as_of: datetime | None = None,
    trial_ends_at: datetime | None = None,
) -> bool:
    """Replaces the customer's subscription. Returns False if one with a later `as_of` is stored.

    Only contrib/stripe.py gives `trial_ends_at`. Until then the customer's soft quotas are hard.
    """
    if isinstance(quantity, bool) or not isinstance(quantity, int) or not 1 <= quantity <= MAX_SEATS:
        raise ValueError(f"The quantity is a whole number of seats from 1 to 1,000,000, not {quantity!r}.")
    stated = Assignment(
        subject=customer.named.id,
        plan=find_plan(plan),
        then=find_plan(then),
        quantity=quantity,
        as_of=check_moment("as_of", as_of),
    )
    for name, moment in {"anchor": anchor, "ends_at": ends_at, "trial_ends_at": trial_ends_at}.items():
        setattr(stated, name, moment if moment is None else to_datetime(check_moment(name, moment) or 0))
    if stated.then and not stated.ends_at:
        raise ValueError("`then` is the plan after `ends_at`, so it needs an `ends_at`.")
    if stated.anchor and stated.ends_at and stated.ends_at < stated.anchor:
        raise ValueError(f"`ends_at` ({ends_at}) is before the anchor ({anchor}).")
    if stated.plan:
        check_exists(customer)
        check_is_no_member(customer, _ADVICE)
    elif stated.ends_at or quantity > 1:
        raise ValueError("With no plan there is no subscription, so it has no `ends_at` and no quantity.")
    return write_despite_race(partial(_restate, stated))


def set_plan(customer: NamedCaller, plan: Plan | None, expires_at: Any, quota_day: int | None) -> None:
    if plan:
        check_is_no_member(customer, _ADVICE)
    write_despite_race(partial(_assign, customer.named.id, plan, expires_at, quota_day))


def _restate(stated: Assignment) -> bool:
    """Copies the unsaved subscription `stated` to the customer's lasting row, unless it is out of date."""
    row, trial = _rows_of(stated.subject)
    if stated.as_of and row.as_of and stated.as_of < row.as_of:
        return False
    is_new_plan = stated.plan_id != (row.then_id if row.has_ended else row.plan_id) and not stated.has_ended
    changes = {
        name: getattr(stated, name) for name in ("plan_id", "anchor", "quantity", "ends_at", "then_id")
    }
    changes |= {"trial_ends_at": stated.trial_ends_at, "quota_day": None if stated.anchor else row.quota_day}
    # A call with no time of its own also undoes one that was wrongly given in the future.
    _save(row, changes, as_of=stated.as_of or (row.as_of and min(row.as_of, clock.now())))
    if trial and stated.plan and is_new_plan and _outranks(stated.plan, trial):
        trial.delete()
    elif trial:
        _save(trial, {"quota_day": row.quota_day})
    return True


def _assign(subject_id: str, plan: Plan | None, expires_at: datetime | None, quota_day: int | None) -> None:
    """Sets the lasting plan, or with `expires_at` the trial.

    The billing day or anchor is kept unless a day is given, and so are the seats of a running plan.
    """
    row, trial = _rows_of(subject_id)
    day = {"quota_day": row.quota_day} if quota_day is None else {"quota_day": quota_day, "anchor": None}
    if expires_at:
        _save(
            trial or Assignment(subject=subject_id),
            {"plan_id": plan and plan.pk, "expires_at": expires_at, **day},
        )
        if row.pk:
            _save(row, day)
        return
    seats = row.seats_under(row.then) if row.has_ended else row.quantity
    lasting = {"plan_id": plan and plan.pk, "ends_at": None, "then_id": None, "trial_ends_at": None}
    _save(row, {**lasting, "quantity": min(seats, row.seats_under(plan)), **day})
    if trial and (plan is None or _outranks(plan, trial)):
        trial.delete()
    elif trial:
        _save(trial, day)


def _outranks(plan: Plan, trial: Assignment) -> bool:
    """Whether the plan ends the trial. A trial of a higher plan goes on, so that paying never takes away."""
    return trial.plan is None or (plan.position or 0) >= (trial.plan.position or 0)


def _rows_of(subject_id: str) -> tuple[Assignment, Assignment | None]:
    """The lasting row, which may be new, and the trial. They stay locked until the commit."""
    stored = primary(Assignment).select_for_update().filter(subject=subject_id).order_by("slot")
    rows = {bool(row.expires_at): row for row in stored}
    trial = rows.get(True)
    # Both rows carry the billing day, so it outlasts either.
    return rows.get(False) or Assignment(subject=subject_id, quota_day=trial and trial.quota_day), trial


def _save(row: Assignment, changes: dict[str, Any], as_of: int | None = None) -> None:
    """Applies the changes to the row, and deletes it if nothing is left in it.

    A repeated webhook changes only `as_of`. That skips save(), so that it is not recorded as an edit of
    the terms.
    """
    has_changed = any(getattr(row, name) != value for name, value in changes.items())
    for name, value in {**changes, "as_of": as_of or row.as_of}.items():
        setattr(row, name, value)
    if row.is_blank:
        primary(Assignment).filter(pk=row.pk).delete()
    elif has_changed or not row.pk:
        SubjectRule.clean(row)  # the other checks would read again what has been read and locked
        row.keeps_subject = True
        row.save_unchecked()
    elif as_of:
        primary(Assignment).filter(pk=row.pk).update(as_of=as_of)
