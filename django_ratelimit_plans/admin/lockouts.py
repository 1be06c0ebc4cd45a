"""Current login locks, each with a button that lifts it."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext

from ..core.errors import StoreError
from ..identity.subjects import user_labels
from ..login.locks import ALL_LOCKS, current_locks, index_of, indexed_locks, lift
from ..models import Customer, Lockout, LoginRule
from ..reports.formatting import rough_duration
from .base import BaseAdmin, PageAdmin, log_action

MAX_LOCKS = 200


class LockoutAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            self.page_route("", "changelist", self.show),
            self.button_route("unlock/", "unlock", self.unlock, "unlock_login"),
        ]

    def show(self, request: HttpRequest) -> HttpResponse:
        locks = lock_rows(self, count=MAX_LOCKS)
        return self.page(
            request, "lockouts", gettext("Current lockouts"), locks=locks, full=len(locks or ()) == MAX_LOCKS
        )

    def unlock(self, request: HttpRequest) -> HttpResponse:
        customer = request.POST.get("customer", "")
        try:
            listed = indexed_locks(index_of(customer) if customer else ALL_LOCKS)
            locks = [lock for lock in listed if lock.key == request.POST.get("key")]
            lift(locks)
        except StoreError:
            messages.error(request, gettext("Nothing was unlocked."))
        else:
            if locks:
                subject = locks[0].account or locks[0].client or gettext("an unknown name")
                name = user_labels([subject]).get(subject, subject)
                model = Customer if locks[0].account or locks[0].client else Lockout
                log_action(
                    request, model, subject, name, gettext("Unlocked logins for %(name)s.") % {"name": name}
                )
            else:
                messages.info(request, gettext("That lock has already ended."))
        return HttpResponseRedirect(
            self.url("customer_change", customer) if customer else self.url("lockout_changelist")
        )


def lock_rows(page: BaseAdmin, index: str = ALL_LOCKS, count: int = MAX_LOCKS) -> list[dict[str, Any]] | None:
    """For locks.html. None while Redis is down."""
    try:
        locks = current_locks(index, count)
    except StoreError:
        return None
    names = user_labels(lock.account for lock, _ in locks)
    unknown = gettext("an unknown name")
    return [
        {
            "key": lock.key,
            "account": page.customer_link(lock.account, names.get(lock.account, ""))
            if lock.account or not lock.tag
            else unknown,
            "address": page.customer_link(lock.client, lock.client.removeprefix("ip:")),
            "per": LoginRule.Per(lock.per).label,
            "left": rough_duration(seconds),
        }
        for lock, seconds in locks
    ]
