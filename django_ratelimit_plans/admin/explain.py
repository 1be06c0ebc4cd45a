"""The page that explains a request."""

from http import HTTPMethod
from urllib.parse import urlsplit

from django import forms
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..reports.explain import explain
from .base import PageAdmin
from .grants import SubjectField


class ExplainForm(forms.Form):
    method = forms.ChoiceField(
        label=_("Method"), choices=[(name, name) for name in HTTPMethod.__members__], initial="GET"
    )
    path = forms.CharField(label=_("Path"), max_length=2000, help_text=_("Such as /api/search/."))
    subject = SubjectField(label=_("Customer"))

    def clean_path(self) -> str:
        path: str = self.cleaned_data["path"]
        try:
            urlsplit(path)
        except ValueError as error:
            raise forms.ValidationError(gettext("That is not a path or a URL.")) from error
        return path


class ExplainAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [self.page_route("", "changelist", self.show)]

    def show(self, request: HttpRequest) -> HttpResponse:
        given = {"method": "GET", **request.GET.dict()}
        form = ExplainForm(given) if "path" in given else ExplainForm(initial=given)
        shown = {}
        if form.is_valid():
            subject = form.fields["subject"].found  # type: ignore[attr-defined]
            found = explain(form.cleaned_data["method"], form.cleaned_data["path"], subject)
            groups = [
                (gettext("Limits that apply"), found.applied),
                (gettext("Limits that were replaced"), found.replaced),
            ]
            shown = {
                "found": found,
                "groups": groups,
                "customer": self.customer_link(subject.id, subject.label),
            }
        return self.page(request, "explain", gettext("Explain a request"), form=form, **shown)
