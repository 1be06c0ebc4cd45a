"""The list of customers, and each customer's page: their plan, live usage, history, violations and locks.

The page's buttons are in customer_actions.py, and its plan and billing sections in customer_billing.py.
"""

from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from itertools import groupby
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.admin.models import LogEntry
from django.contrib.admin.utils import unquote
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.formats import date_format
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...bans.gate import live_bans
from ...core import clock
from ...core.addresses import UNKNOWN_CLIENT, address_in
from ...core.errors import StoreError
from ...core.subjects import Subject, is_user_id
from ...core.text import digest
from ...db.times import local_day
from ...identity.caller import NamedCaller
from ...identity.named_caller import named_caller, with_known_label
from ...identity.requests import client_at
from ...identity.users import as_subject, find_user, user_subject
from ...insights.customers import lookup
from ...insights.customers.events import Events, describe_logged_name, latest_events, violations_of
from ...insights.customers.listing import Filters, customer_ids, customer_rows, members_of
from ...insights.customers.status import NextCall, Status, describe_wait, smaller_call_fits
from ...insights.explain_login import explain_login
from ...limiter.check import Check
from ...limiter.rule import Rule
from ...login.locks import current_locks, index_of
from ...models import AccessRule, Customer, Override, Plan
from ...models.base import primary
from ...models.customers import live
from ...models.describing import describe_key, describe_number, rough_duration
from ...quotas.customer_limits import CustomerLimits
from ...quotas.history import days_of
from ...quotas.ledger.ledgers import UsageLedger
from ...rules.access import access_rules_on, naming
from ...rules.names import plan_is_unknown
from ...rules.wording import describe_override, describe_rule, describe_source
from ..bans import ban_rows
from ..base import MAX_LISTED, BaseAdmin, PageAdmin, content_type_of, log_action, one_at_a_time
from ..billing import export_usage
from ..login import lock_rows
from .charts import bar_chart
from .customer_actions import (
    ACTIONS,
    Action,
    AlreadySo,
    AskFirst,
    belongs_to_organisation,
    can_raise,
    can_reset,
)
from .customer_billing import billing_section, plan_section, read_customer_ledgers
from .explain import AddressForm

PAGE_SIZE = 25
COLUMNS = {
    "name": _("Customer"),
    "plan": _("Plan"),
    "quota": _("Quota used"),
    "refusals": _("Refusals this month"),
    "seen": _("Last seen"),
}
_REVERSED_ORDERS = ("-name", "-plan")
HISTORY_DAYS = 60
MAX_MEMBERS = 100


class ListForm(forms.Form):
    q = forms.CharField(required=False, max_length=300)
    plan = forms.ModelChoiceField(
        Plan.objects.all(), required=False, to_field_name="slug", label=_("Plan"), empty_label=_("Any")
    )
    percent = forms.IntegerField(
        required=False, min_value=1, max_value=10**6, label=_("Percent of a quota, at least")
    )
    refused = forms.BooleanField(required=False, label=_("Refused this month"))
    order = forms.ChoiceField(
        required=False, choices=[(name, name) for name in (*COLUMNS, *_REVERSED_ORDERS)]
    )
    page = forms.IntegerField(required=False, min_value=1, max_value=MAX_LISTED // PAGE_SIZE)


def show_list(admin: BaseAdmin, request: HttpRequest) -> HttpResponse:
    form = ListForm(request.GET)
    if not form.is_valid():
        return admin.page(request, "customers", gettext("Customers"), form=form)
    given = form.cleaned_data
    filters = Filters(given["plan"], given["percent"] or 0, given["refused"])
    found = lookup.search(given["q"]) if given["q"] else None
    if found and len(found) == 1 and filters == Filters():
        return HttpResponseRedirect(admin.own_url("change", found[0].id))

    order, page = given["order"] or ("name" if given["q"] else "seen"), given["page"] or 1
    subjects = _ordered_subjects(order, filters, found, page * PAGE_SIZE + 1)
    rows = customer_rows(subjects[(page - 1) * PAGE_SIZE : page * PAGE_SIZE])
    if filters.percent:  # The filter went by stored shares, which may date from before an upgrade.
        rows = [row for row in rows if row.percent is None or row.percent >= filters.percent]
    # Stored shares chose this page's rows, but may be some seconds old, or date from before an upgrade.
    if order == "quota":
        rows.sort(key=lambda row: -1 if row.percent is None else row.percent, reverse=True)
    plans = {plan.slug: plan for plan in form.fields["plan"].queryset}  # type: ignore[attr-defined]
    has_more, is_last = len(subjects) > page * PAGE_SIZE, page * PAGE_SIZE >= MAX_LISTED
    return admin.page(
        request,
        "customers",
        gettext("Customers"),
        form=form,
        text=given["q"],
        columns=[(title, _next_order(name, order), order.endswith(name)) for name, title in COLUMNS.items()],
        rows=[
            (
                row,
                admin.customer_link(row.subject.id, row.subject.label),
                admin.customer_link(row.counted_as),
                plans.get(row.plan),
            )
            for row in rows
        ],
        previous_page=page - 1,
        next_page=has_more and not is_last and page + 1,
        is_cut_short=(has_more and is_last) or len(found or ()) > lookup.MAX_RESULTS,
    )


class CustomerAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        buttons = [
            self.button_route(
                f"<path:object_id>/{name}/", name, partial(self.press, action), action.permission
            )
            for name, action in ACTIONS.items()
        ]
        return [
            self.page_route("", "changelist", partial(show_list, self)),
            self.page_route("export/", "export", partial(export_usage, self), "export_usage"),
            self.page_route("<path:object_id>/change/", "change", self.show),
            *buttons,
        ]

    def show(self, request: HttpRequest, object_id: str) -> HttpResponse:
        customer = _customer_or_404(object_id)
        named, subject = customer.named, customer.subject
        violations = violations_of(named)
        events = latest_events(customer, violations)
        call = NextCall(customer, events.refusal)
        customer_limits, access_rules = call.customer_limits, access_rules_on(call.caller)
        is_unknown = plan_is_unknown(customer, customer_limits.evaluation)
        history = primary(LogEntry).filter(content_type=content_type_of(Customer), object_id=named.id)
        ledgers = read_customer_ledgers(named.id, request.GET.get("period", ""))
        members = members_of(named.id, MAX_MEMBERS + 1)
        return self.page(
            request,
            "customer",
            named.label or named.id,
            subject=named,
            **self._status_section(request, customer, events, call.status()),
            own_status=customer.has_own_allowance
            and NextCall(NamedCaller(named, user=customer.user), None).status(),
            email=getattr(customer.user, "email", ""),
            organisation=subject.id != named.id and self.customer_link(subject.id, subject.label),
            is_unknown=is_unknown,
            **plan_section(customer, customer_limits),
            overrides=[
                (row, describe_override(row)) for row in live(primary(Override)).filter(subject=named.id)
            ],
            bans=ban_rows(
                self, live_bans().filter(subject__in=[named.id, subject.id, call.caller.client.id]), 20
            ),
            access_rules=access_rules,
            has_own_block=any(rule.action == "block" for rule in access_rules)
            and bool(live(primary(AccessRule)).filter(naming(named.id), action="block")),
            limits=[] if is_unknown else _limit_rows(customer, customer_limits, call.checks or {}),
            members=[(self.customer_link(each.id, each.label), each) for each in members[:MAX_MEMBERS]],
            has_more_members=len(members) > MAX_MEMBERS,
            quotas=_quota_charts(ledgers),
            **billing_section(self, customer, call, ledgers, request.GET.get("period", "")),
            violations=[
                (row, describe_logged_name(row.limit_name), self.customer_link(row.member, row.member_label))
                for row in violations
            ],
            history=history.select_related("user").order_by("-pk")[:10],
        )

    def _status_section(
        self, request: HttpRequest, customer: NamedCaller, events: Events, status: Status
    ) -> dict[str, Any]:
        """The top of the page: what has happened to their calls and logins, and whether it still holds."""
        shown: dict[str, Any] = {"events": events, "status": status}
        if customer.user is None and not customer.named.anonymous:  # an organisation or a key does not log in
            return shown
        latest = max(filter(None, events), key=lambda event: event.at, default=None)
        guess = events.login.recent_address if events.login else ""
        form = AddressForm(request.GET if "address" in request.GET else {"address": guess})
        address = form.cleaned_data["address"] if form.is_valid() else ""
        login = explain_login(request, customer, address, is_guess="address" not in request.GET)
        if login.causes and address and not customer.named.anonymous:
            shown["login_bans"] = ban_rows(self, live_bans().filter(subject=client_at(address).id), 20)
        try:
            listed = [*current_locks(index_of(customer.named.id)), *(login.locks or ())]
            locks = lock_rows(self, list({lock.group: (lock, left) for lock, left in listed}.values()))
        except StoreError:
            locks = None
        is_first = "address" in request.GET or (
            not status.is_refused and bool(login.causes or (latest and latest is events.login))
        )
        return shown | {
            "last_login": getattr(customer.user, "last_login", None),
            "login": login,
            "login_is_first": is_first,
            "address_form": form,
            "locks": locks,
        }

    def press(self, action: Action, request: HttpRequest, object_id: str) -> HttpResponse:
        """Answers a button of the page: runs its action, and tells the person what came of it."""
        customer = _customer_or_404(object_id)
        back = self.own_url("change", customer.named.id)
        try:
            with one_at_a_time() if action.edits_rows else nullcontext():
                done = action.run(request, customer)
                log_action(
                    request, Customer, customer.named.id, customer.named.label or customer.named.id, done
                )
        except AskFirst as question:
            return self.ask(request, [{"text": str(question), "is_risky": True}], digest(question), back)
        except AlreadySo as nothing:
            messages.info(request, str(nothing))
        except ValueError as error:
            messages.error(request, str(error))
        return HttpResponseRedirect(back)


def _ordered_subjects(order: str, filters: Filters, found: list[Subject] | None, count: int) -> list[Subject]:
    """The subjects to list, in order. `found` has the results of a search, or is None without one."""
    if found is None:
        return [Subject(each) for each in customer_ids(order, filters, count)]
    by_id = {subject.id: subject for subject in found}
    if filters == Filters() and order.endswith("name"):
        return sorted(found, key=lambda each: (each.label or each.id).casefold(), reverse=order == "-name")
    ordered = customer_ids(order, filters._replace(ids=list(by_id)), len(by_id))
    # A user who has sent no request is found by a search, but passes no filter.
    return [by_id[each] for each in dict.fromkeys([*ordered, *(by_id if filters == Filters() else ())])]


def _next_order(column: str, order: str) -> str:
    """The order that a click on a column's heading asks for."""
    return f"-{column}" if order == column and f"-{column}" in _REVERSED_ORDERS else column


def _customer_or_404(object_id: str) -> NamedCaller:
    """The customer whose id is in the URL. An invalid address or an unknown user gives a 404."""
    try:
        named = as_subject(unquote(object_id))
    except ValueError as error:
        raise Http404 from error
    user = find_user(named.id)
    is_made_up = (
        not address_in(named.id) and named.id != UNKNOWN_CLIENT if named.anonymous else is_user_id(named.id)
    )
    if is_made_up and not user and (named.anonymous or not lookup.is_known(named)):
        raise Http404
    return named_caller(user_subject(user) if user else with_known_label(named), user)


def _limit_rows(
    customer: NamedCaller, customer_limits: CustomerLimits, checks: dict[Rule, Check]
) -> list[dict[str, Any]]:
    meters = {rule.name: check for rule, check in checks.items() if rule.is_meter}
    rows = []
    named = {rule.name for rule in customer_limits.rules if not rule.shadow}
    # A quota's usage is metered even on a plan that has no limit of that name.
    metered_only = [
        each.rule for name, each in meters.items() if name not in named and (each.used or each.credits_left)
    ]
    for rule in (*customer_limits.rules, *metered_only):
        row: dict[str, Any] = {
            "rule": rule,
            "words": describe_rule(rule),
            "source": describe_source(rule),
            "key": describe_key(rule.per.text),
            "lifted": rule in customer_limits.lifted,
            "own": customer.owns(rule.per.text),
            "pooled": rule.per.text == "subject" and belongs_to_organisation(rule, customer),
            "resettable": can_reset(rule, customer),
        }
        if check := checks.get(rule) or (not rule.shadow and meters.get(rule.name)):
            row.update(
                used=check.used,
                address=rule.per.text == "ip"
                and not customer.named.anonymous
                and customer_limits.caller.client.address,
                held=check.result.held,
                balance=check.balance,
                has_credits=check.has_credits,
                capacity=None if check.rule.is_meter else check.operation.spec.capacity,
            )
            if check.result.wait and not rule.shadow:
                too_little = gettext("too little for a call of %(cost)s") % {
                    "cost": describe_number(check.operation.cost)
                }
                row["refusing"] = too_little if smaller_call_fits(check) else describe_wait(check)
            elif check.used:
                row["resets"] = rough_duration(check.decision().reset)
        if rule.spec and can_raise(rule, customer) and not row["lifted"]:
            needed = max(check.used, check.operation.cost) if check else 0
            row.update(raisable=True, suggested_amount=max(2 * rule.spec.amount, 2 * needed, 1))
        rows.append(row)
    return sorted(rows, key=lambda row: ("refusing" not in row, row["rule"].shadow, not row.get("used")))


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
