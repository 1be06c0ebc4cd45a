"""Showing what an edit of the rules will do, asking first if it could hurt, and keeping it as a revision.

The edit is made in a transaction, whichever form or button it comes from. The rules before and after it are
compared, and if that needs confirming, the transaction is rolled back and the same form is offered again.
"""

from collections.abc import Callable, Sequence

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext

from ...core.text import digest
from ...models import Revision
from ...rules.impact import Change, Snapshot, compare
from ...rules.revisions.tracking import revising
from ..base import CONFIRMED, GOING_BACK, BaseAdmin, has_perms, one_at_a_time, username_of

MAX_MESSAGES = 20
MAX_CUSTOMERS = 20


class _NotConfirmed(Exception):
    """Raised to roll back an edit that the person has yet to confirm."""


def with_impact(
    admin: BaseAdmin,
    request: HttpRequest,
    edit: Callable[[], HttpResponse],
    reported: Sequence[Change] = (),
    *,
    has_form: bool = False,
    back: str = "",
) -> HttpResponse:
    """Runs `edit` and keeps it as a revision, or rolls it back and asks first if it is risky.

    `edit` may append its own description of what it did to `reported`. If it does, the person is always
    asked. With `has_form`, "No" comes back here with GOING_BACK, and `edit` then only shows its form.
    Otherwise "No" leads to the URL `back`, or by default to the list.
    """
    if request.method != "POST" or (has_form and GOING_BACK in request.POST):
        return edit()
    confirmed = {request.POST.get(CONFIRMED), "post" in request.POST and request.session.pop(CONFIRMED, None)}
    try:
        with one_at_a_time(), revising(Revision.Source.ADMIN, username_of(request)) as draft:
            before = Snapshot.of_database()
            response = edit()
            changes = compare(before, Snapshot.of_database())
            is_risky = any(change.is_risky for change in changes)
            if (reported or is_risky) and _token(changes, reported) not in confirmed:
                raise _NotConfirmed
            draft.impact += [change.text for change in changes]
    except _NotConfirmed:
        back = "" if has_form else back or admin.own_url("changelist")
        return admin.ask(
            request, _lines(admin, request, [*reported, *changes]), _token(changes, reported), back
        )
    _show_changes(request, changes)
    return response


def show_impact_of_deleting(request: HttpRequest, rows: Sequence[object]) -> None:
    """Puts the impact of a delete on Django's own confirmation page, so that nobody is asked twice."""
    if "post" not in request.POST:
        before = Snapshot.of_database()
        changes = compare(before, before.without(rows))
        request.session[CONFIRMED] = _token(changes)
        _show_changes(request, changes, with_names=has_perms(request, "view_customer"))


def _lines(admin: BaseAdmin, request: HttpRequest, changes: list[Change]) -> list[dict[str, object]]:
    may_name = has_perms(request, "view_customer")
    return [
        {
            "text": change.text,
            "is_risky": change.is_risky,
            "customers": [
                (admin.customer_link(subject_id, label), detail)
                for subject_id, label, detail in change.customers[: MAX_CUSTOMERS * may_name]
            ],
            "more": max(len(change.customers) - MAX_CUSTOMERS, 0) * may_name,
        }
        for change in changes
    ]


def _token(changes: Sequence[Change], reported: Sequence[Change] = ()) -> str:
    """A digest of the changes that need confirming, so that a confirmation covers only what was shown.

    It leaves out the numbers of customers, which may change while the person reads the page.
    """
    return digest(
        *(each.about or each.text for each in (*reported, *(each for each in changes if each.is_risky)))
    )


def _show_changes(request: HttpRequest, changes: list[Change], *, with_names: bool = False) -> None:
    for change in changes[:MAX_MESSAGES]:
        names = ", ".join(label or subject_id for subject_id, label, _ in change.customers if with_names)
        text = gettext("%(text)s (among them: %(names)s)") % {"text": change.text, "names": names}
        level = messages.WARNING if change.is_risky else messages.INFO
        messages.add_message(request, level, text if names else change.text)
    if len(changes) > MAX_MESSAGES:
        messages.info(
            request, gettext("There are %(count)d more changes.") % {"count": len(changes) - MAX_MESSAGES}
        )
