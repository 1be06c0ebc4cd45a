"""The review of a rule that runs in shadow, and the button that enforces it."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import Max, Min, Sum
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.urls import URLPattern
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..models.base import primary
from .base import has_perms, link
from .rules.editing import RulesAdmin

MAX_SUBJECTS = 200


class ShadowAdmin(RulesAdmin):
    """The admin of a kind of rule that can run in shadow: limits, login rules and ban rules."""

    readonly_fields = ["shadow_report"]
    twin_fields: list[str]  # what a shadow rule has in common with the enforced one that it would replace

    def get_urls(self) -> list[URLPattern]:
        return [
            self.page_route("<int:pk>/shadow/", "shadow", self.review, "view_violation"),
            self.edit_route("enforce", self.enforce, f"change_{self.opts.model_name}"),
            *super().get_urls(),
        ]

    def refusals(self, rule: Any) -> Any:
        """The violations that the rule has logged in its current form."""
        raise NotImplementedError

    def enforced_rule(self, rule: Any) -> Any:
        """The rule that this shadow rule would replace, or None."""
        shared = {name: getattr(rule, name) for name in self.twin_fields}
        return rule.others().filter(**shared, mode__in=["enforce", "soft"]).first()

    def why_nobody_meets(self, rule: Any) -> str:
        """A hook for a sentence that says that the rule reaches nobody, if that is so."""
        return ""

    @admin.display(description=_("report"))
    def shadow_report(self, rule: Any) -> str:
        if not rule.pk or rule.mode != "shadow":
            return "-"
        return link(self.own_url("shadow", rule.pk), gettext("Who would have been refused?"))

    @admin.display(description=_("mode"), ordering="mode")
    def short_mode(self, rule: Any) -> str:
        if rule.mode != "shadow":
            return str(rule.get_mode_display())
        return link(self.own_url("shadow", rule.pk), gettext("Watch only"))

    def review(self, request: HttpRequest, pk: int) -> HttpResponse:
        rule = get_object_or_404(primary(self.model), pk=pk, mode="shadow")
        refusals = self.refusals(rule).filter(shadow=True).values("subject")
        totals = refusals.annotate(
            total=Sum("count"), name=Max("label"), first=Min("first_seen"), last=Max("last_seen")
        )
        rows = list(totals.order_by("-total", "subject")[:MAX_SUBJECTS])
        return self.page(
            request,
            "shadow",
            gettext("Watching only: %(rule)s") % {"rule": rule},
            refused=[(self.customer_link(row["subject"], row["name"]), row) for row in rows],
            total=len(rows) == MAX_SUBJECTS and refusals.distinct().count(),
            since=getattr(rule, "shadow_since", None),
            reaches_nobody=self.why_nobody_meets(rule),
            twin=self.enforced_rule(rule),
            enforce_url=has_perms(request, f"change_{self.opts.model_name}") and self.own_url("enforce", pk),
        )

    def take_over(self, rule: Any, enforced: Any) -> None:
        """A hook to copy fields to the shadow rule from the enforced rule that it is about to replace."""

    def enforce(self, request: HttpRequest, pk: int) -> HttpResponse:
        rule = get_object_or_404(primary(self.model).exclude(mode="off"), pk=pk)
        done = gettext("%(rule)s is now enforced.") % {"rule": rule}
        if rule.mode == "shadow":  # on the second request of a double click, it is enforced already
            rule.mode = "enforce"
            if enforced := self.enforced_rule(rule):
                self.take_over(rule, enforced)
                self.log_deletions(request, [enforced])  # type: ignore[arg-type]
                enforced.delete()
            rule.save()
            self.log_change(request, rule, done)
        if not self.why_nobody_meets(rule):  # otherwise the edit's impact says that, and this would mislead
            messages.success(request, done)
        return HttpResponseRedirect(self.own_url("changelist"))
