"""The project's URL patterns, flattened."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from django.urls import URLResolver, is_valid_path
from django.utils.regex_helper import normalize

from ..limiter.registry import import_views
from ..models import Endpoint
from ..policy.endpoints import Matcher


class Route(NamedTuple):
    path: str  # with <name> for each part that varies
    name: str
    view: Any


def project_routes() -> Iterator[Route]:
    return _walk(import_views(), "/", "")


def routes_of(endpoint: Endpoint) -> list[Route]:
    """The URL patterns of which the endpoint covers some requests, by their path or their view."""
    matcher, method = Matcher([endpoint]), next(iter(endpoint.method_list), "GET")
    # A glob may fix a part that the pattern leaves open, as /items/7/* does.
    reached = [
        is_valid_path(glob.replace("*", fill)) for glob in endpoint.path_list for fill in ("", "1", "1/")
    ]
    views = {*endpoint.view_list, *(match.view_name for match in reached if match)}
    return [route for route in project_routes() if route.name in views or matcher.match(method, route.path)]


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
