"""RulesAdmin: what the pages of plans, endpoints, limits, login rules and ban rules share.

Every edit goes through with_impact(). A form also remembers the latest revision at the time that it was
opened, so that saving it cannot overwrite what somebody else has changed since.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib.admin.models import LogEntry
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext

from ...db.times import to_datetime
from ...models import Revision
from ...models.base import primary
from ...rules.loading import read_version
from ...rules.revisions.states import stored_state
from ...rules.revisions.tracking import changes_to, newest_revisions, record_untracked_edits
from ..base import GOING_BACK, BaseAdmin, content_type_of, whole_number
from .confirming import show_impact_of_deleting, with_impact
from .revisions import revision_rows, show_revisions

OPENED_ON = "_opened_on"  # the hidden field with the latest revision's number when the form was opened


class _Overtaken(Exception):
    """Raised to roll back an edit, because somebody has changed the same rows since its form was opened."""


class RulesAdmin(BaseAdmin):
    def edit_route(self, name: str, edit: Callable[..., HttpResponse], *permissions: str) -> URLPattern:
        """The URL <pk>/<name>/, for a button that changes the rules. It asks first if that could hurt."""
        return self.button_route(
            f"<int:pk>/{name}/",
            name,
            lambda request, pk: with_impact(self, request, partial(edit, request, pk)),
            *permissions,
        )

    def changeform_view(
        self, request: HttpRequest, object_id: Any = None, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if request.method != "POST":
            record_untracked_edits()
        opened_on = request.POST.get(OPENED_ON) if request.method == "POST" else read_version()
        context = {"opened_on": opened_on, **(extra_context or {})}
        edit: Any = partial(super().changeform_view, request, object_id, form_url, context)
        missed = changes_to(self.model, whole_number(object_id)).filter(revision__gt=whole_number(opened_on))
        is_saving = request.POST.get(OPENED_ON) and GOING_BACK not in request.POST
        if is_saving and self.has_change_permission(request):
            edit = partial(_unless_overtaken, edit, missed)
        try:
            return with_impact(self, request, edit, has_form=True)
        except _Overtaken:
            record_untracked_edits()
            rows = revision_rows(self, newest_revisions(20, changes=missed))
            return self.unsaved_page(request, "overtaken", gettext("Nothing has been saved"), revisions=rows)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        form: Any = super().get_form(request, obj, change, **kwargs)  # a new class for each request
        if GOING_BACK in request.POST:
            form.is_valid = lambda _: False  # Django then shows the form as it was posted, and saves nothing
        return form

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if request.method != "POST":
            record_untracked_edits()
        return with_impact(self, request, partial(super().changelist_view, request, extra_context))

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return with_impact(self, request, partial(super().delete_view, request, *args, **kwargs))

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        found = super().get_deleted_objects(objs, request)
        *_, protected = found
        if not protected:
            show_impact_of_deleting(request, objs)
        return found

    def history_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        if not self.has_view_or_change_permission(request):
            raise PermissionDenied
        record_untracked_edits()
        row = self.get_object(request, object_id)
        changes = changes_to(self.model, whole_number(object_id), with_limits=True)
        if row is None and not changes.exists():
            raise Http404
        # Edits from before the first revision are only in Django's own log.
        entries = primary(LogEntry).filter(content_type=content_type_of(self.model), object_id=object_id)
        began = primary(Revision).filter(pk=1, source=Revision.Source.FOUND).first()
        earlier = (
            entries.filter(action_time__lt=to_datetime(began.at)).select_related("user") if began else ()
        )
        title = gettext("History of %(rule)s") % {"rule": row or self.opts.verbose_name}
        return show_revisions(self, request, title, changes, earlier=earlier[:100])


def _unless_overtaken(edit: Callable[[], HttpResponse], missed: Any) -> HttpResponse:
    """Runs the edit, and raises _Overtaken if it would overwrite any of the `missed` changes.

    A form that changes nothing may pass, as the second request of a double click does.
    """
    if not missed.exists():
        return edit()
    if missed.filter(after__isnull=True).exists():  # the row has been deleted
        raise _Overtaken
    before, response = stored_state(), edit()
    if stored_state() != before or response.status_code == 200:
        raise _Overtaken
    return response
