"""The page that exports usage."""

from contextlib import suppress
from datetime import timedelta
from itertools import chain, islice

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponseBase
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..billing.export import breakdown_names, csv_response, usage_csv
from ..core import clock
from ..core.subjects import Subject
from ..db.times import local_day
from ..identity.named_caller import named_caller
from ..insights.customers import lookup
from ..models import Customer
from ..quotas.history import HistoryQuery
from ..rules.names import evaluate_everywhere
from ..subscriptions.assigning import subscription_of
from .base import BaseAdmin, add_to_history
from .rules.customer_rules import SubjectField


class ExportForm(forms.Form):
    start = forms.DateField(label=_("First day"), widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"))
    end = forms.DateField(label=_("Final day"), widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"))
    by = forms.ChoiceField(
        label=_("One row for each"), choices=[("day", _("Day")), ("period", _("Billing period"))]
    )
    subject = SubjectField(label=_("Only this customer"), required=False)
    breakdown = forms.CharField(
        label=_("Split by"),
        required=False,
        max_length=300,
        help_text=_(
            "Optional. “member” gives a row for each user or API key of an organisation. You can also name "
            "tags that the site puts on usage, such as “model”, with commas between."
        ),
    )

    def clean_breakdown(self) -> list[str]:
        try:
            return breakdown_names(self.cleaned_data["breakdown"])
        except ValueError as error:
            raise forms.ValidationError(str(error)) from error

    def clean_end(self) -> object:
        start, end = self.cleaned_data.get("start"), self.cleaned_data["end"]
        if start and start > end:
            raise forms.ValidationError(gettext("That is before the first day."))
        return end


def export_usage(admin: BaseAdmin, request: HttpRequest) -> HttpResponseBase:
    form = ExportForm(request.POST or None, initial={} if request.POST else _initial_values(request))
    if form.is_valid():
        given = form.cleaned_data
        query = HistoryQuery(given["subject"] or None, None, given["start"], given["end"])
        chunks = usage_csv(query, given["by"], given["breakdown"])
        # The first chunk is only the heading, so a second one means that there is usage.
        if len(first := list(islice(chunks, 2))) > 1:
            add_to_history(
                request, Customer, given["subject"], gettext("CSV export"), gettext("Exported usage.")
            )
            return csv_response(request, f"usage-{query.start}-{query.end}.csv", chain(first, chunks))
        messages.warning(request, gettext("There is nothing in these dates: no quota was used."))
        if (
            query.subject
            and (organisation := named_caller(Subject(query.subject)).subject.id) != query.subject
        ):
            text = gettext("Their requests count under %(organisation)s, so export that.")
            messages.warning(request, text % {"organisation": organisation})
    return admin.page(request, "usage_export", gettext("Export usage"), form=form)


def _initial_values(request: HttpRequest) -> dict[str, object]:
    """The dates and the customer that the form starts with.

    For all customers, the dates are last month's. For one, they are the current billing period of whoever is
    billed for that customer's requests.
    """
    today = local_day(clock.now())
    with suppress(ValueError):  # there is no such customer
        customer = named_caller(lookup.find_one(request.GET.get("subject", "")[:300]))
        start = subscription_of(evaluate_everywhere(customer)).period_start
        return {
            "start": local_day(round(start.timestamp() * 1000)),
            "end": today,
            "subject": customer.subject.id,
        }
    last = today.replace(day=1) - timedelta(days=1)
    return {"start": last.replace(day=1), "end": last, "subject": request.GET.get("subject")}
