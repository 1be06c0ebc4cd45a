"""The pages of plans: a table that compares them, a form with their limits, and a button that copies one."""

from datetime import timedelta
from itertools import combinations, count
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.models import LogEntry
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.urls import URLPattern
from django.utils import timezone
from django.utils.translation import gettext

from ...identity.users import labels_of
from ...models import Limit, Plan
from ...models.base import primary
from ...models.customers import assignments_that_need, clear_ended_assignments
from ...models.describing import describe_key
from ...rules.impact import Snapshot
from ...rules.lint import unreached_names
from ...rules.wording import describe_rule, describe_source
from ..base import content_type_of, has_perms
from .confirming import show_impact_of_deleting
from .editing import RulesAdmin
from .limits import InlineLimitForm

DOUBLE_CLICK = timedelta(seconds=3)
MAX_NAMED = 10


class LimitFormSet(forms.BaseInlineFormSet):  # type: ignore[type-arg]
    def clean(self) -> None:
        """Checks the edited limits against each other. Each form has checked only against the stored ones."""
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
    form = InlineLimitForm
    formset = LimitFormSet
    fields = ["name", "rate", "endpoint", "per", "counts", "algorithm", "burst", "mode"]
    extra = 0
    show_change_link = True
    classes = ["rl-limits"]


class PlanAdmin(RulesAdmin):
    list_display = ["name", "slug", "default_for", "listed", "position"]
    list_editable = ["position"]
    fields = ["name", "slug", "default_for", "position", "listed", "description"]
    inlines = [LimitInline]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.edit_route("copy", self.copy, "add_plan", "add_limit"),
            *super().get_urls(),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        snapshot = (
            Snapshot.of_database()
        )  # this worker's cache may not have the edit that has just been saved
        plans, stored = snapshot.plans, snapshot.book.stored
        table, unreached = [], unreached_names(snapshot.limits)
        for name, same_name in sorted(stored.by_name.items()):
            cells = [
                [
                    {
                        "rule": rule,
                        "words": describe_rule(rule),
                        "source": "" if rule.plan == plan.slug else describe_source(rule),
                    }
                    for rule in stored.for_plan([name], plan.slug, plan.default_for == "anonymous")
                ]
                for plan in plans
            ]
            first, is_lifted = same_name[0], name in snapshot.book.everywhere.exempt_limit_names
            table.append((first, describe_key(first.per.text), is_lifted, name in unreached, cells))
        return super().changelist_view(request, {"plans": plans, "table": table, **(extra_context or {})})

    def copy(self, request: HttpRequest, pk: int) -> HttpResponse:
        original = get_object_or_404(primary(Plan), pk=pk)
        done = gettext("Copied from %(plan)s.") % {"plan": original}
        plan = _recent_copy(request, done)
        if plan is None:
            plan = _copy_of(original)
            self.log_addition(request, plan, done)
        messages.success(request, done)
        for limit in primary(Limit).filter(plan=plan).exclude(message=""):
            text = gettext("“%(name)s” tells refused customers: “%(message)s”. Check that it fits this plan.")
            messages.warning(request, text % {"name": limit.name, "message": limit.message})
        return HttpResponseRedirect(self.url("plan_change", plan.pk))

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        # Django would load and list every one of the assignments, and count the trials that have ended.
        held = assignments_that_need(objs)
        if ids := list(held.order_by("pk").values_list("subject", flat=True)[:MAX_NAMED]):
            text = gettext(
                "Customers have this plan, or will. Give each another plan on their page, "
                "or untick “listed” on the plan, which hides it and lets them keep it."
            )
            messages.warning(request, text)
            labels = labels_of(ids) if has_perms(request, "view_customer") else {}
            return (
                [],
                {},
                set(),
                [self.customer_link(each, labels.get(each)) for each in dict.fromkeys(ids)],
            )
        show_impact_of_deleting(request, objs)
        listed, counts, missing, _ = admin.ModelAdmin.get_deleted_objects(self, objs, request)
        return listed, counts, missing, []

    def delete_model(self, request: HttpRequest, obj: Plan) -> None:
        clear_ended_assignments([obj])
        super().delete_model(request, obj)

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        clear_ended_assignments(queryset)
        super().delete_queryset(request, queryset)


def _recent_copy(request: Any, message: str) -> Plan | None:
    """The copy that this person has made in the last seconds, so that a double click copies only once."""
    recent = primary(LogEntry).filter(user=request.user.pk, action_time__gte=timezone.now() - DOUBLE_CLICK)
    entry = recent.filter(content_type=content_type_of(Plan), change_message=message).first()
    found: Plan | None = entry and primary(Plan).filter(pk=entry.object_id).first()
    return found


def _copy_of(original: Plan) -> Plan:
    taken = set(primary(Plan).values_list("slug", flat=True))
    slugs = (f"{original.slug[:40]}-copy{n if n > 1 else ''}" for n in count(1))
    # The copy is not listed, so that a draft stays off the pricing page.
    plan = Plan(
        slug=next(each for each in slugs if each not in taken), listed=False, description=original.description
    )
    plan.save()
    for limit in primary(Limit).filter(plan=original):
        limit.pk, limit.plan, limit._state.adding = None, plan, True
        limit.save()
    return plan
