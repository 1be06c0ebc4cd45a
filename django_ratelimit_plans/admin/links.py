"""Links to pages that the person may not open become plain text. Every page of ours goes through here."""

import re
from functools import cache
from html import unescape
from typing import Any
from urllib.parse import unquote, urlsplit

from django.urls import get_script_prefix, is_valid_path
from django.utils.html import format_html

# Text from users is escaped, so this matches only links that a template or format_html() has made.
_LINK = re.compile(r'<a href="(/[^"]*/django_ratelimit_plans/[^"]+)">(.*?)</a>', re.DOTALL)


def link(url: str, text: object) -> str:
    return format_html('<a href="{}">{}</a>', url, text)


def remove_forbidden_links(request: Any, response: Any) -> None:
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
