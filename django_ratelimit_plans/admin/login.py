"""Login rules, and the login locks in force, each with a button that lifts it."""

from contextlib import suppress
from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..core.errors import StoreError
from ..identity.users import user_labels
from ..login.locks import ALL_LOCKS, Lock, current_locks, index_of, indexed_locks, lift
from ..login.status import locks_in_the_way
from ..models import Customer, Lockout, LoginRule, Violation
from ..models.base import primary
from ..models.describing import describe_duration, rough_duration
from ..rules.parsing import parse_login_rule
from .base import BaseAdmin, PageAdmin, log_action
from .shadow import ShadowAdmin

MAX_LOCKS = 200


class LoginRuleAdmin(ShadowAdmin):
    list_display = ["__str__", "lock_length", "short_mode"]
    twin_fields = ["per", "action"]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        """On a new rule, admin.css hides the lock's fields once a CAPTCHA is chosen."""
        lengths = [] if obj and obj.action == "challenge" else ["lockout", "max_lockout"]
        about = gettext(
            "Rules that count by address alone or by username alone never stop a browser or an address from "
            "which that user has logged in before, provided that a lock by username and address is enforced."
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

    @admin.display(description=_("length of a lock"))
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


class LockoutAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            self.page_route("", "changelist", self.show),
            self.button_route("unlock/", "unlock", self.unlock, "unlock_login"),
        ]

    def show(self, request: HttpRequest) -> HttpResponse:
        locks = current_lock_rows(self, count=MAX_LOCKS)
        return self.page(
            request, "lockouts", gettext("Current lockouts"), locks=locks, full=len(locks or ()) == MAX_LOCKS
        )

    def unlock(self, request: HttpRequest) -> HttpResponse:
        customer, owner = request.POST.get("customer", ""), request.POST.get("owner", "")
        try:
            listed = indexed_locks(index_of(owner) if owner else ALL_LOCKS)
            if lock := next((each for each in listed if each.key == request.POST.get("key")), None):
                lift(lock)
                _report_lifted(request, lock)
            else:
                messages.info(request, gettext("That lock has already ended."))
        except StoreError:
            messages.error(request, gettext("Nothing was unlocked."))
        return HttpResponseRedirect(
            self.url("customer_change", customer) if customer else self.url("lockout_changelist")
        )


def current_lock_rows(page: BaseAdmin, count: int) -> list[dict[str, Any]] | None:
    """The rows for up to `count` of the site's locks, or None while the store is down."""
    try:
        # Several locks of one account are listed as one, so more are read than are shown.
        return lock_rows(page, current_locks(ALL_LOCKS, 2 * count)[:count])
    except StoreError:
        return None


def lock_rows(page: BaseAdmin, locks: list[tuple[Lock, int]]) -> list[dict[str, Any]]:
    """The rows for locks.html. Each lock comes with the seconds that it has left."""
    names = user_labels(lock.account for lock, _ in locks)
    unknown = gettext("an unknown name")
    return [
        {
            "key": lock.key,
            "owner": lock.account or lock.tag or lock.client,  # whose index it is in
            "account": page.customer_link(lock.account, names.get(lock.account, ""))
            if lock.account
            else (unknown if lock.tag else gettext("everybody")),
            "address": page.customer_link(lock.client, lock.client.removeprefix("ip:"))
            if lock.client
            else gettext("any new device"),
            "per": _rule_of(lock),
            "left": rough_duration(seconds),
        }
        for lock, seconds in locks
    ]


def _report_lifted(request: HttpRequest, lock: Lock) -> None:
    """Logs that the lock was lifted, and names any other locks that still stop the same login."""
    subject = lock.account or lock.client or gettext("an unknown name")
    name = user_labels([subject]).get(subject, subject)
    done = gettext("Unlocked logins for %(name)s.") % {"name": name}
    with suppress(StoreError):
        if left := locks_in_the_way(lock.account or lock.tag, lock.client):
            remaining = "; ".join(
                f"{_rule_of(each)} {each.client.removeprefix('ip:')}".strip() for each, _ in left
            )
            text = gettext("Lifted that lock on %(name)s. These remain: %(locks)s.")
            done = text % {"name": name, "locks": remaining}
    log_action(request, Customer if lock.account or lock.client else Lockout, subject, name, done)


def _rule_of(lock: Lock) -> str:
    per = str(LoginRule.Per(lock.per).label)
    return per if lock.action == "lock" else f"{per} (CAPTCHA)"
