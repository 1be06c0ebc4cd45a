"""The lists and forms of one customer's own rules: assignments, overrides and access rules."""

from typing import Any, cast

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.utils import display_for_value
from django.core.exceptions import NON_FIELD_ERRORS
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...core.addresses import parse_network, resembles_address
from ...core.errors import RuleError
from ...core.subjects import Subject, is_user_id
from ...db.times import to_aware, to_milliseconds
from ...identity.caller import NamedCaller
from ...identity.named_caller import named_caller
from ...identity.users import labels_of
from ...insights.customers import lookup
from ...insights.customers.lookup import has_been_seen
from ...models import AccessRule, Assignment, Customer, Override
from ...models.base import primary
from ...models.customers import now
from ...quotas.customer_limits import CustomerLimits
from ...rules.access import covering
from ...rules.names import limit_names
from ...rules.wording import describe_override
from ..base import BaseAdmin, CappedPaginator, add_to_history, marked, search_subjects, username_of
from ..insights.customer_actions import (
    AskFirst,
    ask_first,
    belongs_to_organisation,
    check_is_no_member,
    former_reasons,
    question_before_block,
)


class SubjectField(forms.CharField):
    """Accepts a username, an email address, an IP address or an id, and cleans it to a subject's id."""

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
            faults = [str(error)]
            try:
                if resembles_address(text):
                    parse_network(text)  # its error says what is wrong with the address
            except RuleError as fault:
                faults.insert(0, gettext(fault.template) % fault.values)
            raise forms.ValidationError(list(dict.fromkeys(faults))) from error
        return self.found.id


def found_subject(form: Any) -> Subject:
    """What the form's SubjectField has found, which has a label as well as an id."""
    return cast(SubjectField, form.fields["subject"]).found


class CustomerRuleForm(forms.ModelForm):  # type: ignore[type-arg]
    class Meta:
        field_classes = {"subject": SubjectField}

    def clean_expires_at(self) -> Any:
        moment = self.cleaned_data["expires_at"]
        if moment and "expires_at" in self.changed_data and moment <= now():
            raise forms.ValidationError(gettext("That is in the past."))
        return moment

    def clean(self) -> dict[str, Any] | None:
        """Refuses a rule for a member of an organisation, if it would have no effect on that member."""
        if self.cleaned_data.get("subject"):
            customer = named_caller(found_subject(self))
            try:
                if self._needs_own_allowance(customer):
                    check_is_no_member(customer)
            except ValueError as error:
                self.add_error("subject", str(error))
        return super().clean()

    def _needs_own_allowance(self, customer: NamedCaller) -> bool:
        """Whether this rule works only for a customer who spends their own allowance.

        An assignment does. So does an override, unless its limit counts each member separately.
        """
        if not isinstance(self.instance, Override):
            return isinstance(self.instance, Assignment)
        customer_limits, name = CustomerLimits(customer), self.cleaned_data.get("name", "")
        rules = [
            *(rule for rule in customer_limits.rules if rule.name == name),
            *customer_limits.evaluation.book.stored.by_name.get(name, ()),
        ]
        return all(belongs_to_organisation(rule, customer) for rule in rules)


class AssignmentForm(CustomerRuleForm):
    reason = forms.CharField(
        label=_("Reason"), required=False, max_length=500, help_text=_("It goes in the customer's history.")
    )

    def clean_anchor(self) -> Any:
        """Keeps an unedited anchor as stored. The form drops milliseconds, which would move the period."""
        return self.cleaned_data["anchor"] if "anchor" in self.changed_data else self.instance.anchor

    def clean(self) -> dict[str, Any] | None:
        is_over = (self.cleaned_data.get("ends_at") or now()) < now() and "ends_at" not in self.changed_data
        if is_over and "plan" in self.changed_data:
            self.add_error("ends_at", gettext("This has passed, so the new plan would have no effect."))
        return super().clean()


class AccessRuleForm(CustomerRuleForm):
    def full_clean(self) -> None:
        super().full_clean()
        if "subject" in self.errors:  # the model then got no customer, and would add an error about that too
            self.errors.pop(NON_FIELD_ERRORS, None)

    def clean_subject(self) -> Any:
        try:
            lookup.check_is_no_host(self.cleaned_data["subject"])
        except ValueError as error:
            raise forms.ValidationError(str(error)) from error
        return self.cleaned_data["subject"]


class CustomerRuleAdmin(BaseAdmin):
    form = CustomerRuleForm
    paginator = CappedPaginator
    show_full_result_count = False
    sortable_by = ()
    ordering = ["-pk"]
    search_fields = ["subject"]
    search_help_text = _("A username, an email address, an IP address, or an id such as org:7.")

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        if not search_term.strip():
            return queryset, False
        return queryset.filter(self.matching(search_term, search_subjects(request, search_term))), False

    def matching(self, text: str, subject_ids: list[str]) -> Q:
        return Q(subject__in=subject_ids)

    def save_model(self, request: Any, obj: Any, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        self._add_to_customer_history(
            request,
            obj,
            gettext("Changed the %(kind)s %(row)s.") if change else gettext("Added the %(kind)s %(row)s."),
        )
        if obj.subject and not is_user_id(obj.subject) and not change and not has_been_seen(obj.subject):
            text = gettext("No request has come from “%(id)s” yet. Check that the id is right.")
            messages.warning(request, text % {"id": obj.subject})

    def log_deletions(self, request: HttpRequest, queryset: Any) -> Any:
        for row in queryset:
            self._add_to_customer_history(
                request, row, gettext("Deleted the %(kind)s %(row)s."), former_reasons([row])
            )
        return super().log_deletions(request, queryset)

    def _add_to_customer_history(self, request: HttpRequest, row: Any, text: str, more: str = "") -> None:
        """Puts an edit in the history on the customer's page, as well as in the row's own."""
        if row.subject:
            add_to_history(
                request,
                Customer,
                row.subject,
                row.subject,
                text % {"kind": self.opts.verbose_name, "row": row} + more,
            )

    @admin.display(description=_("expires at"))
    def expiry(self, row: Any) -> str:
        when = display_for_value(row.expires_at, "-")
        return marked(when, row.has_expired and gettext("expired"))

    def prepare_rows(self, rows: Any) -> None:
        labels = labels_of([row.subject for row in rows])
        for row in rows:
            row.label = labels.get(row.subject, "")

    @admin.display(description=_("id"))
    def customer_id(self, row: Any) -> str:
        return str(row.subject)

    @admin.display(description=_("customer"))
    def customer(self, row: Any) -> str:
        return self.customer_link(row.subject, row.label)


class AssignmentAdmin(CustomerRuleAdmin):
    form = AssignmentForm
    fieldsets = [
        (None, {"fields": ["subject", "plan", "expires_at", "quota_day", "reason"]}),
        (_("Subscription"), {"fields": ["quantity", "anchor", "ends_at", "then"]}),
    ]
    list_display = ["customer_id", "customer", "plan", "quantity", "expiry", "ending", "renewal"]
    list_filter = ["plan"]
    list_select_related = ["plan"]

    @admin.display(description=_("billing day"))
    def renewal(self, row: Assignment) -> str:
        if not row.anchor:
            return str(row.quota_day or "-")
        anchor = to_aware(to_milliseconds(row.anchor))
        return f"{anchor.day}, {anchor:%H:%M} (UTC)"

    @admin.display(description=_("subscription ends at"))
    def ending(self, row: Assignment) -> str:
        return marked(display_for_value(row.ends_at, "-"), row.has_ended and gettext("ended"))


class OverrideAdmin(CustomerRuleAdmin):
    fields = ["subject", "name", "rate", "only_raises", "expires_at", "reason", "author"]
    readonly_fields = ["author"]
    list_display = ["customer_id", "customer", "name", "rate_in_words", "expiry", "reason", "author"]

    @admin.display(description=_("rate"))
    def rate_in_words(self, row: Override) -> str:
        return describe_override(row)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        names = sorted({*limit_names(), *([obj.name] if obj else [])})  # its limit may have been deleted
        widgets = {"name": forms.Select(choices=[(name, name) for name in names])}
        return super().get_form(request, obj, change, widgets=widgets, **kwargs)

    def save_model(self, request: Any, obj: Any, form: Any, change: bool) -> None:
        obj.author = obj.author if change else username_of(request)
        super().save_model(request, obj, form, change)


class AccessRuleAdmin(CustomerRuleAdmin):
    form = AccessRuleForm
    fields = ["action", "subject", "network", "expires_at", "reason"]
    list_display = ["__str__", "customer", "expiry", "reason"]
    list_filter = ["action"]

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().changeform_view(request, *args, **kwargs)
        except AskFirst as question:
            return question.page(self, request, request.get_full_path())

    def save_model(self, request: Any, obj: Any, form: Any, change: bool) -> None:
        if obj.action == "block" and not obj.has_expired and set(form.changed_data) - {"reason"}:
            ask_first(request, question_before_block(request, obj.subject, obj.network))
        super().save_model(request, obj, form, change)

    def matching(self, text: str, subject_ids: list[str]) -> Q:
        found = super().matching(text, subject_ids) | Q(network__startswith=text.strip())
        if network := lookup.network_in(text):
            listed = primary(AccessRule).exclude(network="").values_list("network", flat=True)
            overlapping = [each for each in listed if _overlaps(each, network)]
            found |= Q(network__in=overlapping[: lookup.MAX_RESULTS])
        return found | covering(subject_ids[0]) if len(subject_ids) == 1 else found


def _overlaps(text: str, network: Any) -> bool:
    other = lookup.network_in(text)
    return other is not None and other.version == network.version and network.overlaps(other)
