"""Endpoints, limits and login rules, with the review of a rule that runs in shadow."""

from collections import Counter
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.urls import URLPattern
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..adapters.routes import routes_of
from ..adapters.views import has_own_throttles, lifts_plans
from ..db.queries import write_transaction
from ..models import Endpoint, Limit, LoginRule, Violation
from ..models.base import primary
from ..policy.logins import parse_login_rule
from .base import BaseAdmin, has_perms

RECENT_ROWS = 1000


class EndpointAdmin(BaseAdmin):
    list_display = ["slug", "paths", "views", "methods", "cost", "exempt"]
    search_fields = ["slug", "paths", "views"]
    fields = ["slug", "paths", "views", "methods", "matches", "cost", "exempt"]
    readonly_fields = ["matches"]

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name in ("paths", "views"):
            kwargs["widget"] = forms.Textarea({"rows": 3, "class": "vLargeTextField"})
        return super().formfield_for_dbfield(db_field, request, **kwargs)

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


def _throttle_note(view: Any) -> str:
    if lifts_plans(view):
        return gettext("(only limits for everyone, as its throttle_classes is empty)")
    return gettext("(limited after its own DRF throttles)") if has_own_throttles(view) else ""


def _no_match(endpoint: Endpoint) -> str:
    text = gettext("No URL of this project matches. It applies only where a view's code names “%(slug)s”.")
    return text % {"slug": endpoint.slug}


class ShadowAdmin(BaseAdmin):
    """For rules that have a mode."""

    readonly_fields = ["shadow_report"]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.page_route("<int:pk>/shadow/", "shadow", self.review, "view_violation"),
            self.button_route("<int:pk>/enforce/", "enforce", self.enforce, f"change_{self.opts.model_name}"),
            *super().get_urls(),
        ]

    def refusals(self, rule: Any) -> Any:
        """The violations that are logged under the rule's name."""
        raise NotImplementedError

    def enforced_rule(self, rule: Any) -> Any:
        """The rule that this shadow rule would replace, or None."""
        raise NotImplementedError

    @admin.display(description=_("shadow"))
    def shadow_report(self, rule: Any) -> str:
        if not rule.pk or rule.mode != "shadow":
            return "-"
        link = self.url(f"{self.opts.model_name}_shadow", rule.pk)
        return format_html('<a href="{}">{}</a>', link, gettext("Who would have been refused?"))

    @admin.display(description=_("mode"), ordering="mode")
    def short_mode(self, rule: Any) -> str:
        if rule.mode != "shadow":
            return str(rule.get_mode_display())
        return format_html(
            '<a href="{}">{}</a>', self.url(f"{self.opts.model_name}_shadow", rule.pk), gettext("Shadow")
        )

    def review(self, request: HttpRequest, pk: int) -> HttpResponse:
        rule = get_object_or_404(primary(self.model), pk=pk, mode="shadow")
        counts: Counter[tuple[str, str]] = Counter()
        rows = (
            self.refusals(rule).filter(shadow=True).order_by("-pk").values_list("subject", "label", "count")
        )
        for subject, label, count in rows[:RECENT_ROWS]:
            counts[subject, label] += count
        return self.page(
            request,
            "shadow",
            gettext("In shadow: %(rule)s") % {"rule": rule},
            refused=[(self.customer_link(*who), count) for who, count in counts.most_common(100)],
            twin=self.enforced_rule(rule),
            enforce_url=has_perms(request, f"change_{self.opts.model_name}")
            and self.url(f"{self.opts.model_name}_enforce", pk),
        )

    def enforce(self, request: HttpRequest, pk: int) -> HttpResponse:
        rule = get_object_or_404(primary(self.model), pk=pk, mode="shadow")
        done = gettext("%(rule)s is now enforced.") % {"rule": rule}
        with write_transaction():
            if enforced := self.enforced_rule(rule):
                self.log_deletions(request, [enforced])  # type: ignore[arg-type]
                enforced.delete()
            rule.mode = "enforce"
            rule.save()
        self.log_change(request, rule, done)
        messages.success(request, done)
        return HttpResponseRedirect(self.url(f"{self.opts.model_name}_changelist"))


class LimitForm(forms.ModelForm):  # type: ignore[type-arg]
    update_same_name = forms.BooleanField(
        required=False,
        label=_("Change all limits of this name"),
        help_text=_("They must share their endpoint, what they are per, and what they count."),
    )

    def clean(self) -> dict[str, Any] | None:
        self.instance.update_same_name = self.cleaned_data.get("update_same_name", False)
        return super().clean()


class LimitAdmin(ShadowAdmin):
    form = LimitForm
    list_display = ["name", "plan_name", "rate", "endpoint", "per", "short_mode"]
    list_filter = ["plan", "endpoint", "mode"]
    list_select_related = ["plan", "endpoint"]
    search_fields = ["name"]
    fieldsets = [
        (None, {"fields": ["name", "plan", "rate", "mode", "shadow_report"]}),
        (_("What it counts"), {"fields": ["endpoint", "per", "counts", "update_same_name"]}),
        (_("How it counts"), {"fields": ["algorithm", "burst", "refund_on"]}),
    ]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        fieldsets: Any = super().get_fieldsets(request, obj)
        hidden = () if obj and self.has_change_permission(request, obj) else ("update_same_name",)
        return [
            (title, {"fields": [f for f in part["fields"] if f not in hidden]}) for title, part in fieldsets
        ]

    @admin.display(description=_("plan"), ordering="plan")
    def plan_name(self, limit: Limit) -> str:
        return str(limit.plan or gettext("everyone"))

    def refusals(self, rule: Limit) -> Any:
        rows = primary(Violation).filter(limit_name=rule.name)
        return rows.filter(plan=rule.plan.slug) if rule.plan else rows

    def enforced_rule(self, rule: Limit) -> Any:
        return rule.others().filter(name=rule.name, plan=rule.plan).first()


class LoginRuleAdmin(ShadowAdmin):
    list_display = ["__str__", "lock_length", "short_mode"]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        """On a new rule, admin.css hides the lock's fields once a CAPTCHA is chosen."""
        lengths = [] if obj and obj.action == "challenge" else ["lockout", "max_lockout"]
        about = gettext(
            "Known devices skip the rules per address and per username, CAPTCHAs included. Those are the "
            "browsers and addresses from which that user has logged in before."
        )
        return [
            (
                None,
                {
                    "description": about,
                    "fields": ["per", "rate", "action", *lengths, "mode", "shadow_report"],
                },
            )
        ]

    @admin.display(description=_("lockout"))
    def lock_length(self, rule: LoginRule) -> str:
        if rule.action != "lock":
            return "-"
        return gettext("%(first)s, doubling up to %(longest)s") % {
            "first": rule.lockout,
            "longest": rule.max_lockout,
        }

    def refusals(self, rule: LoginRule) -> Any:
        return primary(Violation).filter(limit_name=parse_login_rule(rule).name)

    def enforced_rule(self, rule: LoginRule) -> Any:
        return rule.others().filter(per=rule.per, action=rule.action).first()
