"""Login rules."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...models import LoginRule, Violation
from ...models.base import primary
from ...models.describing import describe_duration
from ...rules.login_rules import parse_login_rule
from ..shadow import ShadowAdmin


class LoginRuleAdmin(ShadowAdmin):
    list_display = ["__str__", "lock_length", "short_mode"]
    twin_fields = ["per", "action"]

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
        if rule.lockout == rule.max_lockout:
            return describe_duration(rule.lockout)
        return gettext("%(first)s, doubling up to %(longest)s") % {
            "first": describe_duration(rule.lockout),
            "longest": describe_duration(rule.max_lockout),
        }

    def refusals(self, rule: LoginRule) -> Any:
        return primary(Violation).filter(shadow_id=parse_login_rule(rule).shadow_id)
