"""Parts of rules that are valid, but match nothing in this project."""

from collections.abc import Sequence
from contextlib import suppress

from django.utils.translation import gettext

from ..core.errors import RuleError
from ..core.keys import parse_key_parts
from ..models import Endpoint, Limit
from .endpoints import Matcher
from .routes import groups_named_by, project_routes, reached_by, routes_of


def unmatched_lines(endpoints: Sequence[Endpoint]) -> set[str]:
    """Those of their paths and URL names that match no URL."""
    paths = {path for endpoint in endpoints for path in endpoint.path_list}
    views = {view for endpoint in endpoints for view in endpoint.view_list}
    matcher = Matcher([Endpoint(slug=path, paths=path) for path in paths])
    for route in project_routes():
        paths -= matcher.match("GET", route.path)
        views.discard(route.name)
    return {path for path in paths if not reached_by(path)} | views


def unreached_names(limits: Sequence[Limit]) -> set[str]:
    """Of the limits that no request meets. One that counts what the code charges needs no URL."""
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
    """A value that is missing falls back to the address, so nothing else would show these."""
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
