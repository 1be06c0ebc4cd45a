"""Lists and forms for what is granted to one subject: assignments, overrides and access rules."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Q
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from ..core.subjects import Subject
from ..identity.subjects import user_labels
from ..limiter.standing import limit_names
from ..reports import lookup
from .base import BaseAdmin, CappedPaginator, username_of


class SubjectField(forms.CharField):
    """Takes whatever a person knows of a customer, and gives the id."""

    found: Subject

    def __init__(self, **options: Any) -> None:
        hint = _("A username, an email address, an IP address, or an id such as org:7.")
        super().__init__(**{**options, "max_length": 300, "help_text": hint})

    def clean(self, value: Any) -> str:
        if not (text := super().clean(value)):
            return ""
        try:
            self.found = lookup.find_one(text)
        except ValueError as error:
            raise forms.ValidationError(str(error)) from error
        return self.found.id


class GrantAdmin(BaseAdmin):
    paginator = CappedPaginator
    show_full_result_count = False
    sortable_by = ()
    ordering = ["-pk"]
    search_fields = ["subject"]
    search_help_text = _("A username, an email address, an IP address, or an id such as org:7.")

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name == "subject":
            kwargs["form_class"] = SubjectField
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        return queryset.filter(self.matching(search_term)) if search_term.strip() else queryset, False

    def matching(self, text: str) -> Q:
        return Q(subject__in=[subject.id for subject in lookup.search(text)])

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        listing = super().get_changelist_instance(request)
        labels = user_labels(row.subject for row in listing.result_list)
        for row in listing.result_list:
            row.label = labels.get(row.subject, "")
        return listing

    @admin.display(description=_("customer"))
    def customer(self, row: Any) -> str:
        return self.customer_link(row.subject, row.label)


class AssignmentAdmin(GrantAdmin):
    fields = ["subject", "plan", "expires_at", "quota_day"]
    list_display = ["subject", "customer", "plan", "expires_at", "quota_day"]
    list_filter = ["plan"]
    list_select_related = ["plan"]


class OverrideAdmin(GrantAdmin):
    fields = ["subject", "name", "rate", "expires_at", "reason", "author"]
    readonly_fields = ["author"]
    list_display = ["subject", "customer", "name", "rate", "expires_at", "reason", "author"]

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        names = sorted({*limit_names(), *([obj.name] if obj else [])})  # its limit may have been deleted
        widgets = {"name": forms.Select(choices=[(name, name) for name in names])}
        return super().get_form(request, obj, change, widgets=widgets, **kwargs)

    def save_model(self, request: Any, obj: Any, form: Any, change: bool) -> None:
        obj.author = username_of(request)
        super().save_model(request, obj, form, change)


class AccessRuleAdmin(GrantAdmin):
    fields = ["action", "subject", "network", "expires_at", "reason"]
    list_display = ["__str__", "customer", "expires_at", "reason"]
    list_filter = ["action"]

    def matching(self, text: str) -> Q:
        return super().matching(text) | Q(network__startswith=text.strip())
