"""The list of customers, and the routes of each customer's pages and buttons.

customer_summary.py has the first page, customer_billing.py has Usage and Billing, and customer_actions.py has
what the buttons do.
"""

from contextlib import nullcontext
from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.admin.models import LogEntry
from django.contrib.admin.utils import unquote
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...billing.export import csv_response, statement_csv
from ...billing.period_bills import bills_of
from ...billing.undoing import describe_figures
from ...core.addresses import UNKNOWN_CLIENT, address_in
from ...core.subjects import Subject, is_user_id
from ...db.times import to_datetime
from ...identity.caller import NamedCaller
from ...identity.named_caller import named_caller, with_known_label
from ...identity.users import as_subject, find_user, user_subject
from ...insights.customers import lookup
from ...insights.customers.events import describe_logged_name, violations_of
from ...insights.customers.listing import Filters, customer_ids, customer_rows, members_of
from ...models import Customer, Plan, Revision
from ...models.base import primary
from ...rules.revisions.wording import describe_origin
from ..base import (
    MAX_LISTED,
    BaseAdmin,
    PageAdmin,
    add_to_history,
    content_type_of,
    log_action,
    one_at_a_time,
)
from ..billing import export_usage
from .customer_actions import (
    ACTIONS,
    AlreadySo,
    AskFirst,
    reason_of,
)
from .customer_billing import (
    billing_page,
    breakdown_days,
    has_billing,
    read_customer_ledgers,
    statement_rows,
    usage_page,
)
from .customer_summary import summary_page

PAGE_SIZE = 25
COLUMNS = {
    "name": _("Customer"),
    "plan": _("Plan"),
    "quota": _("Quota used"),
    "refusals": _("Refusals this month"),
    "seen": _("Last seen"),
}
_REVERSED_ORDERS = ("-name", "-plan")
# Each has the URL <customer>/<name>/. Django's own links to an object lead to "change".
TABS = {"change": _("Summary"), "usage": _("Usage"), "billing": _("Billing"), "history": _("History")}
MAX_MEMBERS = 100
TYPED = "ratelimit_typed"  # the session's key for what _keep_typed() has kept
TYPED_FIELDS = ("name", "amount", "plan", "days", "seats", "reason", "override", "grant")


class ListForm(forms.Form):
    q = forms.CharField(required=False, max_length=300)
    plan = forms.ModelChoiceField(
        Plan.objects.all(), required=False, to_field_name="slug", label=_("Plan"), empty_label=_("Any")
    )
    percent = forms.IntegerField(
        required=False, min_value=1, max_value=10**6, label=_("Quota used, at least (%)")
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
            self.button_route(f"<path:object_id>/{name}/", name, partial(self.press, name), action.permission)
            for name, action in ACTIONS.items()
        ]
        return [
            self.page_route("", "changelist", partial(show_list, self)),
            self.page_route("export/", "export", partial(export_usage, self), "export_usage"),
            *(self.page_route(f"<path:object_id>/{name}/", name, partial(self.show, name)) for name in TABS),
            self.button_route(
                "<path:object_id>/statement/", "statement", self.export_statement, "export_usage"
            ),
            *buttons,
        ]

    def show(self, tab: str, request: HttpRequest, object_id: str) -> HttpResponse:
        """One of the customer's pages, which TABS lists."""
        customer, period = _customer_or_404(object_id), request.GET.get("period", "")
        named, subject = customer.named, customer.subject
        ledgers = read_customer_ledgers(
            named.id, breakdown_days(named.id, period) if tab == "usage" else None
        )
        bills = bills_of(ledgers)
        if tab == "usage":
            context = usage_page(self, ledgers, bills, period) | self._members(named)
        elif tab == "billing":
            context = billing_page(customer, ledgers, bills)
        elif tab == "history":
            context = self._history(request, named)
        else:
            context = summary_page(self, request, customer, bills)
        typed = request.session.pop(TYPED, {}).get(named.id, {})  # by the action's name
        for action, values in typed.items():
            if form := context.get({"waive": "waiver_form"}.get(action, f"{action}_form")):
                form.initial |= values
        shows_billing = tab == "billing" or has_billing(named.id, bills)
        return self.page(
            request,
            "customer" if tab == "change" else f"customer_{tab}",
            named.label or named.id,
            subject=named,
            email=getattr(customer.user, "email", ""),
            organisation=subject.id != named.id and self.customer_link(subject.id, subject.label),
            shows_billing=shows_billing,
            typed=typed,
            tabs=[
                (title, self.own_url(name, named.id), name == tab)
                for name, title in TABS.items()
                if name != "billing" or shows_billing
            ],
            **context,
        )

    def _members(self, named: Subject) -> dict[str, Any]:
        members = members_of(named.id, MAX_MEMBERS + 1)
        return {
            "members": [self.customer_link(each.id, each.label) for each in members[:MAX_MEMBERS]],
            "has_more_members": len(members) > MAX_MEMBERS,
        }

    def _history(self, request: HttpRequest, named: Subject) -> dict[str, Any]:
        entries = primary(LogEntry).filter(content_type=content_type_of(Customer), object_id=named.id)
        pages = Paginator(entries.select_related("user").order_by("-pk"), PAGE_SIZE)
        violations = violations_of(named)
        corrections = primary(Revision).filter(corrects_usage=True).order_by("-pk")
        return {
            "corrections": [
                (to_datetime(each.at), describe_origin(each), name, describe_figures(*sums))
                for each in corrections
                for name, *sums in each.bills.get(named.id, ())
            ],
            "history": pages.get_page(request.GET.get("page")),
            "violations": [
                (row, describe_logged_name(row.limit_name), self.customer_link(row.member, row.member_label))
                for row in violations
            ],
            "has_members": any(row.member for row in violations),
        }

    def export_statement(self, request: HttpRequest, object_id: str) -> HttpResponseBase:
        named = _customer_or_404(object_id).named
        ledgers = read_customer_ledgers(named.id)
        rows = {row["id"]: row for row in statement_rows(named.id, ledgers, bills_of(ledgers))}
        if not (row := rows.get(request.POST.get("statement"))):
            messages.error(request, gettext("That statement has changed. Choose it again."))
            return HttpResponseRedirect(self.own_url("billing", named.id))
        add_to_history(request, Customer, named.id, gettext("CSV export"), gettext("Exported a statement."))
        chunks = statement_csv(named.id, row["of"].name, row["days"], row["figures"], row["of"].adjustment)
        return csv_response(request, f"statement-{row['first_day']}-{row['last_day']}.csv", chunks)

    def press(self, name: str, request: HttpRequest, object_id: str) -> HttpResponse:
        """Answers a button of the page: runs its action, and tells the person what came of it."""
        customer, action = _customer_or_404(object_id), ACTIONS[name]
        back = self.own_url("billing" if "from_billing" in request.POST else "change", customer.named.id)
        request.session.pop(TYPED, None)
        try:
            reason_of(request)  # a reason that cannot be kept stops the action
            with one_at_a_time() if action.edits_rows else nullcontext():
                done = action.run(request, customer)
                log_action(
                    request, Customer, customer.named.id, customer.named.label or customer.named.id, done
                )
        except AskFirst as question:
            _keep_typed(request, customer, name)
            return question.page(self, request, back)
        except AlreadySo as nothing:
            messages.info(request, str(nothing))
        except ValueError as error:
            _keep_typed(request, customer, name)
            messages.error(request, str(error))
        return HttpResponseRedirect(back)


def _keep_typed(request: HttpRequest, customer: NamedCaller, action: str) -> None:
    """Lets the page show a form again as it was typed, after an error or a "No"."""
    typed = {field: request.POST[field][:500] for field in TYPED_FIELDS if field in request.POST}
    request.session[TYPED] = {customer.named.id: {action.replace("-", "_"): typed}}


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
