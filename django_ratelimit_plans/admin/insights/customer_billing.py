"""The billing on a customer's page: their subscription, grants, caps, statements and days."""

from datetime import date, timedelta
from typing import Any

from ...billing.credits import unspent_credits
from ...billing.history import Query, bills, on_its_way
from ...billing.period_bills import PeriodBill
from ...billing.standing import Standing
from ...billing.subscriptions import subscription_of
from ...core import clock
from ...db.retention import USAGE_DAYS
from ...db.times import local_day, to_datetime
from ...identity.caller import NamedCaller, is_key_of
from ...insights.customers.status import NextCall
from ...limiter.check import Check
from ...models import Assignment, CreditGrant, OverageCap, Plan, Statement
from ...models.base import primary
from ...models.rules.subjects import live
from ...rules.cache import rule_cache
from ...rules.wording import describe_as_of, describe_plan_reason
from .customer_actions import KEEP_TRIAL, CreditsForm, PlanForm, lasting_plan

MAX_GRANTS = 50  # that have ended; all the others are listed
MAX_STATEMENTS = 60


def plan_section(customer: NamedCaller, standing: Standing) -> dict[str, Any]:
    book, choice = standing.evaluation.book, standing.evaluation.plan()
    plans = {plan.slug: plan for plan in primary(Plan)}
    policy = rule_cache.subject_policy(book, customer.subject.id)
    subscription = subscription_of(standing.evaluation)

    def plan_from(moment: Any) -> Plan | None:
        """None where only the resolver could say."""
        later = book.plan_of(customer.subject, policy, round(moment.timestamp() * 1000))
        is_guess = customer.is_guess and later.reason in ("default", "resolver")
        return None if is_guess else plans.get(later.slug or "")

    assignments = live(primary(Assignment))
    changes = sorted({each for each in (subscription.trial_ends_at, subscription.ends_at) if each})
    trial = assignments.filter(subject=customer.subject.id).exclude(expires_at=None).first()
    form = PlanForm(initial={"plan": KEEP_TRIAL if trial else getattr(lasting_plan(customer), "pk", "")})
    form.offer_plans(trial)
    return {
        "plan": plans.get(choice.slug or ""),
        "why": describe_plan_reason(choice),
        "as_of": customer.as_of
        and (choice.reason in ("default", "resolver") or customer.subject.id != customer.named.id)
        and describe_as_of(customer.as_of),
        "subscription": subscription,
        "period": [_shown(each) for each in (subscription.period_start, subscription.period_end)],
        "scheduled": [(_shown(each), each == subscription.ends_at, plan_from(each)) for each in changes],
        "can_end_trial": trial is not None,
        "plan_form": form,
    }


def billing_section(customer: NamedCaller, call: NextCall, chosen_start: str) -> dict[str, Any]:
    """Looking closes no period, so it cannot change what goes on which invoice."""
    subject_id, stored = customer.named.id, call.standing.evaluation.book.stored
    names = [
        name for name in stored.quota_windows if is_key_of(stored.by_name[name][0].per.text, customer.named)
    ]
    oldest_day = local_day(clock.now()) - timedelta(days=USAGE_DAYS)
    periods = [
        each
        for each in bills(Query(subject_id, start=oldest_day), on_its_way(subject_id)[0])
        if local_day(each.start) > oldest_day
    ]
    starts = sorted({each.start for each in periods if each.days})
    shown = [each for each in starts if str(each) == chosen_start] or starts[-1:]
    return {
        "grant_form": customer.subject.id == subject_id
        and names
        and CreditsForm(sorted(names), initial={"name": _most_used(call)}),
        "grants": _grants(subject_id),
        "caps": primary(OverageCap).filter(subject=subject_id).order_by("name"),
        "statements": _statements(subject_id, periods),
        "periods": [_with_times(each) for each in periods if each.start in shown and each.days],
        "shows_latest_period": shown == starts[-1:],
    }


def _most_used(call: NextCall) -> str:
    """The name of the quota that refuses them, or else of the one that is nearest to it."""
    quotas = [each for each in (call.checks or {}).values() if each.balance and not each.rule.shadow]

    def nearness(check: Check) -> tuple[bool, float]:
        return bool(check.result.wait), check.used / max(check.balance.allowance if check.balance else 0, 1)

    return max(quotas, key=nearness).rule.name if quotas else ""


def _grants(subject_id: str) -> list[dict[str, Any]]:
    rows, now = list(primary(CreditGrant).filter(subject=subject_id).order_by("-pk")), clock.now()
    unspent = unspent_credits(subject_id) if rows else {}
    listed = [
        {
            "row": row,
            "unspent": unspent.get(row.pk, row.amount),
            "expires_at": row.expires_at and to_datetime(row.expires_at),
            "revoked_at": row.revoked_at and to_datetime(row.revoked_at),
            "has_ended": row.has_ended(now),
        }
        for row in rows
    ]
    return [
        each
        for number, each in enumerate(listed)
        if number < MAX_GRANTS or (each["unspent"] and not each["has_ended"])
    ]


def _statements(subject_id: str, periods: list[PeriodBill]) -> list[dict[str, Any]]:
    """The latest first. A period that has ended, but that nobody has closed, has its present figures."""
    with_days = {(each.name, each.start) for each in periods if each.days}
    rows: list[dict[str, Any]] = [
        {"of": row, "figures": row, "is_closed": True}
        for row in primary(Statement).filter(subject=subject_id).order_by("-start")[:MAX_STATEMENTS]
    ]
    rows += [
        {"of": each, "figures": each.total}
        for each in periods
        if each.end <= clock.now() and not each.statements
    ]
    for row in rows:
        of = row["of"]
        row.update(
            start=to_datetime(of.start), end=to_datetime(of.end), has_days=(of.name, of.start) in with_days
        )
    return sorted(rows, key=lambda row: (-row["of"].start, row["of"].name))[:MAX_STATEMENTS]


def _with_times(bill: PeriodBill) -> dict[str, Any]:
    days: list[tuple[date, Any]] = sorted(bill.days.items())
    closed = sum(each.overage for each in bill.statements)
    return {
        "bill": bill,
        "start": to_datetime(bill.start),
        "end": to_datetime(bill.end),
        "days": days,
        "late_overage": bill.statements and bill.total.overage - closed,
    }


def _shown(moment: Any) -> Any:
    """Without USE_TZ, a template would show an aware time in UTC."""
    return to_datetime(round(moment.timestamp() * 1000))
