"""Showing what an edit of plans, endpoints or limits will do, and asking first if it could hurt.

The edit is made in a transaction, whichever form or button it comes from. The rules before and after it are
compared, and if that needs confirming, the transaction is rolled back and the same form is offered again.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext

from ...core.text import digest
from ...rules.impact import Change, Snapshot, compare
from ..base import BaseAdmin, one_at_a_time

CONFIRMED = "_confirmed_impact"
MAX_MESSAGES = 20


class _NotConfirmed(Exception):
    """It rolls the edit back."""

    def __init__(self, changes: list[Change]) -> None:
        self.changes = changes


class RulesAdmin(BaseAdmin):
    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return self.with_impact(request, partial(super().changeform_view, request, *args, **kwargs))

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return self.with_impact(request, partial(super().delete_view, request, *args, **kwargs))

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return self.with_impact(request, partial(super().changelist_view, request, extra_context))

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        found = super().get_deleted_objects(objs, request)
        *_, protected = found
        if not protected:
            self.show_impact_of_deleting(request, objs)
        return found

    def show_impact_of_deleting(self, request: HttpRequest, rows: Any) -> None:
        """Django's own page asks before a delete, so the impact goes there, and is not asked about twice."""
        if "post" not in request.POST:
            before = Snapshot.of_database()
            changes = compare(before, before.without(rows))
            request.session[CONFIRMED] = _token(changes)
            _tell(request, changes, messages.WARNING)

    def with_impact(self, request: HttpRequest, edit: Callable[[], HttpResponse]) -> HttpResponse:
        if request.method != "POST":
            return edit()
        confirmed = {
            request.POST.get(CONFIRMED),
            "post" in request.POST and request.session.pop(CONFIRMED, None),
        }
        try:
            with one_at_a_time():
                before = Snapshot.of_database()
                response = edit()
                changes = compare(before, Snapshot.of_database())
                if any(change.is_risky for change in changes) and _token(changes) not in confirmed:
                    raise _NotConfirmed(changes)
        except _NotConfirmed as waiting:
            return self._ask(request, waiting.changes)
        _tell(request, changes)
        return response

    def _ask(self, request: HttpRequest, changes: list[Change]) -> HttpResponse:
        list(messages.get_messages(request))  # one says that the edit was saved, so none is kept or shown
        skipped = ("csrfmiddlewaretoken", CONFIRMED)
        fields = [
            (name, value) for name, values in request.POST.lists() if name not in skipped for value in values
        ]
        fields.append((CONFIRMED, _token(changes)))
        return self.page(
            request,
            "confirm",
            gettext("Nothing has been saved yet"),
            changes=changes,
            fields=fields,
            messages=[],
        )


def _token(changes: list[Change]) -> str:
    """Stands for what was shown. The counts of customers are left out, as they may move meanwhile."""
    return digest(*(change.about or change.text for change in changes if change.is_risky))


def _tell(request: HttpRequest, changes: list[Change], level: int = messages.INFO) -> None:
    for change in changes[:MAX_MESSAGES]:
        messages.add_message(request, messages.WARNING if change.is_risky else level, change.text)
    if len(changes) > MAX_MESSAGES:
        messages.info(
            request, gettext("There are %(count)d more changes.") % {"count": len(changes) - MAX_MESSAGES}
        )
