"""Lists of customers, in orders that stay quick however many there are."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import islice
from typing import Any, NamedTuple

from django.db.models import Exists, OuterRef, Q, Sum

from ..adapters.synthetic_request import remembered
from ..conf import conf
from ..core import clock
from ..core.errors import StoreError
from ..core.subjects import Subject
from ..db.retention import MEMBER_DAYS
from ..db.times import local_day, to_datetime
from ..identity.caller import NamedCaller
from ..identity.subjects import user_labels
from ..limiter.standing import Standing
from ..models import Assignment, KnownSubject, MemberUsage, Plan, QuotaNotice, QuotaShare, Tally
from ..models.base import primary
from ..models.subjects import live
from ..violations.tallies import span_start

NEAR = 80  # percent


class Filters(NamedTuple):
    plan: Plan | None = None
    percent: int = 0  # of a quota used, at least
    refused: bool = False  # this month
    ids: Sequence[str] | None = None  # from a search


class Row(NamedTuple):
    subject: Subject
    counted_as: str
    plan: str | None  # None where it is not known, or is an organisation's
    quota: str
    percent: int | None
    refusals: int
    seen: Any


def customer_ids(order: str, filters: Filters, count: int) -> list[str]:
    """The first so many. A minus before the order reverses it, for "name" and "plan"."""
    found: dict[str, None] = {}
    for ids in _in_order(order, filters):
        # A customer with several quotas comes up once for each.
        for subject_id in ids[: count * (5 if ids.model is QuotaShare else 1) + len(found)]:
            found[subject_id] = None
        if len(found) >= count:
            break
    return list(islice(found, count))


def customer_rows(subjects: Sequence[Subject]) -> list[Row]:
    """Plans and shares are those of this moment, whatever the order went by."""
    ids = [subject.id for subject in subjects]
    known = {row.subject: row for row in primary(KnownSubject).filter(subject__in=ids)}
    refusals = dict(_refusals().filter(value__in=ids).values_list("value", "count"))
    usernames, rows = user_labels(ids), []
    for subject in subjects:
        row = known.get(subject.id) or KnownSubject(subject=subject.id, label=subject.label or "")
        row.label = usernames.get(subject.id, row.label)
        plan, quota, percent = (None, "", None) if row.counted_as else _plan_and_share(row)
        seen = local_day(row.seen_at) if row.seen_at else None
        rows.append(
            Row(remembered(row), row.counted_as, plan, quota, percent, refusals.get(subject.id, 0), seen)
        )
    return rows


def near_their_quota(count: int) -> list[Row]:
    """By the share that they have used now. It may give more than `count`."""
    notices = primary(QuotaNotice).filter(period_end__gt=to_datetime(clock.now())).exclude(subject="")
    # Shares are written every few seconds, and a notice at once.
    ids = [
        *customer_ids("quota", Filters(percent=NEAR), 2 * count),
        *notices.order_by("-pk").values_list("subject", flat=True)[: 2 * count],
    ]
    rows = customer_rows([Subject(each) for each in dict.fromkeys(ids)])
    return sorted((row for row in rows if (row.percent or 0) >= NEAR), key=lambda row: -(row.percent or 0))


def members_of(subject_id: str, count: int) -> list[tuple[Subject, int]]:
    """The users and keys that have spent its allowance lately, each with its requests, the most first."""
    since = local_day(clock.now()) - timedelta(days=MEMBER_DAYS - 1)
    sums = primary(MemberUsage).filter(subject=subject_id, day__gte=since).values_list("member")
    requests = dict(sums.annotate(total=Sum("requests")).order_by("-total", "member")[:count])
    known = primary(KnownSubject).values_list("subject", "label")
    labels = {
        **dict(known.filter(counted_as=subject_id)[:count]),
        **dict(known.filter(subject__in=list(requests))),
    }
    members = {**dict.fromkeys(labels, 0), **requests}
    ranked = sorted(members.items(), key=lambda item: (-item[1], item[0]))[:count]
    return [(Subject(member, label=labels.get(member)), total) for member, total in ranked]


def _in_order(order: str, filters: Filters) -> Iterator[Any]:
    """Lists of ids, to be read one after another. Each follows an index."""
    customers = _filtered(filters)
    if order.endswith("plan"):
        plans = [filters.plan] if filters.plan else list(primary(Plan))
        for plan in plans[::-1] if order.startswith("-") else plans:
            yield customers.filter(_on_plan(plan)).order_by("-seen_at").values_list("subject", flat=True)
    elif order == "quota":
        shares = _shares().filter(Exists(customers.filter(subject=OuterRef("subject"))), share__gt=0)
        yield shares.order_by("-share").values_list("subject", flat=True)
    elif order == "refusals":
        refusals = _refusals().order_by("-count")
        if filters._replace(refused=False) != Filters():  # otherwise addresses are listed too
            refusals = refusals.filter(Exists(customers.filter(subject=OuterRef("value"))))
        yield refusals.values_list("value", flat=True)
    by = order.replace("name", "label") if order.endswith("name") else "-seen_at"
    yield customers.order_by(by).values_list("subject", flat=True)


def _filtered(filters: Filters) -> Any:
    rows = primary(KnownSubject)
    rows = rows.filter(counted_as="") if filters.ids is None else rows.filter(subject__in=filters.ids)
    if filters.plan:
        rows = rows.filter(_on_plan(filters.plan), counted_as="")
    if filters.percent:
        rows = rows.filter(subject__in=_shares().filter(share__gte=filters.percent / 100).values("subject"))
    return rows.filter(subject__in=_refusals().values("value")) if filters.refused else rows


def _on_plan(plan: Plan) -> Q:
    """Rulebook.plan_of(), as a query."""
    assigned = live(primary(Assignment)).filter(subject=OuterRef("subject")).exclude(plan=None)
    trials = assigned.exclude(expires_at=None)
    by_assignment = Exists(trials.filter(plan=plan)) | (Exists(assigned.filter(plan=plan)) & ~Exists(trials))
    unassigned = Q(resolver_plan=plan.slug) if conf().subject else Q(pk__in=[])
    if plan.default_for == "authenticated":
        named = primary(Plan).values_list("slug", flat=True) if conf().subject else []
        unassigned |= ~Q(resolver_plan__in=list(named)) if named else Q(pk__isnull=False)
    return Q(by_assignment) | (unassigned & Q(~Exists(assigned)))


def _shares() -> Any:
    return primary(QuotaShare).filter(period_end__gt=clock.now())


def _refusals() -> Any:
    month = span_start(to_datetime(clock.now()), "month")
    return primary(Tally).filter(kind="subject", span="month", start=month, shadow=False)


def _plan_and_share(row: KnownSubject) -> tuple[str | None, str, int | None]:
    subject = remembered(row)
    standing = Standing(NamedCaller(subject))
    plan = standing.evaluation.plan()
    if conf().subject and not row.seen_at and not subject.anonymous and plan.reason == "default":
        return None, "", None
    try:
        checks = standing.read_counters().values()
    except StoreError:
        return plan.slug, "", None
    shares = [
        (check.result.used * 100 // max(check.operation.spec.amount, 1), check.rule.name)
        for check in checks
        if check.quota and not check.rule.shadow
    ]
    percent, name = max(shares) if shares else (None, "")
    return plan.slug, name, percent
