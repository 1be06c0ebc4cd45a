"""Finding the parts of rules that are valid but match nothing, by comparing them with the project's URLs."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from django.urls import URLResolver, is_valid_path
from django.utils.regex_helper import normalize
from django.utils.translation import gettext

from ..adapters.decision_point import decision_point
from ..adapters.frameworks import has_our_middleware
from ..core.errors import RuleError
from ..core.keys import parse_key_parts
from ..limiter.rule import import_views
from ..limiter.steps import groups_of
from ..models import Endpoint, Limit
from .endpoints import Matcher


class Route(NamedTuple):
    """One of the project's URL patterns, with the prefixes and namespaces of its includes."""

    path: str  # with <name> for each part that varies
    name: str
    view: Any


def project_routes() -> Iterator[Route]:
    return _walk(import_views(), "/", "")


def routes_of(endpoint: Endpoint) -> list[Route]:
    """Returns the URL patterns that have some requests in the endpoint, by their path or their view."""
    matcher, method = Matcher([endpoint]), next(iter(endpoint.method_list), "GET")
    views = {*endpoint.view_list, *(route.name for glob in endpoint.path_list for route in reached_by(glob))}
    return [route for route in project_routes() if route.name in views or matcher.match(method, route.path)]


def reached_by(glob: str) -> list[Route]:
    """Returns the routes that a few sample paths of the glob resolve to.

    This finds the pattern /items/<id>/ for the glob /items/7/*, which does not match the pattern's text.
    """
    paths = dict.fromkeys(glob.replace("*", fill) for fill in ("", "1", "1/") if import_views())
    return [Route(path, match.view_name, match.func) for path in paths if (match := is_valid_path(path))]


def groups_named_by(view: Any) -> tuple[str, ...]:
    """Returns the endpoints that a view's code puts it in, under any method."""
    return groups_of(
        [
            step
            for method in ("GET", "POST", "PUT", "PATCH", "DELETE")
            for step in decision_point(view, method, has_middleware=has_our_middleware()).steps()
        ]
    )


def _walk(patterns: Sequence[Any], prefix: str, namespace: str) -> Iterator[Route]:
    for entry in patterns:
        path = prefix + _readable(entry.pattern)
        if isinstance(entry, URLResolver):
            inner = f"{namespace}{entry.namespace}:" if entry.namespace else namespace
            yield from _walk(entry.url_patterns, path, inner)
        else:
            yield Route(path, namespace + (entry.name or entry.lookup_str), entry.callback)


def _readable(pattern: Any) -> str:
    try:
        template, _ = normalize(pattern.regex.pattern)[0]
    except NotImplementedError:  # Django cannot reverse it either
        return str(pattern)
    return re.sub(r"%\((\w+)\)s", r"<\1>", template)


def unmatched_lines(endpoints: Sequence[Endpoint]) -> set[str]:
    """Returns the endpoints' paths and URL names that match no URL of the project."""
    paths = {path for endpoint in endpoints for path in endpoint.path_list}
    views = {view for endpoint in endpoints for view in endpoint.view_list}
    matcher = Matcher([Endpoint(slug=path, paths=path) for path in paths])
    for route in project_routes():
        paths -= matcher.match("GET", route.path)
        views.discard(route.name)
    return {path for path in paths if not reached_by(path)} | views


def unreached_names(limits: Sequence[Limit]) -> set[str]:
    """Returns the names of the limits that no request meets. A limit that counts charges needs no URL."""
    endpoints = {limit.endpoint for limit in limits}
    unmatched = unmatched_lines(list(endpoints))
    idle = {each.slug for each in endpoints if unmatched.issuperset((*each.path_list, *each.view_list))}
    for route in project_routes() if idle else ():
        idle.difference_update(groups_named_by(route.view))
    return {limit.name for limit in limits if limit.endpoint.slug in idle and limit.counts != "charges"}


def endpoint_mistakes(endpoint: Endpoint, unmatched: set[str]) -> list[str]:
    text = gettext("“%(line)s” matches no URL of this project.")
    return [text % {"line": line} for line in (*endpoint.path_list, *endpoint.view_list) if line in unmatched]


def key_mistakes(limit: Limit) -> list[str]:
    """Returns a sentence for each part of the limit's `per` that no request can have.

    At run time a missing value falls back to the address, so nothing else would show the mistake.
    """
    found, parts = [], []
    with suppress(RuleError):  # the model reports that
        parts = parse_key_parts(limit.per)
    for part in parts:
        if part.kind == "header" and part.argument.startswith("http_"):
            name = part.argument.removeprefix("http_").replace("_", "-")
            found.append(gettext("Name a header as it is sent: header:%(name)s.") % {"name": name})
        elif part.kind == "url" and not _has_argument(limit.endpoint, part.argument):
            text = gettext("No URL of the endpoint “%(endpoint)s” has an argument “%(name)s”.")
            found.append(text % {"endpoint": limit.endpoint.slug, "name": part.argument})
    return found


def _has_argument(endpoint: Endpoint, name: str) -> bool:
    named_in_code = [route for route in project_routes() if endpoint.slug in groups_named_by(route.view)]
    routes = [*routes_of(endpoint), *named_in_code]
    return not routes or any(f"<{name}>" in route.path for route in routes)  # with none, a host's URLconf may
