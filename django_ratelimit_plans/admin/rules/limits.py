"""The pages of limits and of endpoints. Both point out what matches no URL of the project."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import NON_FIELD_ERRORS
from django.db.models import TextField
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...adapters.decision_point import has_own_throttles, lifts_plans
from ...models import Endpoint, Limit, Violation
from ...models.base import primary
from ...models.describing import describe_key, describe_limit_rate
from ...rules.lint import endpoint_mistakes, key_mistakes, routes_of, unmatched_lines, unreached_names
from ...rules.parsing import shadow_id_of
from ..base import marked
from ..insights.charts import traffic_section
from ..shadow import ShadowAdmin
from .editing import RulesAdmin


class InlineLimitForm(forms.ModelForm):  # type: ignore[type-arg]
    def clean(self) -> dict[str, Any] | None:
        """Refuses a key that can match nothing on the limit's endpoint.

        The model itself accepts such a key, so that stored limits and old rules files still load.
        """
        given = self.cleaned_data
        if given.get("per") and given.get("endpoint") and "per" in self.changed_data:
            for text in key_mistakes(Limit(per=given["per"], endpoint=given["endpoint"])):
                self.add_error("per", text)
        return super().clean()

    def add_error(self, field: str | None, error: Any) -> None:
        """Shows an error about a field that is not in this form as an error of the whole form.

        A plan's page has only some of a limit's fields, but the model's validation may object to any.
        """
        if field is None and hasattr(error, "error_dict"):
            for name, errors in error.message_dict.items():
                is_hidden = name not in (*self.fields, NON_FIELD_ERRORS)
                hint = gettext("Change that on the limit's own page.") if is_hidden else ""
                super().add_error(None if is_hidden else name, [f"{each} {hint}".strip() for each in errors])
        else:
            super().add_error(field, error)


class LimitForm(InlineLimitForm):
    update_same_name = forms.BooleanField(
        required=False,
        label=_("Change all limits of this name"),
        help_text=_("They all get this name, this endpoint, what it is per, and what it counts."),
    )

    def clean(self) -> dict[str, Any] | None:
        self.instance.update_same_name = self.cleaned_data.get("update_same_name", False)
        return super().clean()


class LimitAdmin(ShadowAdmin):
    form = LimitForm
    list_display = ["name", "plan_name", "rate_in_words", "where", "key", "short_mode"]
    list_filter = ["plan", "endpoint", "mode"]
    list_select_related = ["plan", "endpoint"]
    search_fields = ["name"]
    twin_fields = ["name", "plan"]
    fieldsets = [
        (None, {"fields": ["name", "plan", "rate", "mode", "shadow_report", "status", "message"]}),
        (_("What it counts"), {"fields": ["endpoint", "per", "counts", "update_same_name"]}),
        (_("How it counts"), {"fields": ["algorithm", "burst", "refund_on"]}),
        (_("Billing"), {"fields": ["per_seat", "max_overage", "alert_at"]}),
    ]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        fieldsets: Any = super().get_fieldsets(request, obj)
        hidden = () if obj and self.has_change_permission(request, obj) else ("update_same_name",)
        return [
            (title, {"fields": [f for f in part["fields"] if f not in hidden]}) for title, part in fieldsets
        ]

    def render_change_form(
        self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any
    ) -> HttpResponse:
        if limit := kwargs.get("obj"):
            context["traffic"] = traffic_section(self, request, limit)
            if limit.pk and hasattr(limit, "endpoint") and unreached_names([limit]):
                context["unreached"] = gettext("Its endpoint matches no URL.")
        return super().render_change_form(request, context, *args, **kwargs)

    def prepare_rows(self, rows: Any) -> None:
        unreached = unreached_names(rows)
        for row in rows:
            row.unreached = unreached

    @admin.display(description=_("plan"), ordering="plan")
    def plan_name(self, limit: Limit) -> str:
        return str(limit.plan or gettext("everyone"))

    @admin.display(description=_("rate"), ordering="rate")
    def rate_in_words(self, limit: Limit) -> str:
        return describe_limit_rate(limit.rate, limit.algorithm, limit.burst)

    @admin.display(description=_("endpoint"), ordering="endpoint")
    def where(self, limit: Any) -> str:
        unreached = limit.name in limit.unreached and gettext("matches no URL")
        return marked(limit.endpoint, (limit.endpoint.exempt and gettext("exempt")) or unreached)

    @admin.display(description=_("per"), ordering="per")
    def key(self, limit: Limit) -> str:
        return marked(describe_key(limit.per), key_mistakes(limit) and gettext("matches nothing"))

    def refusals(self, rule: Limit) -> Any:
        if shadow_id := shadow_id_of(rule):
            # Earlier releases wrote three more digits, for the microseconds.
            return primary(Violation).filter(shadow_id__range=(shadow_id, f"{shadow_id}999"))
        # Format 1 of the stored data gave violations no shadow_id.
        rows = primary(Violation).filter(limit_name=rule.name, shadow_id="")
        return rows.filter(plan=rule.plan.slug) if rule.plan else rows

    def take_over(self, rule: Limit, enforced: Limit) -> None:
        """Keeps the enforced limit's message, status and alerts, where the shadow limit has the defaults.

        A shadow limit refuses nobody, so people seldom fill those in.
        """
        for name in ("message", "status", "alert_at"):
            if (own := getattr(rule, name)) == Limit._meta.get_field(name).get_default():  # type: ignore[union-attr]
                setattr(rule, name, getattr(enforced, name))
                try:
                    rule.clean_alone()
                except forms.ValidationError:  # for example, a status of 402 on a limit that is not a quota
                    setattr(rule, name, own)


class EndpointAdmin(RulesAdmin):
    list_display = ["slug", "lines", "methods", "cost", "exempt"]
    search_fields = ["slug", "paths", "views"]
    fields = ["slug", "paths", "views", "methods", "matches", "cost", "exempt"]
    readonly_fields = ["matches"]
    formfield_overrides = {TextField: {"widget": forms.Textarea({"rows": 3, "class": "vLargeTextField"})}}

    def prepare_rows(self, rows: Any) -> None:
        unmatched = unmatched_lines(rows)
        for row in rows:
            row.unmatched = unmatched

    @admin.display(description=_("paths and views"))
    def lines(self, endpoint: Any) -> str:
        lines = [
            (marked(line, line in endpoint.unmatched and gettext("matches nothing")),)
            for line in (*endpoint.path_list, *endpoint.view_list)
        ]
        return format_html_join("", "<div>{}</div>", lines) or "-"

    @admin.display(description=_("URLs that it matches"))
    def matches(self, endpoint: Endpoint) -> str:
        if not endpoint.pk:
            return gettext("Save to see them.")
        if not (routes := routes_of(endpoint)):
            return format_html('<strong class="rl-bad">{}</strong>', _no_match(endpoint))
        return format_html(
            '<ul class="rl-routes">{}</ul>',
            format_html_join(
                "",
                '<li><code>{}</code> {} <span class="rl-quiet">{}</span></li>',
                [(route.path, route.name, _throttle_note(route.view)) for route in routes],
            ),
        )

    def save_model(self, request: HttpRequest, obj: Endpoint, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if not routes_of(obj):
            messages.warning(request, _no_match(obj))
        for text in endpoint_mistakes(obj, unmatched_lines([obj])):
            messages.warning(request, text)


def _throttle_note(view: Any) -> str:
    if lifts_plans(view):
        return gettext("(plans' limits do not apply here, only those for everyone)")
    return gettext("(it has limits of its own too)") if has_own_throttles(view) else ""


def _no_match(endpoint: Endpoint) -> str:
    text = gettext("No URL of this project matches. It applies only where the site's code names “%(slug)s”.")
    return text % {"slug": endpoint.slug}
