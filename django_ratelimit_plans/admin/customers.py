"""One page per customer: the plan and why, live usage, history, violations and locks."""

from datetime import timedelta
from ipaddress import ip_network
from typing import Any

from django.contrib.admin.models import LogEntry
from django.contrib.admin.utils import unquote
from django.db.models import Q
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.formats import date_format
from django.utils.translation import gettext

from .. import finding
from ..conf import conf
from ..core import clock
from ..core.steps import LOOK
from ..identity.address import address_in
from ..identity.subject import Subject, as_subject, user_subject
from ..limiter.counters import act_on
from ..login.locks import board_of
from ..models import AccessRule, Assignment, Customer, Override, Plan, QuotaUsage, Violation
from ..models.base import primary
from ..models.times import local_day, to_datetime
from ..policy.cache import policy
from ..pretending import payer_of, pretend_request
from ..stores import StoreError
from ..wording import in_words, plan_reason, roughly, source_of
from .base import PageAdmin, kind_of
from .charts import bar_chart
from .customer_actions import ACTIONS, Account, PlanForm, perform
from .lockouts import lock_rows

HISTORY_DAYS = 60


class CustomerAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        buttons = [
            self.button(f"<path:object_id>/{name}/", name, self._doing(name), permission)
            for name, (_, permission) in ACTIONS.items()
        ]
        return [
            self.route("", "changelist", self.find),
            self.route("<path:object_id>/change/", "change", self.show),
            *buttons,
        ]

    def find(self, request: HttpRequest) -> HttpResponse:
        text = request.GET.get("q", "")[:300]
        found = finding.search(text)
        if len(found) == 1:
            return HttpResponseRedirect(self.url("customer_change", found[0].id))
        if not text.strip():
            recent = primary(Violation).order_by("-pk").values_list("subject", "label")[:200]
            found = [Subject(subject, label=label) for subject, label in dict(recent).items() if subject][:20]
        links = [(self.customer_link(each.id, each.label or ""), each.id) for each in found]
        return self.page(request, "find", gettext("Find a customer"), text=text, links=links)

    def show(self, request: HttpRequest, object_id: str) -> HttpResponse:
        account = _account(object_id)
        subject, payer = account.subject, account.payer
        slug, why = policy.rulebook().plan_of(payer, policy.terms(payer.id))
        current = Q(subject=subject.id) & ~Q(expires_at__lte=to_datetime(clock.now()))
        plan = primary(Plan).filter(slug=slug or "").first()
        theirs = (
            Q(subject=subject.id) | Q(address=subject.id[3:]) if subject.anonymous else Q(subject=subject.id)
        )
        access_rules = _access_rules(subject)
        history = LogEntry.objects.filter(content_type=kind_of(Customer), object_id=subject.id)
        return self.page(
            request,
            "customer",
            subject.label or subject.id,
            subject=subject,
            email=getattr(account.user, "email", ""),
            plan=plan,
            why=plan_reason(why),
            resolver_may_differ=conf().subject and why in ("default", "resolver"),
            assignments=primary(Assignment).filter(current).select_related("plan"),
            overrides=primary(Override).filter(current),
            access_rules=access_rules,
            blocked=any(rule.action == "block" and rule.subject for rule in access_rules),
            plan_form=PlanForm(initial={"plan": plan if why in ("trial", "assignment") else None}),
            limits=_limits(account),
            organisation=payer.id != subject.id and self.customer_link(payer.id, payer.label or ""),
            quotas=_quota_charts(subject),
            violations=primary(Violation).filter(theirs).order_by("-pk")[:10],
            locks=lock_rows(self, board_of(subject.id)),
            history=history.select_related("user").order_by("-pk")[:10],
        )

    def _doing(self, name: str) -> Any:
        def view(request: HttpRequest, object_id: str) -> HttpResponse:
            account = _account(object_id)
            perform(name, request, account)
            return HttpResponseRedirect(self.url("customer_change", account.subject.id))

        return view


def _account(object_id: str) -> Account:
    try:
        subject = as_subject(unquote(object_id))
    except ValueError as error:
        raise Http404 from error
    request = pretend_request("GET", "/", subject)
    payer = payer_of(subject, request)
    return Account(payer if payer.id == subject.id else user_subject(request.user), payer, request.user)


def _access_rules(subject: Subject) -> list[AccessRule]:
    rows = primary(AccessRule).exclude(expires_at__lte=to_datetime(clock.now()))
    found = list(rows.filter(subject=subject.id))
    if subject.anonymous and address_in(subject.id):
        place = ip_network(subject.id[3:])
        found += rows.filter(network__in=[str(place.supernet(bits)) for bits in range(place.prefixlen + 1)])
    return found


def _limits(account: Account) -> list[dict[str, Any]]:
    subject, rules = account.subject, account.rules()
    own = [rule for rule in rules if rule.per.belongs_to(subject)]
    try:
        checks = {check.rule: check for check in act_on(subject, own, LOOK, policy.terms(account.payer.id))}
    except StoreError:
        checks = {}
    rows = []
    for rule in rules:
        row: dict[str, Any] = {
            "rule": rule,
            "words": in_words(rule.meter),
            "source": source_of(rule),
            "own": rule in own,
        }
        if rule.meter and not rule.shadow:
            row["doubled"] = 2 * rule.meter.amount or 1
        if check := checks.get(rule):
            row.update(
                used=check.reading.used, capacity=check.step.meter.capacity, full=bool(check.reading.wait)
            )
            row["resets"] = roughly(check.decision().reset) if check.reading.used else ""
        rows.append(row)
    return sorted(rows, key=lambda row: (not row.get("full"), not row.get("used")))  # the answer comes first


def _quota_charts(subject: Subject) -> list[tuple[str, dict[str, Any]]]:
    today = local_day(clock.now())
    days = [today - timedelta(days=back) for back in reversed(range(HISTORY_DAYS))]
    used: dict[str, dict[Any, int]] = {}
    for row in primary(QuotaUsage).filter(subject=subject.id, day__gte=days[0]).order_by("name"):
        by_day = used.setdefault(row.name, {})
        by_day[row.day] = max(by_day.get(row.day, 0), row.used)  # a shadow twin counts the same requests
    return [
        (name, bar_chart([(date_format(day, "MONTH_DAY_FORMAT"), by_day.get(day, 0), 0) for day in days]))
        for name, by_day in used.items()
    ]
