"""Endpoints, each with the URLs that it matches."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import TextField
from django.http import HttpRequest
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...adapters.view_plan import has_own_throttles, lifts_plans
from ...models import Endpoint
from ...rules.mistakes import endpoint_mistakes, unmatched_lines
from ...rules.routes import routes_of
from ..marks import marked
from .editing import RulesAdmin


class EndpointAdmin(RulesAdmin):
    list_display = ["slug", "lines", "methods", "cost", "exempt"]
    search_fields = ["slug", "paths", "views"]
    fields = ["slug", "paths", "views", "methods", "matches", "cost", "exempt"]
    readonly_fields = ["matches"]
    formfield_overrides = {TextField: {"widget": forms.Textarea({"rows": 3, "class": "vLargeTextField"})}}

    def prepare_rows(self, rows: Any) -> None:
        unmatched = unmatched_lines(rows)
        for row in rows:
            row.unmatched = unmatched

    @admin.display(description=_("paths and views"))
    def lines(self, endpoint: Any) -> str:
        lines = [
            (marked(line, line in endpoint.unmatched and gettext("matches nothing")),)
            for line in (*endpoint.path_list, *endpoint.view_list)
        ]
        return format_html_join("", "<div>{}</div>", lines) or "-"

    @admin.display(description=_("URLs that it matches"))
    def matches(self, endpoint: Endpoint) -> str:
        if not endpoint.pk:
            return gettext("Save to see them.")
        if not (routes := routes_of(endpoint)):
            return format_html('<strong class="rl-bad">{}</strong>', _no_match(endpoint))
        return format_html(
            '<ul class="rl-routes">{}</ul>',
            format_html_join(
                "",
                '<li><code>{}</code> {} <span class="rl-quiet">{}</span></li>',
                [(route.path, route.name, _throttle_note(route.view)) for route in routes],
            ),
        )

    def save_model(self, request: HttpRequest, obj: Endpoint, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if not routes_of(obj):
            messages.warning(request, _no_match(obj))
        for text in endpoint_mistakes(obj, unmatched_lines([obj])):
            messages.warning(request, text)


def _throttle_note(view: Any) -> str:
    if lifts_plans(view):
        return gettext("(plans' limits do not apply here, only those for everyone)")
    return gettext("(it has limits of its own too)") if has_own_throttles(view) else ""


def _no_match(endpoint: Endpoint) -> str:
    text = gettext("No URL of this project matches. It applies only where the site's code names “%(slug)s”.")
    return text % {"slug": endpoint.slug}
