"""The pages of plans: the grid of their limits, each one's form, and a button that copies one."""

from datetime import timedelta
from functools import partial
from itertools import count
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.models import LogEntry
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.urls import URLPattern
from django.utils import timezone
from django.utils.translation import gettext

from ...identity.users import labels_of
from ...models import Limit, Plan
from ...models.base import primary
from ...models.customers import assignments_that_need, clear_ended_assignments
from ..base import GOING_BACK, content_type_of, has_perms
from .confirming import show_impact_of_deleting, with_impact
from .editing import RulesAdmin
from .grid import Grid

DOUBLE_CLICK = timedelta(seconds=3)
MAX_NAMED = 10
MAX_CELLS = 400  # on one page; each is two fields, and by default Django refuses a form of over 1,000


class PlanAdmin(RulesAdmin):
    fields = ["name", "slug", "default_for", "position", "listed", "description"]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.page_route(
                "",
                "changelist",
                lambda request: with_impact(self, request, partial(self.grid, request), has_form=True),
            ),
            self.edit_route("copy", self.copy, "add_plan", "add_limit"),
            *super().get_urls(),
        ]

    def grid(self, request: HttpRequest) -> HttpResponse:
        """Shows the grid. For a POST it saves all the cells that were changed, or if any is faulty, none."""
        grid = Grid(request)
        edits = grid.read_form()
        if request.method != "POST" or grid.errors or GOING_BACK in request.POST:
            per_page = max(MAX_CELLS // (len(grid.columns) or 1), 1)
            names = Paginator(sorted(grid.cells), per_page).get_page(request.GET.get("page"))
            rows = [grid.row(name) for name in names]
            return self.page(request, "plan/grid", gettext("Plans"), grid=grid, names=names, rows=rows)
        done = gettext("The plans have been saved.")
        # Deletions come last, since a new limit takes its counters and former names from one that is there.
        for cell, limit in sorted(edits, key=lambda edit: not edit[0].typed):
            if cell.typed:
                limit.save()
                (self.log_change if cell.own else self.log_addition)(request, limit, done)
            else:
                self.log_deletions(request, [limit])  # type: ignore[arg-type]
                limit.delete()
        messages.success(request, done if edits else gettext("There was nothing new to save."))
        return HttpResponseRedirect(request.get_full_path())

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
