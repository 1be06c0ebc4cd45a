"""Violations for review: search, filters, review states and CSV export."""

import re
from collections.abc import Iterator
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME, ActionForm
from django.contrib.admin.models import CHANGE, LogEntry
from django.db.models import Case, Q, TextField, Value, When
from django.db.models.functions import Concat
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.text import Truncator
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...bans.gate import BLOCKED
from ...billing.export import csv_chunks, csv_response
from ...core import clock
from ...core.text import printable
from ...db.times import to_datetime
from ...insights.customers.events import LOGIN_NAMES, LOGIN_RULES, describe_logged_name
from ...insights.dry_run import path_on
from ...models import Violation
from ...rules.cache import rule_cache
from ...rules.names import limit_names
from ..base import (
    BaseAdmin,
    CappedPaginator,
    has_perms,
    link,
    log_action,
    nobody_may,
    search_subjects,
    username_of,
)

BATCH_SIZE = 500
_UNSAVED_NOTE = "ratelimit_unsaved_note"  # a key of the session
_DETAIL_FIELDS = [
    "limit_name",
    "endpoint",
    "subject",
    "label",
    "member",
    "member_label",
    "plan",
    "address",
    "method",
    "route",
    "first_seen",
    "last_seen",
    "count",
    "shadow",
]
_COLUMNS = [*_DETAIL_FIELDS, "state", "reviewer", "note"]


class LimitFilter(admin.SimpleListFilter):
    """Filters by limit. The choices come from the rules, since finding them in the log would read it all."""

    title, parameter_name = _("limit"), "limit"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        book = rule_cache.rulebook()
        rules = sorted({rule.name for rule in book.logins} | {rule.logged_as for rule in book.ban_rules})
        asked = [printable(value, 100) for value in request.GET.getlist("limit")]
        return [
            (name, describe_logged_name(name))
            for name in dict.fromkeys([*limit_names(), *rules, BLOCKED, Violation.OVERFLOW, *asked])
        ]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.filter(limit_name=printable(self.value(), 100)) if self.value() else queryset


class AgeFilter(admin.SimpleListFilter):
    title, parameter_name = _("time"), "hours"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("1", _("Last hour")), ("24", _("Last day")), ("168", _("Last week"))]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if (hours := self.value()) not in dict(self.lookup_choices):
            return queryset
        return queryset.filter(minute__gte=to_datetime(clock.now() - int(hours) * 3_600_000))


class ReviewForm(ActionForm):
    note = forms.CharField(
        label=_("Note"), required=False, max_length=2000, widget=forms.TextInput({"placeholder": _("Note")})
    )


class ViolationAdmin(BaseAdmin):
    list_display = ["last_seen", "customer", "limit", "count", "request", "review"]
    list_filter = ["state", "shadow", AgeFilter, LimitFilter]
    search_fields = ["subject"]
    search_help_text = _("A customer, an IP address, a limit as the list shows it, or words of a note.")
    action_form = ReviewForm
    paginator = CappedPaginator
    list_per_page = 50
    show_full_result_count = False
    ordering = ["-pk"]
    sortable_by = ()
    actions = ["mark_reviewed", "mark_ignored", "mark_new", "add_note", "export"]
    readonly_fields = ["customer", "limit", "why", *_DETAIL_FIELDS, "cost", "remaining", "reviewer"]
    fieldsets = [
        (None, {"fields": ["customer", "limit", "count", "cost", "remaining", "why"]}),
        (_("Review"), {"fields": ["state", "note", "reviewer"]}),
        (
            _("Details"),
            {
                "fields": [
                    name
                    for name in _DETAIL_FIELDS
                    if name not in ("limit_name", "count", "label", "member_label")
                ]
            },
        ),
    ]
    has_add_permission = has_delete_permission = nobody_may

    def has_export_permission(self, request: HttpRequest) -> bool:
        return has_perms(request, "export_violation")

    def changelist_view(self, request: Any, extra_context: Any = None) -> HttpResponse:
        """Django drops what was typed unless both an action and some rows are chosen."""
        if note := self._note(request):
            request.POST = request.POST.copy()
            request.POST.setlist("action", [each or "add_note" for each in request.POST.getlist("action")])
            if ACTION_CHECKBOX_NAME not in request.POST:
                request.session[_UNSAVED_NOTE] = note
        response = super().changelist_view(
            request, {"title": gettext("Violations: who was refused"), **(extra_context or {})}
        )
        if form := (getattr(response, "context_data", None) or {}).get("action_form"):
            form.initial["note"] = request.session.pop(_UNSAVED_NOTE, "")
            if not self.has_change_permission(request):
                del form.fields["note"]
        return response

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        if not (text := printable(search_term.strip(), 300)):
            return queryset, False
        by_rule = Q(limit_name__in=[text, text.lower(), f"ban:{text.lower()}", *_codes_shown_as(text)])
        if text.lower() in limit_names():
            return queryset.filter(by_rule), False
        subjects = search_subjects(request, text)
        addresses = [text, *(each.removeprefix("ip:") for each in subjects if each.startswith("ip:"))]
        by_customer = Q(subject__in=subjects) | Q(member__in=subjects) | Q(address__in=addresses)
        return queryset.filter(by_customer | by_rule | Q(has_note=1, note__icontains=text)), False

    def save_model(self, request: Any, obj: Violation, form: Any, change: bool) -> None:
        obj.reviewer = username_of(request)
        # Only these fields are saved, because a worker may be adding to the row's count meanwhile.
        obj.save(update_fields=["state", "note", "reviewer"])

    @admin.display(description=_("customer"))
    def customer(self, row: Violation) -> str:
        subject = self.customer_link(row.subject, row.label)
        return (
            format_html("{} ({})", subject, self.customer_link(row.member, row.member_label))
            if row.member
            else subject
        )

    @admin.display(description=_("request"))
    def request(self, row: Violation) -> str:
        return f"{row.method} {row.route.removesuffix('$')}"

    @admin.display(description=_("limit"))
    def limit(self, row: Violation) -> str:
        name = describe_logged_name(row.limit_name)
        return f"{name} ({gettext('watching only')})" if row.shadow else name

    @admin.display(description=_("state"))
    def review(self, row: Violation) -> str:
        state = f"{row.get_state_display()} ({row.reviewer})" if row.reviewer else row.get_state_display()
        return format_html('{}<div class="rl-quiet">{}</div>', state, Truncator(row.note).chars(80))

    @admin.display(description=_("why"))
    def why(self, row: Violation) -> str:
        if row.limit_name.startswith(LOGIN_RULES):
            query = urlencode({"subject": row.subject, "address": row.address})
            return link(f"{self.url('explain_login')}?{query}", gettext("Explain a login"))
        path = path_on(row.route)  # if the route gives no path, the page asks for one
        query = urlencode(
            {"method": row.method, "subject": row.member or row.subject, "address": row.address}
            | ({"path": path} if path else {})
        )
        return (
            link(f"{self.url('explain_changelist')}?{query}", gettext("Explain a request"))
            if row.route
            else "-"
        )

    @admin.action(description=_("Mark as reviewed"), permissions=["change"])
    def mark_reviewed(self, request: HttpRequest, queryset: Any) -> None:
        self._mark(request, queryset, Violation.State.REVIEWED)

    @admin.action(description=_("Mark as ignored"), permissions=["change"])
    def mark_ignored(self, request: HttpRequest, queryset: Any) -> None:
        self._mark(request, queryset, Violation.State.IGNORED)

    @admin.action(description=_("Mark as new"), permissions=["change"])
    def mark_new(self, request: HttpRequest, queryset: Any) -> None:
        self._mark(request, queryset, Violation.State.NEW)

    @admin.action(description=_("Only add the note"), permissions=["change"])
    def add_note(self, request: HttpRequest, queryset: Any) -> None:
        if self._note(request):
            self._review(request, queryset, gettext("Added the note."))
        else:
            messages.warning(request, gettext("Type the note first."))

    @admin.action(description=_("Export as CSV"), permissions=["export"])
    def export(self, request: HttpRequest, queryset: Any) -> StreamingHttpResponse:
        log_action(request, Violation, "", gettext("CSV export"), gettext("Exported violations."))
        if self._note(request):
            self.add_note(request, queryset)
        rows = (
            [*(getattr(row, name) for name in _COLUMNS), timezone.get_current_timezone_name()]
            for batch in _batches(queryset)
            for row in batch
        )
        return csv_response(request, "violations.csv", csv_chunks([*_COLUMNS, "time_zone"], rows))

    def _note(self, request: HttpRequest) -> str:
        """What was typed beside the list of actions, if this person may write notes."""
        return request.POST.get("note", "").strip() if self.has_change_permission(request) else ""

    def _mark(self, request: Any, queryset: Any, state: Violation.State) -> None:
        done = gettext("Marked as “%(state)s”.") % {"state": state.label}
        self._review(request, queryset, done, state=state)

    def _review(self, request: Any, queryset: Any, done: str, **changes: object) -> None:
        note, total = self._note(request), 0
        for rows in _batches(queryset):
            marked = Violation.objects.filter(pk__in=[row.pk for row in rows])
            total += marked.update(**changes, reviewer=username_of(request))
            if note:  # the note is appended to any that a colleague has written
                added = Concat("note", Value(f"\n{note}"), output_field=TextField())
                marked.update(
                    note=Case(When(note="", then=Value(note)), default=added, output_field=TextField())
                )
            LogEntry.objects.log_actions(request.user.pk, rows, CHANGE, done)
        messages.success(request, f"{done} ({total})")


def _codes_shown_as(text: str) -> list[str]:
    """The codes of the locks, bans and blocks that the list describes with these words."""
    bans = [rule.logged_as for rule in rule_cache.rulebook().ban_rules]
    words = re.compile(rf"(?<!\w){re.escape(text)}(?!\w)", re.IGNORECASE)
    codes = [*LOGIN_NAMES, *bans, BLOCKED, Violation.OVERFLOW]
    return [code for code in codes if words.search(describe_logged_name(code))]


def _batches(queryset: Any) -> Iterator[list[Violation]]:
    """Yields the rows in batches, the newest first, because not every database can stream a long query."""
    rest = queryset.order_by("-pk")
    while rows := list(rest[:BATCH_SIZE]):
        yield rows
        rest = queryset.order_by("-pk").filter(pk__lt=rows[-1].pk)
