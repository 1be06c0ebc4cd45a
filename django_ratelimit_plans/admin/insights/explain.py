"""The pages that explain a request and a login."""

from http import HTTPMethod
from typing import Any
from urllib.parse import urlsplit

from django import forms
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...bans.gate import live_bans
from ...core.addresses import address_in
from ...identity.named_caller import named_caller
from ...identity.users import find_user
from ...insights.explain import explain
from ...insights.explain_login import explain_login
from ..bans import ban_rows
from ..base import PageAdmin
from ..login import lock_rows
from ..rules.customer_rules import SubjectField, found_subject


class AddressForm(forms.Form):
    address = forms.CharField(
        label=_("IP address"), required=False, max_length=80, help_text=_("Where they are, if you know it.")
    )

    def clean_address(self) -> str:
        if (text := self.cleaned_data["address"]) and address_in(text) is None:
            raise forms.ValidationError(gettext("That is not an IP address."))
        return text and str(address_in(text))


class CallerForm(AddressForm):
    subject = SubjectField(label=_("Customer"))
    field_order = ["subject"]


class ExplainForm(CallerForm):
    method = forms.ChoiceField(
        label=_("Method"),
        choices=[(name, name) for name in HTTPMethod.__members__],
        initial="GET",
        help_text=_("GET reads, and POST sends."),
    )
    path = forms.CharField(label=_("Path"), max_length=2000, help_text=_("Such as /api/search/."))
    field_order = ["method", "path", "subject"]

    def clean_path(self) -> str:
        path: str = self.cleaned_data["path"]
        try:
            urlsplit(path)
        except ValueError as error:
            raise forms.ValidationError(gettext("That is not a path or a URL.")) from error
        return path


class ExplainAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            self.page_route("", "changelist", self.show),
            self.page_route("login/", "login", self.show_login),
        ]

    def show_login(self, request: HttpRequest) -> HttpResponse:
        form = CallerForm(request.GET) if "subject" in request.GET else CallerForm()
        shown: dict[str, Any] = {}
        if form.is_valid():
            subject = found_subject(form)
            customer = named_caller(subject, find_user(subject.id))
            login = explain_login(request, customer, form.cleaned_data["address"])
            shown = {
                "subject": subject,
                "login": login,
                "locks": None if login.locks is None else lock_rows(self, login.locks),
            }
        return self.page(request, "explain_login", gettext("Explain a login"), form=form, **shown)

    def show(self, request: HttpRequest) -> HttpResponse:
        given = {"method": "GET", **request.GET.dict()}
        form = ExplainForm(given) if "path" in given else ExplainForm(initial=given)
        shown: dict[str, Any] = {}
        if form.is_valid():
            subject = found_subject(form)
            found = explain(
                form.cleaned_data["method"], form.cleaned_data["path"], subject, form.cleaned_data["address"]
            )
            groups = [
                (gettext("Limits that apply"), found.applied),
                (gettext("Limits that others replace"), found.replaced),
            ]
            shown = {
                "found": found,
                "groups": groups,
                "customer": self.customer_link(subject.id, subject.label),
                "bans": ban_rows(self, live_bans().filter(subject=found.ban.subject), 20)
                if found.ban
                else [],
            }
        return self.page(request, "explain", gettext("Explain a request"), form=form, **shown)
