"""The page that exports usage."""

from datetime import timedelta

from django import forms
from django.http import HttpRequest, HttpResponseBase
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..billing.history import Query
from ..billing.spreadsheets import csv_response, usage_csv
from ..core import clock
from ..db.times import local_day
from ..models import Customer
from .base import BaseAdmin, add_to_history
from .rules.subjects import SubjectField


class ExportForm(forms.Form):
    start = forms.DateField(label=_("First day"), widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"))
    end = forms.DateField(label=_("Final day"), widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"))
    by = forms.ChoiceField(
        label=_("One row for each"), choices=[("day", _("Day")), ("period", _("Billing period"))]
    )
    subject = SubjectField(label=_("Only this customer"), required=False)

    def clean_end(self) -> object:
        start, end = self.cleaned_data.get("start"), self.cleaned_data["end"]
        if start and start > end:
            raise forms.ValidationError(gettext("That is before the first day."))
        return end


def export_usage(admin: BaseAdmin, request: HttpRequest) -> HttpResponseBase:
    last = local_day(clock.now()).replace(day=1) - timedelta(days=1)
    initial = {"start": last.replace(day=1), "end": last, "subject": request.GET.get("subject")}
    form = ExportForm(request.POST or None, initial=initial)
    if not form.is_valid():
        return admin.page(request, "usage_export", gettext("Export usage"), form=form)
    given = form.cleaned_data
    add_to_history(request, Customer, given["subject"], gettext("CSV export"), gettext("Exported usage."))
    query = Query(given["subject"] or None, None, given["start"], given["end"])
    return csv_response(request, f"usage-{query.start}-{query.end}.csv", usage_csv(query, given["by"]))
