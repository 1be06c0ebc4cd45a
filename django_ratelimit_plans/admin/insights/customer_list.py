"""The list of customers: searching, filtering and sorting it."""

from django import forms
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...core.subjects import Subject
from ...insights.customers import lookup
from ...insights.customers.listing import Filters, customer_ids, customer_rows
from ...models import Plan
from ..base import MAX_LISTED, BaseAdmin

PAGE_SIZE = 25
COLUMNS = {
    "name": _("Customer"),
    "plan": _("Plan"),
    "quota": _("Quota used"),
    "refusals": _("Refusals this month"),
    "seen": _("Last seen"),
}
_REVERSED = ("-name", "-plan")


class ListForm(forms.Form):
    q = forms.CharField(required=False, max_length=300)
    plan = forms.ModelChoiceField(
        Plan.objects.all(), required=False, to_field_name="slug", label=_("Plan"), empty_label=_("Any")
    )
    percent = forms.IntegerField(
        required=False, min_value=1, max_value=10**6, label=_("Percent of a quota, at least")
    )
    refused = forms.BooleanField(required=False, label=_("Refused this month"))
    order = forms.ChoiceField(required=False, choices=[(name, name) for name in (*COLUMNS, *_REVERSED)])
    page = forms.IntegerField(required=False, min_value=1, max_value=MAX_LISTED // PAGE_SIZE)


def show_list(admin: BaseAdmin, request: HttpRequest) -> HttpResponse:
    form = ListForm(request.GET)
    if not form.is_valid():
        return admin.page(request, "customers", gettext("Customers"), form=form)
    given = form.cleaned_data
    filters = Filters(given["plan"], given["percent"] or 0, given["refused"])
    found = lookup.search(given["q"]) if given["q"] else None
    if found and len(found) == 1 and filters == Filters():
        return HttpResponseRedirect(admin.url("customer_change", found[0].id))

    order, page = given["order"] or ("name" if given["q"] else "seen"), given["page"] or 1
    subjects = _subjects(order, filters, found, page * PAGE_SIZE + 1)
    rows = customer_rows(subjects[(page - 1) * PAGE_SIZE : page * PAGE_SIZE])
    if filters.percent:  # a share on record may be from before an upgrade
        rows = [row for row in rows if row.percent is None or row.percent >= filters.percent]
    if order == "quota":  # the shares on record chose the page, and may be a few seconds or an upgrade old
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


def _subjects(order: str, filters: Filters, found: list[Subject] | None, count: int) -> list[Subject]:
    if found is None:
        return [Subject(each) for each in customer_ids(order, filters, count)]
    by_id = {subject.id: subject for subject in found}
    if filters == Filters() and order.endswith("name"):
        return sorted(found, key=lambda each: (each.label or each.id).casefold(), reverse=order == "-name")
    ordered = customer_ids(order, filters._replace(ids=list(by_id)), len(by_id))
    # A user who has sent no request is found by a search, but passes no filter.
    return [by_id[each] for each in dict.fromkeys([*ordered, *(by_id if filters == Filters() else ())])]


def _next_order(column: str, order: str) -> str:
    return f"-{column}" if order == column and f"-{column}" in _REVERSED else column
