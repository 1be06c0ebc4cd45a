"""Plans: side by side, edited with their limits, and copied."""

from itertools import combinations, count
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.urls import URLPattern
from django.utils.translation import gettext

from ..db.queries import write_transaction
from ..models import Assignment, Limit, Plan
from ..models.base import primary
from ..models.describing import describe_spec
from ..policy.cache import policy_cache
from ..policy.rule import Rule
from ..reports.formatting import describe_source
from .base import BaseAdmin


class LimitFormSet(forms.BaseInlineFormSet):  # type: ignore[type-arg]
    def clean(self) -> None:
        """Each row has been checked against the stored limits, but not against the other new ones."""
        super().clean()
        edited = [form for form in self.forms if form.is_valid() and form.has_changed()]
        kept = [form for form in edited if not form.cleaned_data.get("DELETE")]
        for first, second in combinations(kept, 2):
            if first.instance.name == second.instance.name:
                try:
                    second.instance.check_against(first.instance)
                except forms.ValidationError as error:
                    second.add_error(None, error.messages)


class LimitInline(admin.TabularInline):  # type: ignore[type-arg]
    model = Limit
    formset = LimitFormSet
    fields = ["name", "rate", "endpoint", "per", "counts", "algorithm", "burst", "mode"]
    extra = 0
    show_change_link = True
    classes = ["rl-limits"]


class PlanAdmin(BaseAdmin):
    list_display = ["name", "slug", "default_for"]
    fields = ["name", "slug", "default_for"]
    inlines = [LimitInline]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.button_route("<int:pk>/copy/", "copy", self.copy, "add_plan", "add_limit"),
            *super().get_urls(),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        stored, plans = policy_cache.rulebook().stored, list(primary(Plan))
        table = []
        for name, same_name in sorted(stored.by_name.items()):
            cells = [
                [
                    _cell(rule, plan)
                    for rule in stored.for_plan([name], plan.slug, plan.default_for == "anonymous")
                ]
                for plan in plans
            ]
            table.append((same_name[0], cells))
        return super().changelist_view(request, {"plans": plans, "table": table, **(extra_context or {})})

    def copy(self, request: HttpRequest, pk: int) -> HttpResponse:
        original = get_object_or_404(primary(Plan), pk=pk)
        taken = set(primary(Plan).values_list("slug", flat=True))
        slug = next(
            slug for n in count(1) if (slug := f"{original.slug[:40]}-copy{n if n > 1 else ''}") not in taken
        )
        with write_transaction():
            plan = Plan(slug=slug)
            plan.save()
            for limit in primary(Limit).filter(plan=original):
                limit.pk, limit.plan, limit._state.adding = None, plan, True
                limit.save()
        done = gettext("Copied from %(plan)s.") % {"plan": original}
        self.log_addition(request, plan, done)
        messages.success(request, done)
        return HttpResponseRedirect(self.url("plan_change", plan.pk))

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        # Django would load and list every one of the assignments.
        held = primary(Assignment).filter(plan__in=list(objs))[:10]
        if protected := [f"{Assignment._meta.verbose_name}: {row}" for row in held.select_related("plan")]:
            return [], {}, set(), protected
        return super().get_deleted_objects(objs, request)


def _cell(rule: Rule, plan: Plan) -> dict[str, Any]:
    return {
        "rule": rule,
        "words": describe_spec(rule.spec),
        "source": "" if rule.plan == plan.slug else describe_source(rule),
    }
