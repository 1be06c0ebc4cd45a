"""Lists of customers, in orders that stay quick however many there are."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from django.db.models import Exists, OuterRef

from ...conf import conf
from ...core import clock
from ...core.errors import StoreError
from ...core.subjects import Subject
from ...db.times import local_day, span_start, to_datetime
from ...identity.caller import NamedCaller
from ...identity.named_caller import remembered
from ...identity.users import user_labels
from ...limiter.check import Check
from ...models import KnownSubject, Plan, QuotaNotice, Tally, UsageAccount
from ...models.base import primary
from ...models.customers import assignments_in_force, winning_assignments
from ...quotas.customer_limits import CustomerLimits
from ...quotas.metering import peek

NEAR_PERCENT = 80  # a customer who has used this much of a quota is near it


class Filters(NamedTuple):
    plan: Plan | None = None
    percent: int = 0  # of a quota used, at least
    refused: bool = False  # this month
    ids: Sequence[str] | None = None  # from a search


class Row(NamedTuple):
    subject: Subject
    counted_as: str
    plan: str | None  # None if the plan is not known, or the customer is a member of an organisation
    percent: int | None
    quota: str
    refusals: int
    seen: Any


def customer_ids(order: str, filters: Filters, count: int) -> list[str]:
    """The ids of the first `count` customers in that order. "-name" and "-plan" are reversed orders."""
    found: dict[str, None] = {}
    for ids in _id_lists(order, filters, count):
        found |= dict.fromkeys(ids)
        if len(found) >= count:
            break
    return list(islice(found, count))


def customer_rows(subjects: Sequence[Subject]) -> list[Row]:
    """The list's rows. Their plans and quota shares are live, though the order went by stored ones."""
    ids = [subject.id for subject in subjects]
    known = {row.subject: row for row in primary(KnownSubject).filter(subject__in=ids)}
    refusals = dict(_refusals().filter(value__in=ids).values_list("value", "count"))
    usernames, customers = user_labels(ids), {}
    for subject in subjects:
        row = known.get(subject.id) or KnownSubject(subject=subject.id, label=subject.label or "")
        row.label = usernames.get(subject.id, row.label)
        customers[subject.id] = row, *_plan_and_quotas(row)
    with suppress(StoreError):  # then no share is shown
        peek([check for _, _, quotas in customers.values() for check in quotas])
    return [
        Row(
            remembered(row),
            row.counted_as,
            plan,
            *_largest_share(quotas),
            refusals.get(subject_id, 0),
            local_day(row.seen_at) if row.seen_at else None,
        )
        for subject_id, (row, plan, quotas) in customers.items()
    ]


def near_their_quota(count: int) -> list[Row]:
    """The customers who are near a quota, the nearest first. There may be more than `count`."""
    notices = primary(QuotaNotice).filter(period_end__gt=to_datetime(clock.now())).exclude(subject="")
    # Shares are written only every few seconds. A notice is written at once, so notices find the newest
    # cases.
    ids = [
        *customer_ids("quota", Filters(percent=NEAR_PERCENT), 2 * count),
        *notices.order_by("-pk").values_list("subject", flat=True)[: 2 * count],
    ]
    rows = customer_rows([Subject(each) for each in dict.fromkeys(ids)])
    return sorted(
        (row for row in rows if (row.percent or 0) >= NEAR_PERCENT), key=lambda row: -(row.percent or 0)
    )


def members_of(subject_id: str, count: int) -> list[Subject]:
    """The users and keys that spend its allowance, those who were seen last coming first."""
    known = primary(KnownSubject).filter(counted_as=subject_id).order_by("-seen_at", "subject")
    return [Subject(member, label=label) for member, label in known.values_list("subject", "label")[:count]]


def _id_lists(order: str, filters: Filters, count: int) -> Iterator[list[str]]:
    """Yields lists of ids that give the order when they are joined and repeats are dropped.

    For example, the order "quota" has those who have used a quota, and then everyone by when they were last
    seen. Each query follows an index, which one query for the whole order could not.
    """
    if order.endswith("plan"):
        plans = [filters.plan] if filters.plan else list(primary(Plan))
        for plan in plans[::-1] if order.startswith("-") else plans:
            yield _first_ids(_filtered_querysets(filters._replace(plan=plan)), "subject", "-seen_at", count)
    parts = _filtered_querysets(filters)
    if order == "quota":
        shares = [
            _shares().filter(Exists(part.filter(subject=OuterRef("subject"))), share__gt=0) for part in parts
        ]
        yield _first_ids(shares, "subject", "-share", 5 * count)  # a customer comes up once for each quota
    elif order == "refusals" and filters._replace(refused=False) == Filters():  # addresses are listed too
        yield _first_ids([_refusals()], "value", "-count", count)
    elif order == "refusals":
        refusals = [_refusals().filter(Exists(part.filter(subject=OuterRef("value")))) for part in parts]
        yield _first_ids(refusals, "value", "-count", count)
    yield _first_ids(
        parts, "subject", order.replace("name", "label") if order.endswith("name") else "-seen_at", 2 * count
    )


def _first_ids(parts: list[Any], id_field: str, order: str, count: int) -> list[str]:
    """The first `count` ids of the querysets, merged in that order."""
    field, sign = order.lstrip("-"), order[: order.count("-")]
    # The id breaks ties, or one page could repeat the rows of another.
    ordered = [part.order_by(order, sign + id_field).values_list(field, id_field) for part in parts]
    rows = [row for part in ordered for row in part[:count]]
    if len(parts) > 1:
        rows.sort(
            key=lambda row: [str.casefold(each) if isinstance(each, str) else each for each in row],
            reverse=bool(sign),
        )
    return [subject_id for _, subject_id in rows[:count]]


def _filtered_querysets(filters: Filters) -> list[Any]:
    """The customers who pass the filters, as one or two querysets.

    Joined by OR, the two would follow no index.
    """
    rows = primary(KnownSubject)
    rows = rows.filter(counted_as="") if filters.ids is None else rows.filter(subject__in=filters.ids)
    if filters.percent:
        rows = rows.filter(subject__in=_shares().filter(share__gte=filters.percent / 100).values("subject"))
    if filters.refused:
        rows = rows.filter(subject__in=_refusals().values("value"))
    return _on_plan(rows.filter(counted_as=""), filters.plan) if filters.plan else [rows]


def _on_plan(rows: Any, plan: Plan) -> list[Any]:
    """Rulebook.plan_of(), as queries: those who are assigned the plan, and those who have it otherwise."""
    assigned = rows.filter(Exists(winning_assignments(plan).filter(subject=OuterRef("subject"))))
    others = rows.filter(~Exists(assignments_in_force().filter(subject=OuterRef("subject"))))
    if plan.default_for == "authenticated":
        named = primary(Plan).exclude(pk=plan.pk).values_list("slug", flat=True) if conf().subject else []
        return [assigned, others.exclude(resolver_plan__in=list(named))]
    return [assigned, others.filter(resolver_plan=plan.slug)] if conf().subject else [assigned]


def _shares() -> Any:
    """The accounts whose `share`, the fraction of the quota that is used, is for the current period."""
    return primary(UsageAccount).filter(share_until__gt=clock.now())


def _refusals() -> Any:
    """This month's tallies of refusals, one for each subject."""
    month = span_start(to_datetime(clock.now()), "month")
    return primary(Tally).filter(kind="subject", span="month", start=month, shadow=False)


def _plan_and_quotas(row: KnownSubject) -> tuple[str | None, list[Check]]:
    if row.counted_as:
        return None, []
    subject = remembered(row)
    customer_limits = CustomerLimits(NamedCaller(subject))
    plan = customer_limits.evaluation.plan()
    if conf().subject and not row.seen_at and not subject.anonymous and plan.reason == "default":
        return None, []
    quotas = [check for check in customer_limits.own_checks() if check.terms]
    return plan.slug, [check for check in quotas if not (check.rule.shadow or check.rule.is_meter)]


def _largest_share(quotas: list[Check]) -> tuple[int | None, str]:
    """The percent used of the fullest quota, and that quota's name."""
    shares = [
        (check.used * 100 // max(check.balance.allowance, 1), check.rule.name)
        for check in quotas
        if check.balance
    ]
    return max(shares, default=(None, ""))
