"""The pages of limits and of endpoints. Both point out what matches no URL of the project."""

from copy import copy
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import TextField
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html, format_html_join
from django.utils.text import capfirst
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...adapters.decision_point import has_own_throttles, lifts_plans
from ...core.rates import parse_rate
from ...models import Endpoint, Limit, Violation
from ...models.base import primary
from ...models.describing import describe_key, describe_limit_rate
from ...rules.impact import Snapshot
from ...rules.lint import endpoint_mistakes, key_mistakes, routes_of, unmatched_lines
from ...rules.parsing import shadow_id_of
from ..base import link, marked
from ..insights.charts import traffic_section
from ..shadow import ShadowAdmin
from .editing import RulesAdmin

USUAL_KEYS = ("subject", "user", "api_key", "ip", "global", "subject+view")
# The parts of a limit's form. One that has a heading is folded away, unless something in it is set.
PARTS = [
    ("", ["name", "plan", "endpoint", "rate", "traffic"]),
    (_("Watch only, allow overage, or turn off"), ["mode", "shadow_report", "max_overage"]),
    (_("What it counts, and for whom"), ["per", "other_per", "key", "per_seat", "counts", "refund_on"]),
    (_("How it counts"), ["algorithm", "burst"]),
    (_("What customers are told"), ["message", "status", "alert_at"]),
]


class LimitForm(forms.ModelForm):  # type: ignore[type-arg]
    other_per = forms.CharField(
        required=False,
        max_length=200,
        label=_("Or counted by"),
        help_text=_(
            "For developers: a choice that is not in the list, such as header:X-Team or user+url:pk."
        ),
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "per" in self.fields:  # it is not, for someone who may only look
            keys: dict[str, Any] = {key: capfirst(describe_key(key)) for key in USUAL_KEYS}
            keys.setdefault(self.initial.get("per", "subject"), self.initial.get("per"))
            self.fields["per"].widget = forms.Select(choices=list(keys.items()))

    def clean(self) -> dict[str, Any] | None:
        """Takes a typed key in place of the chosen one, and refuses one that can match nothing.

        The model itself accepts such a key, so that stored limits and old rules files still load.
        """
        given = self.cleaned_data
        self.instance.update_same_name = bool(self.instance.pk)
        if given.get("other_per") and "per" in self.changed_data:
            self.add_error("other_per", gettext("Choose from the list or type here, but not both."))
        elif given.get("other_per"):
            given["per"] = given["other_per"]
        if given.get("per") and given.get("endpoint") and {"per", "other_per"} & {*self.changed_data}:
            for text in key_mistakes(Limit(per=given["per"], endpoint=given["endpoint"])):
                self.add_error("per", text)
        return super().clean()

    def has_any_set(self, names: list[str]) -> bool:
        """Whether any of these fields has an error, was just changed, or differs from its default."""
        return bool({*names} & {*self.errors, *(self.changed_data if self.is_bound else ())}) or any(
            getattr(self.instance, field.name) != field.get_default()
            for field in Limit._meta.fields
            if field.name in names
        )


class LimitAdmin(ShadowAdmin):
    form = LimitForm
    list_display = ["name", "plan_name", "rate_in_words", "where", "key", "short_mode"]
    list_filter = ["plan", "endpoint", "mode"]
    list_select_related = ["plan", "endpoint"]
    search_fields = ["name"]
    twin_fields = ["name", "plan"]
    readonly_fields = ["shadow_report", "traffic", "key"]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        may_edit = obj is None or self.has_change_permission(request, obj)
        applies = {
            "traffic": obj is not None,
            "shadow_report": obj is not None and obj.mode == "shadow",
            "per": may_edit,
            "other_per": may_edit,
            "key": not may_edit,
            "alert_at": obj is None or _may_be_quota(obj),
        }
        return [(None, {"fields": [name for name in names if applies.get(name, True)]}) for _, names in PARTS]

    def render_change_form(
        self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any
    ) -> HttpResponse:
        form = context["adminform"].form
        context["parts"] = [
            (heading, heading and form.has_any_set(names), fieldset)
            for (heading, names), fieldset in zip(PARTS, context["adminform"], strict=True)
        ]
        snapshot = Snapshot.of_database()
        # The form's own instance has whatever was typed, and these are facts about the stored limit.
        if stored := next((each for each in snapshot.limits if each.pk == form.instance.pk), None):
            context["traffic"] = form.instance.traffic_section = traffic_section(self, request, stored)
            context["reaches_nobody"] = snapshot.why_nobody_meets(stored)
            context["reached"] = snapshot.who_meets(stored)
            context["is_shared"] = sum(each.name == stored.name for each in snapshot.limits) > 1
        return super().render_change_form(request, context, *args, **kwargs)

    def prepare_rows(self, rows: Any) -> None:
        snapshot = Snapshot.of_database()
        for row in rows:
            row.snapshot = snapshot

    def why_nobody_meets(self, rule: Limit) -> str:
        return Snapshot.of_database().why_nobody_meets(rule)

    @admin.display(description=_("Traffic"))
    def traffic(self, limit: Any) -> str:
        section = limit.traffic_section
        more = (
            link("#traffic", gettext("See the traffic"))
            if section.get("nearest") or "chart" in section
            else ""
        )
        return format_html("{} {} {}", section["suggestion"], section.get("at_half", ""), more)

    @admin.display(description=_("plan"), ordering="plan")
    def plan_name(self, limit: Any) -> str:
        return marked(limit.plan or gettext("everyone"), limit.snapshot.why_replaced(limit))

    @admin.display(description=_("rate"), ordering="rate")
    def rate_in_words(self, limit: Limit) -> str:
        return describe_limit_rate(limit.rate, limit.algorithm, limit.burst)

    @admin.display(description=_("endpoint"), ordering="endpoint")
    def where(self, limit: Any) -> str:
        return marked(limit.endpoint, limit.snapshot.why_no_requests(limit))

    @admin.display(description=_("counted"), ordering="per")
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


def _may_be_quota(limit: Limit) -> bool:
    """An unlimited limit may be about to become one, and a faulty one needs every field to be mended."""
    try:
        copy(limit).clean_alone()
    except forms.ValidationError:
        return True
    return limit.is_quota or parse_rate(limit.rate) is None


def _throttle_note(view: Any) -> str:
    if lifts_plans(view):
        return gettext("(plans' limits do not apply here, only those for everyone)")
    return gettext("(it has limits of its own too)") if has_own_throttles(view) else ""


def _no_match(endpoint: Endpoint) -> str:
    text = gettext("No URL of this project matches. It applies only where the site's code names “%(slug)s”.")
    return text % {"slug": endpoint.slug}
