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

from ..adapters.synthetic_request import as_last_logged, named_caller
from ..conf import conf
from ..core import clock
from ..core.errors import StoreError
from ..core.subjects import Subject
from ..db.times import local_day, to_datetime
from ..identity.caller import NamedCaller
from ..identity.subjects import as_subject, find_user, user_subject
from ..limiter.standing import Standing
from ..login.locks import index_of
from ..models import AccessRule, Assignment, Customer, Override, Plan, QuotaUsage, Violation
from ..models.base import primary
from ..models.describing import describe_spec
from ..policy.bans import live_bans
from ..reports import lookup
from ..reports.formatting import describe_ban, describe_plan_reason, describe_source, rough_duration
from .bans import ban_rows
from .base import PageAdmin, content_type_of
from .charts import bar_chart
from .customer_actions import ACTIONS, PlanForm, belongs_to_organisation, can_raise, can_reset, perform
from .lockouts import lock_rows

HISTORY_DAYS = 60


class CustomerAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        buttons = [
            self.button_route(f"<path:object_id>/{name}/", name, self._action_view(name), action.permission)
            for name, action in ACTIONS.items()
        ]
        return [
            self.page_route("", "changelist", self.find),
            self.page_route("<path:object_id>/change/", "change", self.show),
            *buttons,
        ]

    def find(self, request: HttpRequest) -> HttpResponse:
        text = request.GET.get("q", "")[:300]
        found = lookup.search(text)
        if len(found) == 1:
            return HttpResponseRedirect(self.url("customer_change", found[0].id))
        if not text.strip():
            recent = primary(Violation).order_by("-pk").values_list("subject", "label")[:200]
            found = [Subject(subject, label=label) for subject, label in dict(recent).items() if subject][:20]
        links = [(self.customer_link(each.id, each.label or ""), each.id) for each in found]
        return self.page(request, "find", gettext("Find a customer"), text=text, links=links)

    def show(self, request: HttpRequest, object_id: str) -> HttpResponse:
        customer = _customer(object_id)
        named, subject, standing = customer.named, customer.subject, Standing(customer)
        choice = standing.evaluation.plan()
        plan = primary(Plan).filter(slug=choice.slug or "").first()
        live = ~Q(expires_at__lte=to_datetime(clock.now()))
        violations = Q(subject=named.id)
        if named.anonymous:
            violations |= Q(address=named.id.removeprefix("ip:"))
        access_rules = _access_rules(customer, live)
        history = LogEntry.objects.filter(content_type=content_type_of(Customer), object_id=named.id)
        return self.page(
            request,
            "customer",
            named.label or named.id,
            subject=named,
            email=getattr(customer.user, "email", ""),
            organisation=subject.id != named.id and self.customer_link(subject.id, subject.label or ""),
            plan=plan,
            why=describe_plan_reason(choice),
            resolver_may_differ=conf().subject and choice.reason in ("default", "resolver"),
            plan_form=PlanForm(initial={"plan": plan if choice.reason in ("trial", "assignment") else None}),
            assignments=primary(Assignment).filter(live, subject=subject.id).select_related("plan"),
            overrides=primary(Override).filter(live, subject=named.id),
            blocked=standing.evaluation.blocked_until > standing.evaluation.now,
            ban=standing.evaluation.ban and describe_ban(standing.evaluation.ban),
            bans=ban_rows(self, live_bans().filter(subject__in=[named.id, subject.id]), 20),
            access_rules=access_rules,
            has_own_block=any(rule.action == "block" and rule.subject == named.id for rule in access_rules),
            limits=_limit_rows(customer, standing),
            quotas=_quota_charts(named),
            violations=primary(Violation).filter(violations).order_by("-pk")[:10],
            locks=lock_rows(self, index_of(named.id)),
            history=history.select_related("user").order_by("-pk")[:10],
        )

    def _action_view(self, name: str) -> Any:
        def view(request: HttpRequest, object_id: str) -> HttpResponse:
            customer = _customer(object_id)
            perform(name, request, customer)
            return HttpResponseRedirect(self.url("customer_change", customer.named.id))

        return view


def _customer(object_id: str) -> NamedCaller:
    try:
        named = as_subject(unquote(object_id))
    except ValueError as error:
        raise Http404 from error
    user = find_user(named.id)
    return named_caller(user_subject(user) if user else as_last_logged(named), user)


def _access_rules(customer: NamedCaller, live: Q) -> list[AccessRule]:
    covering = Q(subject__in=[customer.named.id, customer.subject.id])
    if customer.client.address:
        network = ip_network(customer.client.id.removeprefix("ip:"))
        covering |= Q(network__in=[str(network.supernet(bits)) for bits in range(network.prefixlen + 1)])
    return list(primary(AccessRule).filter(covering, live))


def _limit_rows(customer: NamedCaller, standing: Standing) -> list[dict[str, Any]]:
    try:
        checks = standing.read_counters()
    except StoreError:
        checks = {}
    rows = []
    for rule in standing.rules:
        row: dict[str, Any] = {
            "rule": rule,
            "words": describe_spec(rule.spec),
            "source": describe_source(rule),
            "lifted": rule in standing.lifted,
            "own": customer.owns(rule.per.text),
            "pooled": rule.per.text == "subject" and belongs_to_organisation(rule, customer),
            "resettable": can_reset(rule, customer),
        }
        if rule.spec and can_raise(rule, customer) and not row["lifted"]:
            row.update(raisable=True, suggested_amount=2 * rule.spec.amount or 1)
        if check := checks.get(rule):
            row.update(
                used=check.result.used, capacity=check.operation.spec.capacity, full=bool(check.result.wait)
            )
            row["resets"] = rough_duration(check.decision().reset) if check.result.used else ""
        rows.append(row)
    # The limit that is refusing the customer comes first.
    return sorted(rows, key=lambda row: (not row.get("full"), not row.get("used")))


def _quota_charts(subject: Subject) -> list[tuple[str, dict[str, Any]]]:
    today = local_day(clock.now())
    days = [today - timedelta(days=back) for back in reversed(range(HISTORY_DAYS))]
    used: dict[str, dict[Any, int]] = {}
    for row in primary(QuotaUsage).filter(subject=subject.id, day__gte=days[0]).order_by("name"):
        by_day = used.setdefault(row.name, {})
        # A shadow limit of the same name counts the same requests, so the rows are not added up.
        by_day[row.day] = max(by_day.get(row.day, 0), row.used)
    return [
        (name, bar_chart([(date_format(day, "MONTH_DAY_FORMAT"), by_day.get(day, 0), 0) for day in days]))
        for name, by_day in used.items()
    ]
