"""The plan and billing sections of a customer's page: subscription, grants, caps, statements and days."""

from collections.abc import Iterator
from datetime import date, timedelta
from itertools import chain
from typing import Any

from django.db.models import Max

from ...billing.credits import unspent_credits
from ...billing.period_bills import PeriodBill, period_bills
from ...core import clock
from ...core.terms import grant_has_ended
from ...db.retention import USAGE_DAYS
from ...db.rows import group_by
from ...db.times import local_day, to_datetime
from ...identity.caller import NamedCaller, is_key_of
from ...identity.users import labels_of
from ...insights.customers.status import NextCall
from ...limiter.check import Check
from ...models import Assignment, CreditGrant, OverageCap, Plan, Statement, UsageLine, Waiver
from ...models.base import primary
from ...models.customers import live
from ...quotas.breakdown import add_up_by, parts_of
from ...quotas.customer_limits import CustomerLimits
from ...quotas.history import HistoryQuery, current_ledgers
from ...quotas.ledger.groups import MEMBER, OTHER, values_of
from ...quotas.ledger.ledgers import UsageLedger
from ...rules.cache import rule_cache
from ...rules.names import NamesByKey
from ...rules.wording import describe_as_of, describe_plan_reason
from ...subscriptions.assigning import subscription_of
from ..base import BaseAdmin
from .customer_actions import KEEP_TRIAL, CreditsForm, PlanForm, WaiverForm

MAX_GRANTS = 50  # older grants are listed only if they can still be spent
MAX_STATEMENTS = 60
MAX_BREAKDOWNS, MAX_ROWS = 8, 10  # tables for one quota, and rows in each; the export has them all


def plan_section(customer: NamedCaller, customer_limits: CustomerLimits) -> dict[str, Any]:
    book, choice = customer_limits.evaluation.book, customer_limits.evaluation.plan()
    plans = {plan.slug: plan for plan in book.plans}
    policy = rule_cache.subject_policy(book, customer.subject.id)
    subscription = subscription_of(customer_limits.evaluation)

    def plan_from(moment: Any) -> Plan | None:
        """The plan that they will have at that moment, or None if only the project's resolver could say."""
        later = book.plan_of(customer.subject, policy, round(moment.timestamp() * 1000))
        is_guess = customer.is_guess and later.reason in ("default", "resolver")
        return None if is_guess else plans.get(later.slug or "")

    changes = sorted({each for each in (subscription.trial_ends_at, subscription.ends_at) if each})
    rows = live(primary(Assignment)).filter(subject=customer.subject.id).select_related("plan", "then")
    assigned = {bool(row.expires_at): row for row in rows}
    trial, permanent = assigned.get(True), assigned[False].present_plan if False in assigned else None
    form = PlanForm(initial={"plan": KEEP_TRIAL if trial else getattr(permanent, "pk", "")})
    form.offer_plans(trial, book.plans)
    return {
        "plan": plans.get(choice.slug or ""),
        "why": describe_plan_reason(choice),
        "as_of": customer.as_of
        and (choice.reason in ("default", "resolver") or customer.subject.id != customer.named.id)
        and describe_as_of(customer.as_of),
        "subscription": subscription,
        "period": [_for_template(each) for each in (subscription.period_start, subscription.period_end)],
        "scheduled": [
            (_for_template(each), each == subscription.ends_at, plan_from(each)) for each in changes
        ],
        "can_end_trial": trial is not None,
        "plan_form": form,
    }


def read_customer_ledgers(subject_id: str, chosen_start: str) -> list[UsageLedger]:
    """Reads the ledgers that the page's charts, billing periods and grants all share."""
    query = HistoryQuery(
        subject_id, start=_oldest_day(), group_days=_breakdown_days(subject_id, chosen_start)
    )
    return current_ledgers(query, with_unstated=True)


def billing_section(
    admin: BaseAdmin, customer: NamedCaller, call: NextCall, ledgers: list[UsageLedger], chosen_start: str
) -> dict[str, Any]:
    """The context for customer_billing.html.

    It closes no billing period, so that opening the page cannot change what goes on which invoice.
    """
    subject_id, stored = customer.named.id, call.customer_limits.evaluation.book.stored
    names = [
        name for name in stored.quota_windows if is_key_of(stored.by_name[name][0].per.text, customer.named)
    ]
    bills = [each for _, some in period_bills(ledgers) for each in some] if ledgers else []
    periods = [each for each in bills if local_day(each.start) > _oldest_day()]
    grants, caps, waivers, closed = _with_names(
        ledgers,
        primary(CreditGrant).filter(subject=subject_id).order_by("-pk"),
        primary(OverageCap).filter(subject=subject_id),
        primary(Waiver).filter(subject=subject_id).order_by("-pk")[:MAX_GRANTS],
        primary(Statement).filter(subject=subject_id).defer("lines").order_by("-start")[:MAX_STATEMENTS],
    )
    starts = sorted({each.start for each in periods if each.days})
    shown = [each for each in starts if str(each) == chosen_start] or starts[-1:]
    waivable = {
        name: most
        for name, some in group_by(bills, lambda each: each.name).items()
        if (most := sum(each.waivable.total() for each in some))
    }
    return {
        "grant_form": customer.subject.id == subject_id
        and names
        and CreditsForm(sorted(names), initial={"name": _most_used_quota(call)}),
        "grants": _grants(grants, unspent_credits(ledgers) if grants else {}),
        "caps": sorted(caps, key=lambda cap: cap.name),
        "waivable": waivable,
        "waiver_form": waivable and WaiverForm(list(waivable), auto_id="waiver_%s"),
        "waivers": [(row, to_datetime(row.at)) for row in waivers],
        "breakdowns": [
            table
            for each in periods
            if each.start in shown and chosen_start in ("", str(each.start))
            for table in _breakdowns(admin, each, ledgers)
        ],
        "statements": _statements(closed, periods),
        "periods": [_with_times(each) for each in periods if each.start in shown and each.days],
        "shows_latest_period": shown == starts[-1:],
    }


def _oldest_day() -> date:
    return local_day(clock.now()) - timedelta(days=USAGE_DAYS)


def _breakdown_days(subject_id: str, chosen_start: str) -> tuple[date, date]:
    """The days whose groups the page reads, since a year of them could be too many.

    They cover the period that was chosen by its start, or else the latest one with usage.
    """
    month = timedelta(days=32)
    if chosen_start.isdecimal() and len(chosen_start) < 15 and int(chosen_start) <= clock.now():
        return local_day(int(chosen_start)), local_day(int(chosen_start)) + month
    lines = primary(UsageLine).filter(account__subject=subject_id, used__gt=0)
    return lines.aggregate(last=Max("day", default=local_day(clock.now())))["last"] - month, date.max


def _breakdowns(admin: BaseAdmin, bill: PeriodBill, ledgers: list[UsageLedger]) -> Iterator[dict[str, Any]]:
    """The tables for one quota's period: one by member, and one for each tag. Each adds up to its usage."""
    parts = list(parts_of(ledgers, HistoryQuery(), {split.line.pk for _, split in bill.splits}))
    names = {name for _, group, used in parts if used for name in values_of(group)}
    for name in sorted(names, key=lambda name: (name != MEMBER, name))[:MAX_BREAKDOWNS]:
        rows = [(row.group[name], row.used) for row in add_up_by([name], parts)]
        shown, rest = rows[:MAX_ROWS], sum(used for _, used in rows[MAX_ROWS:])
        if name == MEMBER:
            labels = labels_of([member for member, _ in shown if member])
            shown = [
                (each if each in (None, OTHER) else admin.customer_link(each, labels.get(each)), used)
                for each, used in shown
            ]
        yield {"quota": bill.name, "tag": name != MEMBER and name, "rows": shown, "rest": rest}


def _most_used_quota(call: NextCall) -> str:
    """The name of the quota that refuses them, or else of the one that is nearest to it."""
    quotas = [each for each in (call.checks or {}).values() if each.balance and not each.rule.shadow]

    def nearness(check: Check) -> tuple[bool, float]:
        return bool(check.result.wait), check.used / max(check.balance.allowance if check.balance else 0, 1)

    return max(quotas, key=nearness).rule.name if quotas else ""


def _with_names(ledgers: list[UsageLedger], *tables: Any) -> list[list[Any]]:
    """Loads each queryset, and gives each row the `name` of its limit.

    The ledgers have the names of the quotas that have been used, which usually spares looking them up.
    """
    found = [list(rows) for rows in tables]
    names = {ledger.limit_key: ledger.name for ledger in ledgers}
    if any(row.limit_key not in names for row in chain(*found)):
        names = NamesByKey()
    for row in chain(*found):
        row.name = names[row.limit_key]
    return found


def _grants(rows: list[CreditGrant], unspent: dict[int, int]) -> list[dict[str, Any]]:
    listed = [
        {
            "row": row,
            "unspent": unspent.get(row.pk, row.amount),
            "expires_at": row.expires_at and to_datetime(row.expires_at),
            "revoked_at": row.revoked_at and to_datetime(row.revoked_at),
            "has_ended": grant_has_ended(row, clock.now()),
        }
        for row in rows
    ]
    return [
        each
        for number, each in enumerate(listed)
        if number < MAX_GRANTS or (each["unspent"] and not each["has_ended"])
    ]


def _statements(closed: list[Statement], periods: list[PeriodBill]) -> list[dict[str, Any]]:
    """The rows for the table of statements, the latest first.

    A period that has ended, but has not been closed, is listed with its current figures.
    """
    with_days = {(each.name, each.start) for each in periods if each.days}
    rows: list[dict[str, Any]] = [{"of": row, "figures": row, "is_closed": True} for row in closed]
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
    closed = sum(each.overage for each in bill.statements)
    return {
        "bill": bill,
        "start": to_datetime(bill.start),
        "end": to_datetime(bill.end),
        "days": sorted(bill.days.items()),
        "late_overage": bill.statements and bill.total.overage - closed,
    }


def _for_template(moment: Any) -> Any:
    """Converts an aware time to the project's kind. Without USE_TZ, a template would show it in UTC."""
    return to_datetime(round(moment.timestamp() * 1000))
