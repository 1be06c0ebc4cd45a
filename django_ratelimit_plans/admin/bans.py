"""Ban rules, and the bans in force, each with a button that lifts it."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..adapters.frameworks import has_our_middleware
from ..bans import banning
from ..bans.gate import live_bans
from ..core.text import printable
from ..identity.requests import comes_through_untrusted_proxy
from ..models import BanRule, Customer, Violation
from ..models.base import primary
from ..models.describing import describe_duration, describe_rate
from ..rules.parsing import parse_ban_rule
from .base import BaseAdmin, PageAdmin, log_action, search_subjects
from .shadow import ShadowAdmin

MAX_BANS = 200


class BanRuleAdmin(ShadowAdmin):
    list_display = ["name", "where", "on", "rate_in_words", "per", "length", "short_mode"]
    search_fields = ["name"]
    list_select_related = ["endpoint"]
    fields = ["name", "endpoint", "on", "rate", "per", "duration", "max_duration", "mode", "shadow_report"]
    twin_fields = ["name"]

    @admin.display(description=_("endpoint"), ordering="endpoint")
    def where(self, rule: BanRule) -> str:
        return str(rule.endpoint or gettext("the whole site"))

    @admin.display(description=_("errors before a ban"))
    def rate_in_words(self, rule: BanRule) -> str:
        return describe_rate(rule.rate)

    @admin.display(description=_("duration"))
    def length(self, rule: BanRule) -> str:
        return " \N{EN DASH} ".join(
            describe_duration(each) for each in (rule.duration, rule.max_duration) if each
        )

    def save_model(self, request: HttpRequest, obj: BanRule, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if not has_our_middleware():
            messages.warning(request, gettext("Ban rules need RateLimitMiddleware, which is not installed."))
        elif comes_through_untrusted_proxy(request.META):
            text = gettext(
                "Your own request came through a proxy that is not trusted. A ban on its address would stop "
                "everyone behind it. The overview has the fix."
            )
            messages.warning(request, text)

    def refusals(self, rule: BanRule) -> Any:
        return primary(Violation).filter(shadow_id=parse_ban_rule(rule).shadow_id)


class BanAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            self.page_route("", "changelist", self.show),
            self.button_route("<int:pk>/lift/", "lift", self.lift, "delete_accessrule"),
        ]

    def show(self, request: HttpRequest) -> HttpResponse:
        text, rows = printable(request.GET.get("q", "").strip(), 300), live_bans()
        if text:
            rows = rows.filter(Q(subject__in=search_subjects(request, text)) | Q(rule__name__icontains=text))
        listed = ban_rows(self, rows, MAX_BANS)
        total = rows.count() if len(listed) == MAX_BANS else 0
        return self.page(request, "bans", gettext("Current bans"), bans=listed, total=total, text=text)

    def lift(self, request: HttpRequest, pk: int) -> HttpResponse:
        if ban := live_bans().filter(pk=pk).select_related("rule").first():
            banning.lift([ban])
            values = {"name": ban, "rule": ban.rule}
            done = gettext("Lifted the ban on %(name)s by the rule “%(rule)s”.") % values
            log_action(request, Customer, ban.subject, str(ban), done)
            if live_bans().filter(subject=ban.subject).exists():
                messages.warning(request, gettext("Another rule still bans %(name)s.") % values)
        else:
            messages.info(request, gettext("That ban has already ended."))
        customer = request.POST.get("customer")
        return HttpResponseRedirect(
            self.url("customer_change", customer) if customer else self.url("ban_changelist")
        )


def ban_rows(page: BaseAdmin, rows: Any, count: int) -> list[tuple[str, Any]]:
    """The rows for ban_list.html: the newest `count` of those bans, each with a link to its customer."""
    newest = rows.select_related("rule").order_by("-pk")[:count]
    return [(page.customer_link(ban.subject, ban.label), ban) for ban in newest]
