"""A customer's Usage and Billing pages, which show their ledgers: days, breakdowns, grants and statements."""

from collections.abc import Iterator
from datetime import date, timedelta
from itertools import chain, groupby
from typing import Any

from django.db.models import Max
from django.utils.formats import date_format
from django.utils.translation import gettext

from ...billing.credits import unspent_credits
from ...billing.period_bills import PeriodBill
from ...core import clock
from ...core.terms import grant_has_ended
from ...db.retention import USAGE_DAYS
from ...db.rows import group_by
from ...db.times import local_day, to_datetime
from ...identity.caller import NamedCaller, is_key_of
from ...identity.users import labels_of
from ...models import CreditGrant, OverageCap, Statement, UsageLine, Waiver
from ...models.base import primary
from ...quotas.breakdown import add_up_by, parts_of
from ...quotas.history import HistoryQuery, current_ledgers, days_of
from ...quotas.ledger.groups import MEMBER, OTHER, values_of
from ...quotas.ledger.ledgers import UsageLedger
from ...rules.cache import rule_cache
from ...rules.names import NamesByKey
from ..base import BaseAdmin
from .charts import bar_chart
from .customer_actions import CreditsForm, WaiverForm

MAX_GRANTS = 50  # older grants are listed only if they can still be spent
MAX_STATEMENTS = 60
HISTORY_DAYS = 60
MAX_BREAKDOWNS, MAX_ROWS = 8, 10  # tables for one quota, and rows in each; the export has them all


def read_customer_ledgers(subject_id: str, group_days: tuple[date, date] | None = None) -> list[UsageLedger]:
    """Reads all of a customer's usage that is kept.

    No page closes a billing period, so that opening one cannot change what goes on which invoice.
    """
    query = HistoryQuery(subject_id, start=_oldest_day(), group_days=group_days)
    return current_ledgers(query, with_unstated=True)


def has_billing(subject_id: str, bills: list[PeriodBill]) -> bool:
    """Whether the site sells overage, or the customer has had overage, credits or a statement."""
    return (
        any(rule.soft for rule in rule_cache.rulebook().stored.rules)
        or any(each.total.overage for each in bills)
        or any(primary(model).filter(subject=subject_id).exists() for model in (CreditGrant, Statement))
    )


def to_be_invoiced(bills: list[PeriodBill]) -> list[PeriodBill]:
    """The bills of the present billing period that have overage or an adjustment."""
    return [each for each in bills if each.is_current and (each.total.overage or each.adjustment)]


def grant_form(customer: NamedCaller, chosen: str = "") -> CreditsForm | None:
    """The form for the quotas on which the customer can be given credits, or None if there are none."""
    stored = rule_cache.rulebook().stored
    names = [
        name for name in stored.quota_windows if is_key_of(stored.by_name[name][0].per.text, customer.named)
    ]
    if names and not customer.is_only_a_member:
        return CreditsForm(sorted(names), initial={"name": chosen}, auto_id=False)
    return None


def billing_page(
    customer: NamedCaller, ledgers: list[UsageLedger], bills: list[PeriodBill]
) -> dict[str, Any]:
    """The context for customer_billing.html."""
    subject_id = customer.named.id
    grants, caps, waivers = _with_names(
        ledgers,
        primary(CreditGrant).filter(subject=subject_id).order_by("-pk"),
        primary(OverageCap).filter(subject=subject_id),
        primary(Waiver).filter(subject=subject_id).order_by("-pk")[:MAX_GRANTS],
    )
    waivable = {
        name: most
        for name, some in group_by(bills, lambda each: each.name).items()
        if (most := sum(each.waivable.total() for each in some))
    }
    listed = _grants(grants, unspent_credits(ledgers) if grants else {})
    return {
        "due": to_be_invoiced(bills),
        "grant_form": grant_form(customer),
        "grants": listed,
        "revocable": [each for each in listed if each["unspent"] and not each["has_ended"]],
        "caps": sorted(caps, key=lambda cap: cap.name),
        "waivable": waivable,
        "waiver_form": waivable and WaiverForm(list(waivable), auto_id=False),
        "waivers": [(row, to_datetime(row.at)) for row in waivers],
        "statements": statement_rows(subject_id, ledgers, bills),
    }


def usage_page(
    admin: BaseAdmin, ledgers: list[UsageLedger], bills: list[PeriodBill], chosen_start: str
) -> dict[str, Any]:
    """The context for customer_usage.html. It shows the period with that start, or else the latest."""
    periods = [each for each in bills if each.days and local_day(each.start) > _oldest_day()]
    starts = sorted({each.start for each in periods})
    start = next((each for each in starts if str(each) == chosen_start), max(starts, default=0))
    shown = [each for each in periods if each.start == start]
    return {
        "charts": _quota_charts(ledgers),
        "breakdowns": [
            table
            for each in shown
            if chosen_start
            in ("", str(start))  # groups have been read only for the period that was asked for
            for table in _breakdowns(admin, each, ledgers)
        ],
        "periods": [_with_times(each) for each in shown],
        "earlier": max((each for each in starts if each < start), default=None),
        "later": min((each for each in starts if each > start), default=None),
    }


def _oldest_day() -> date:
    return local_day(clock.now()) - timedelta(days=USAGE_DAYS)


def breakdown_days(subject_id: str, chosen_start: str) -> tuple[date, date]:
    """The days whose groups the page reads, since a year of them could be too many.

    They cover the period that was chosen by its start, or else the latest one with usage.
    """
    month = timedelta(days=32)
    if chosen_start.isdecimal() and len(chosen_start) < 15 and int(chosen_start) <= clock.now():
        return local_day(int(chosen_start)), local_day(int(chosen_start)) + month
    lines = primary(UsageLine).filter(account__subject=subject_id, used__gt=0)
    return (lines.aggregate(last=Max("day"))["last"] or local_day(clock.now())) - month, date.max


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


def statement_rows(
    subject_id: str, ledgers: list[UsageLedger], bills: list[PeriodBill]
) -> list[dict[str, Any]]:
    """The rows for the table of statements, the latest first.

    A period that has ended, but has not been closed, is listed with its current figures.
    """
    stored = primary(Statement).filter(subject=subject_id).defer("lines").order_by("-start")
    (closed,) = _with_names(ledgers, stored[:MAX_STATEMENTS])
    periods = [each for each in bills if local_day(each.start) > _oldest_day()]
    days = {(each.name, each.start): each.days for each in periods}
    rows: list[dict[str, Any]] = [{"of": row, "figures": row, "is_closed": True} for row in closed]
    rows += [
        {"of": each, "figures": each.total}
        for each in periods
        if each.end <= clock.now() and not each.statements
    ]
    for row in rows:
        of = row["of"]
        row.update(
            id=str(of.pk) if "is_closed" in row else f"{of.name}:{of.start}",
            first_day=local_day(of.start),
            last_day=local_day(of.end - 1),
            days=days.get((of.name, of.start), {}),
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


def _quota_charts(ledgers: list[UsageLedger]) -> list[tuple[str, dict[str, Any]]]:
    """A chart of daily usage for each quota that has been used in the last HISTORY_DAYS."""
    days = [local_day(clock.now()) - timedelta(days=back) for back in reversed(range(HISTORY_DAYS))]
    recent = [row for row in days_of(ledgers) if row.day >= days[0]]
    charts = []
    for name, rows in groupby(recent, lambda row: row.name):
        used = {row.day: row.used for row in rows}
        columns = [(date_format(day, "MONTH_DAY_FORMAT"), used.get(day, 0), 0) for day in days]
        charts.append((name, bar_chart(columns, gettext("Used a day"))))
    return charts
