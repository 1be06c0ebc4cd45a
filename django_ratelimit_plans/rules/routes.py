"""The project's URL patterns, flattened."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from django.urls import URLResolver, is_valid_path
from django.utils.regex_helper import normalize

from ..adapters.project_settings import has_our_middleware
from ..adapters.view_plan import view_plan
from ..limiter.registry import import_views
from ..limiter.steps import groups_of
from ..models import Endpoint
from .endpoints import Matcher


class Route(NamedTuple):
    path: str  # with <name> for each part that varies
    name: str
    view: Any


def project_routes() -> Iterator[Route]:
    return _walk(import_views(), "/", "")


def routes_of(endpoint: Endpoint) -> list[Route]:
    """The URL patterns of which the endpoint covers some requests, by their path or their view."""
    matcher, method = Matcher([endpoint]), next(iter(endpoint.method_list), "GET")
    views = {*endpoint.view_list, *(route.name for glob in endpoint.path_list for route in reached_by(glob))}
    return [route for route in project_routes() if route.name in views or matcher.match(method, route.path)]


def reached_by(glob: str) -> list[Route]:
    """A glob may fix a part that a pattern leaves open, as /items/7/* does. This tries a few such paths."""
    paths = dict.fromkeys(glob.replace("*", fill) for fill in ("", "1", "1/") if import_views())
    return [Route(path, match.view_name, match.func) for path in paths if (match := is_valid_path(path))]


def groups_named_by(view: Any) -> tuple[str, ...]:
    """The endpoints that a view's code puts it in, under any method."""
    return groups_of(
        [
            step
            for method in ("GET", "POST", "PUT", "PATCH", "DELETE")
            for step in view_plan(view, method, has_middleware=has_our_middleware()).steps()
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
