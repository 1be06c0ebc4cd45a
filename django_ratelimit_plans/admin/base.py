"""What all our admin pages share: routes, permissions, links, history and the outage notice.

Every response goes through BaseAdmin._finish(). That adds the links to the other pages of its section, and
turns links to pages that the person may not open into plain text.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, cached_property, partial
from html import unescape
from typing import Any
from urllib.parse import unquote, urlsplit

from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.admin.utils import quote
from django.contrib.contenttypes.models import ContentType
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.core.paginator import Paginator
from django.db import router, transaction
from django.db.models import Model
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, get_script_prefix, is_valid_path, path, reverse
from django.utils.html import format_html
from django.utils.translation import gettext
from django.views.decorators.http import require_POST

from .. import models, stores
from ..core.text import printable
from ..db.queries import write_transaction
from ..insights.customers import lookup
from ..rules.cache import rule_cache
from ..rules.revisions.tracking import wait_for_other_edits

# Text from users is escaped, so this matches only links that a template or format_html() has made.
_LINK = re.compile(r'<a href="(/[^"]*/django_ratelimit_plans/[^"]+)">(.*?)</a>', re.DOTALL)
APP = "django_ratelimit_plans"
MAX_LISTED = 2000
CONFIRMED = "_confirmed_impact"  # the form field that says that the person has confirmed an edit
GOING_BACK = "_going_back"  # the one that says that they have declined, and want their form back as it was


def link(url: str, text: object) -> str:
    return format_html('<a href="{}">{}</a>', url, text)


def remove_forbidden_links(request: Any, response: Any) -> None:
    """Turns each link to one of our pages that the person may not open into plain text."""

    @cache
    def may_open(view: Any) -> bool:
        if hasattr(view, "is_allowed"):  # from BaseAdmin.page_route()
            return bool(view.is_allowed(request))
        return not hasattr(view, "model_admin") or bool(view.model_admin.has_view_permission(request))

    def replace(found: re.Match[str]) -> str:
        path = "/" + unquote(urlsplit(unescape(found[1])).path).removeprefix(get_script_prefix())
        match = is_valid_path(path)
        return found[0] if not match or may_open(match.func) else found[2]

    response.content = _LINK.sub(replace, response.content.decode(response.charset))


# The pages that link to one another, in the order of the index: what support looks at, and then the rules.
SECTIONS: list[tuple[type[Model], ...]] = [
    (models.Overview,),
    (models.Customer, models.Explain, models.Assignment, models.Override, models.AccessRule),
    (models.Violation,),
    (models.Plan, models.Limit, models.Endpoint),
    (models.LoginRule, models.Lockout),
    (models.BanRule, models.Ban),
    (models.Revision,),
]


def starting_pages(pages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The pages for the admin's index: of each section, the first that this person may open.

    Pages that the project has added come last.
    """
    by_model = {page.get("model"): page for page in pages}
    firsts = [next((by_model[each] for each in section if each in by_model), None) for section in SECTIONS]
    ours = {model for section in SECTIONS for model in section}
    return [*filter(None, firsts), *(page for page in pages if page.get("model") not in ours)]


def marked(value: object, problem: object) -> str:
    """A value for a list's cell, with its problem, if it has one, highlighted in brackets."""
    if not problem:
        return format_html("{}", value)
    return format_html('{} <span class="rl-bad">({})</span>', value, problem)


class CappedPaginator(Paginator):  # type: ignore[type-arg]
    """Lists at most MAX_LISTED rows, since counting a million would take most of the page's time.

    People reach the other rows with filters.
    """

    @cached_property
    def count(self) -> int:
        rows: Any = self.object_list
        return int(rows.values("pk")[:MAX_LISTED].count())


class BaseAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    show_facets = admin.ShowFacets.NEVER
    show_add_link = True  # Unfold has no Add button without it

    class Media:
        css = {"all": [f"{APP}/admin.css"]}

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        response = super().changelist_view(request, extra_context)
        listing = (getattr(response, "context_data", None) or {}).get("cl")
        if listing and listing.result_count == MAX_LISTED:
            messages.info(
                request, gettext("Only the newest 2,000 are listed, but “Select all” covers every match.")
            )
        return self._finish(request, response)

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        listing = super().get_changelist_instance(request)
        self.prepare_rows(listing.result_list)
        return listing

    def prepare_rows(self, rows: Any) -> None:
        """A hook to load what the columns of a list page need, for all its rows at once."""

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return self._run_one_at_a_time(super().changeform_view, request, *args, **kwargs)

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return self._run_one_at_a_time(super().delete_view, request, *args, **kwargs)

    def _run_one_at_a_time(
        self, view: Callable[..., HttpResponse], request: HttpRequest, *args: Any, **kwargs: Any
    ) -> HttpResponse:
        """Runs one of Django's views, and has a POST wait for other edits first.

        Django's own transaction in these views reads before it writes, so it could act on what another edit
        is about to change.
        """
        with one_at_a_time() if request.method == "POST" else nullcontext():
            response = view(request, *args, **kwargs)
        return self._finish(request, response)

    def page(self, request: HttpRequest, template: str, title: object, **context: Any) -> HttpResponse:
        """Renders one of our templates, which is named without its folder and ".html"."""
        request.current_app = self.admin_site.name
        shared = {**self.admin_site.each_context(request), "opts": self.opts, "title": title}
        response = TemplateResponse(request, f"admin/{APP}/{template}.html", {**shared, **context})
        return self._finish(request, response)

    def ask(self, request: HttpRequest, changes: list[dict[str, Any]], token: str, back: str) -> HttpResponse:
        """The page that asks for confirmation. It offers the posted form again, with the token added.

        "No" leads to the URL `back`. If that is empty, it posts the form with GOING_BACK instead, and
        the view must then show the form and save nothing.
        """
        skipped = ("csrfmiddlewaretoken", CONFIRMED)
        fields = [
            (name, each) for name, values in request.POST.lists() if name not in skipped for each in values
        ]
        return self.unsaved_page(
            request,
            "confirm",
            gettext("Nothing has been saved yet"),
            changes=changes,
            fields=[*fields, (CONFIRMED, token)],
            back=back,
        )

    def unsaved_page(self, request: HttpRequest, template: str, title: str, **context: Any) -> HttpResponse:
        """Renders a page after an edit has been rolled back, without that edit's messages."""
        # Reading the messages discards them. One of them says that the edit was saved, which is no longer
        # true.
        list(messages.get_messages(request))
        return self.page(request, template, title, messages=[], **context)

    def page_route(self, pattern: str, name: str, view: Callable[..., Any], *permissions: str) -> URLPattern:
        """The route of a page that needs those permissions, or by default the one to view this model."""

        def is_allowed(request: HttpRequest) -> bool:
            return has_perms(request, *permissions) if permissions else self.has_view_permission(request)

        def guarded(request: HttpRequest, **kwargs: Any) -> Any:
            if not is_allowed(request):
                raise PermissionDenied
            with suppress(ImproperlyConfigured):  # the page says what is wrong with the store
                rule_cache.poll_now()
            return view(request, **kwargs)

        vars(guarded).update(is_allowed=is_allowed, permissions=permissions, admin_site=self.admin_site)
        return path(pattern, self.admin_site.admin_view(guarded), name=f"{APP}_{self.opts.model_name}_{name}")

    def button_route(
        self, pattern: str, name: str, view: Callable[..., Any], *permissions: str
    ) -> URLPattern:
        """The URL that a button posts to."""
        return self.page_route(pattern, name, require_POST(view), *permissions)

    def url(self, name: str, *args: object) -> str:
        return reverse(
            f"admin:{APP}_{name}", args=[quote(str(arg)) for arg in args], current_app=self.admin_site.name
        )

    def own_url(self, name: str, *args: object) -> str:
        """The URL of one of this model's pages, such as "changelist"."""
        return self.url(f"{self.opts.model_name}_{name}", *args)

    def customer_link(self, subject_id: str, label: str | None = None) -> str:
        if not subject_id:
            return "-"
        return link(self.url("customer_change", subject_id), label or subject_id)

    def _section_links(self, request: HttpRequest) -> list[tuple[object, str, bool]]:
        """For each page of this section: its title, its URL, and whether it is this page."""
        site = self.admin_site
        section = next((each for each in SECTIONS if self.model in each), ())
        pages = [site.get_model_admin(each) for each in section if site.is_registered(each)]
        return [
            (page.opts.verbose_name_plural, self.url(f"{page.opts.model_name}_changelist"), page is self)
            for page in pages
            if page.has_view_permission(request)
        ]

    def _finish(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        if not isinstance(response, TemplateResponse):
            return response
        if str(getattr(request.resolver_match, "url_name", "")).endswith("_changelist"):
            response.context_data = {**(response.context_data or {}), "section": self._section_links(request)}
        if not getattr(request.user, "is_superuser", False):
            response.add_post_render_callback(partial(remove_forbidden_links, request))
        if failure := stores.failure():
            text = gettext(
                "The counters cannot be reached, so live usage and locks cannot be read or changed. "
                "Tell your developers: %(error)s"
            )
            messages.error(request, text % {"error": failure})
            response.context_data = {**(response.context_data or {}), "store_failure": failure}
        return response


def nobody_may(page: Any, request: HttpRequest, obj: Any = None) -> bool:
    """Stands in for a has_..._permission() method, to refuse even a superuser."""
    return False


class PageAdmin(BaseAdmin):
    """The admin of a proxy model that only stands for a page, and has no rows to edit."""

    has_add_permission = has_change_permission = has_delete_permission = nobody_may


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """A transaction that waits for other edits, so that the second of a double click sees the first."""
    # Ours is the outer transaction, as only that one can choose its isolation level.
    with write_transaction(), transaction.atomic(router.db_for_write(LogEntry)):
        wait_for_other_edits()
        yield


def search_subjects(request: HttpRequest, text: str) -> list[str]:
    """The ids of the customers whom a search matches. If it has to leave some out, it says so."""
    found = lookup.search(text)
    # Django searches twice for an action, and one warning is enough.
    if len(found) > lookup.MAX_RESULTS and not hasattr(request, "_told_of_more"):
        vars(request)["_told_of_more"] = True
        warning = gettext(
            "Over 500 customers match, and only those are included, in an export too. Narrow the search."
        )
        messages.warning(request, warning)
    return [subject.id for subject in found]


def has_perms(request: Any, *codenames: str) -> bool:
    return bool(request.user.has_perms([f"{APP}.{codename}" for codename in codenames]))


def whole_number(text: object) -> int:
    """The number in the text, or 0 if the text is no whole number or is too large for a column."""
    return int(digits) if (digits := str(text)).isdecimal() and len(digits) < 18 else 0


def username_of(request: Any) -> str:
    return str(request.user.get_username())[:150]


def content_type_of(model: type[Model]) -> ContentType:
    return ContentType.objects.get_for_model(model, for_concrete_model=False)


def log_action(request: Any, model: type[Model], about: str, title: str, message: str) -> None:
    """Tells the person what they did, and puts it in the admin's history."""
    add_to_history(request, model, about, title, message)
    messages.success(request, message)


def add_to_history(request: Any, model: type[Model], about: str, title: str, message: str) -> None:
    """Adds an entry, with the reason if the form that was posted has one."""
    if reason := printable(" ".join(request.POST.get("reason", "").split()), 500):
        message += " " + gettext("Reason: %(reason)s") % {"reason": reason}
    LogEntry.objects.create(
        user_id=request.user.pk,
        content_type=content_type_of(model),
        object_id=about,
        object_repr=title[:200],
        action_flag=CHANGE,
        change_message=message,
    )
