"""The pages that explain a request and a login."""

from contextlib import suppress
from http import HTTPMethod
from typing import Any
from urllib.parse import urlsplit

from django import forms
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...bans.active import live_bans
from ...conf import conf
from ...core.addresses import address_in, client_id
from ...core.errors import StoreError
from ...insights.explain import explain
from ...login.standing import login_standing
from ..bans import ban_rows
from ..base import PageAdmin
from ..login.lockouts import rows_of_locks
from ..rules.subjects import SubjectField


class CallerForm(forms.Form):
    subject = SubjectField(label=_("Customer"))
    address = forms.CharField(label=_("Address"), required=False, max_length=80)

    def clean_address(self) -> str:
        if not (text := self.cleaned_data["address"]):
            return ""
        if (address := address_in(text)) is None:
            raise forms.ValidationError(gettext("That is not an IP address."))
        return client_id(address, conf().ipv6_prefix)


class ExplainForm(CallerForm):
    method = forms.ChoiceField(
        label=_("Method"), choices=[(name, name) for name in HTTPMethod.__members__], initial="GET"
    )
    path = forms.CharField(label=_("Path"), max_length=2000, help_text=_("Such as /api/search/."))
    field_order = ["method", "path"]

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
            subject = form.fields["subject"].found  # type: ignore[attr-defined]
            with suppress(StoreError):  # the page says so
                standing = login_standing(subject, form.cleaned_data["address"])
                shown = {"standing": standing, "locks": rows_of_locks(self, standing.locks)}
        return self.page(request, "explain_login", gettext("Explain a login"), form=form, **shown)

    def show(self, request: HttpRequest) -> HttpResponse:
        given = {"method": "GET", **request.GET.dict()}
        form = ExplainForm(given) if "path" in given else ExplainForm(initial=given)
        shown: dict[str, Any] = {}
        if form.is_valid():
            subject = form.fields["subject"].found  # type: ignore[attr-defined]
            found = explain(
                form.cleaned_data["method"], form.cleaned_data["path"], subject, form.cleaned_data["address"]
            )
            groups = [
                (gettext("Limits that apply"), found.applied),
                (gettext("Limits that were replaced"), found.replaced),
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
