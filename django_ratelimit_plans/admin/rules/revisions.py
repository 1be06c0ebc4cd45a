"""The pages of changes to the rules, with the buttons that put one back."""

from functools import partial
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext

from ...billing.undoing import put_back
from ...db.times import to_datetime
from ...models import Revision
from ...rules.impact import Change
from ...rules.revisions.states import CannotPutBack
from ...rules.revisions.tracking import newest_revisions, record_untracked_edits
from ...rules.revisions.wording import describe_change, describe_origin
from ..base import BaseAdmin, PageAdmin, has_perms, log_action, whole_number
from .confirming import with_impact

PAGE_SIZE = 25
MAX_CHANGES = 1000  # on one revision's page


class RevisionAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            self.page_route("", "changelist", self.show_list),
            self.page_route("<int:number>/change/", "change", self.show),
            *(
                self.button_route(
                    f"<int:number>/{name}/", name, partial(self.put_back, name), "restore_revision"
                )
                for name in ("undo", "restore")
            ),
        ]

    def show_list(self, request: HttpRequest) -> HttpResponse:
        record_untracked_edits()
        return show_revisions(self, request, gettext("Changes to the rules"))

    def show(self, request: HttpRequest, number: int) -> HttpResponse:
        found = newest_revisions(1, whole_number(number) + 1, changes_each=MAX_CHANGES)
        if not found or found[0].number != number:
            raise Http404
        title = gettext("Change %(number)d") % {"number": number}
        (row,) = revision_rows(self, found)
        return self.page(request, "revision", title, row=row, is_ticked="correct_usage" in request.GET)

    def put_back(self, how: str, request: HttpRequest, number: int) -> HttpResponse:
        """Answers the buttons of a revision. `how` is "undo" or "restore"."""
        corrects_usage = "correct_usage" in request.POST
        if corrects_usage and not has_perms(request, "correct_usage"):
            raise PermissionDenied
        reported: list[Change] = []

        def edit() -> HttpResponse:
            reported.extend(put_back(number, is_undo=how == "undo", corrects_usage=corrects_usage))
            if not reported:
                messages.info(request, gettext("The rules are like that already, so nothing was changed."))
            else:
                done = (
                    gettext("Undid change %(number)d.")
                    if how == "undo"
                    else gettext("Went back to change %(number)d.")
                )
                title = gettext("Change %(number)d") % {"number": number}
                log_action(request, Revision, str(number), title, done % {"number": number})
            return HttpResponseRedirect(self.own_url("changelist"))

        back = self.own_url("change", number) + ("?correct_usage" if corrects_usage else "")
        try:
            return with_impact(self, request, edit, reported, back=back)
        except CannotPutBack as error:
            messages.error(request, gettext("Nothing was changed. %(reason)s") % {"reason": error})
            return HttpResponseRedirect(self.own_url("changelist"))


def show_revisions(
    admin: BaseAdmin, request: HttpRequest, title: str, changes: Any = None, **context: Any
) -> HttpResponse:
    """Renders one page of revisions. `changes`, a queryset of RuleChange, narrows it to theirs."""
    found = newest_revisions(PAGE_SIZE + 1, whole_number(request.GET.get("before")), changes)
    older = found[PAGE_SIZE - 1].number if len(found) > PAGE_SIZE else None
    rows = revision_rows(admin, found[:PAGE_SIZE])
    return admin.page(request, "revisions", title, revisions=rows, older=older, **context)


def revision_rows(admin: BaseAdmin, revisions: list[Any]) -> list[dict[str, Any]]:
    return [
        {
            "revision": each,
            "url": admin.url("revision_change", each.number),
            "time": to_datetime(each.at),
            "origin": describe_origin(each),
            "lines": [describe_change(change) for change in each.shown],
        }
        for each in revisions
    ]
