"""Current login locks, each with a button that lifts it."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext

from ..identity.subject import user_labels
from ..login.locks import ALL, board_of, current_locks, lift, pinned
from ..models import Customer, Lockout, LoginRule
from ..stores import StoreError
from ..stores.base import BOARD_SIZE
from ..wording import roughly
from .base import BaseAdmin, PageAdmin, record

MOST = 200


class LockoutAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("", "changelist", self.show),
            self.button("unlock/", "unlock", self.unlock, "unlock_login"),
        ]

    def show(self, request: HttpRequest) -> HttpResponse:
        locks = lock_rows(self, most=MOST)
        return self.page(
            request, "lockouts", gettext("Current lockouts"), locks=locks, full=len(locks or ()) == MOST
        )

    def unlock(self, request: HttpRequest) -> HttpResponse:
        customer = request.POST.get("customer", "")
        try:
            listed = pinned(board_of(customer) if customer else ALL, BOARD_SIZE)
            locks = [lock for lock in listed if lock.key == request.POST.get("key")]
            lift(locks)
        except StoreError:
            messages.error(request, gettext("Nothing was unlocked."))
        else:
            if locks:
                subject = locks[0].account or locks[0].client or gettext("an unknown name")
                name = user_labels([subject]).get(subject, subject)
                model = Customer if locks[0].account or locks[0].client else Lockout
                record(
                    request, model, subject, name, gettext("Unlocked logins for %(name)s.") % {"name": name}
                )
            else:
                messages.info(request, gettext("That lock has already ended."))
        return HttpResponseRedirect(
            self.url("customer_change", customer) if customer else self.url("lockout_changelist")
        )


def lock_rows(page: BaseAdmin, board: str = ALL, most: int = MOST) -> list[dict[str, Any]] | None:
    """For locks.html. None while Redis is down."""
    try:
        locks = current_locks(board, most)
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
            "left": roughly(seconds),
        }
        for lock, seconds in locks
    ]
