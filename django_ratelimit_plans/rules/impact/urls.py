"""How a change alters which of the project's URLs each limit applies to."""

from collections.abc import Iterator, Sequence

from django.utils.translation import gettext

from ..lint import Route, groups_named_by, project_routes, reached_by
from .snapshot import Change, Snapshot

MAX_NAMED = 3


def changes_for_urls(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    if _layout(before) == _layout(after):
        return
    renamed = before.new_names(after)
    # A limit that is new, or gone everywhere, is reported for its callers instead.
    kept = {renamed.get(name, name) for name in before.book.everywhere.limit_names}
    kept &= {*after.book.everywhere.limit_names} & {
        limit.name for limit in after.limits if limit.role == "enforce"
    }
    # By whether the limit now applies to them, and by its name.
    moved: dict[tuple[bool, str], list[str]] = {}
    for route, method, groups in _requests(before, after):
        was = {renamed.get(name, name) for name in before.limits_on(route, method, groups)[0]}
        now = after.limits_on(route, method, groups)[0]
        for name in (was ^ now) & kept:
            moved.setdefault((name in now, name), []).append(route.path)
    for (applies, name), paths in sorted(moved.items()):
        text = (
            gettext("“%(name)s” now also applies to %(paths)s")
            if applies
            else gettext("“%(name)s” no longer applies to some or all requests to %(paths)s")
        )
        yield Change(text % {"name": name, "paths": _listed(list(dict.fromkeys(paths)))}, is_risky=True)


def highest_costs(snapshot: Snapshot) -> dict[str, int]:
    """Returns, for each limit's name, the cost of the most costly request that it applies to.

    A request costs the most of any of its endpoints. If the limit's own endpoint is free and none of its
    requests costs more than 1, the result is 0, since most of its requests are then free.
    """
    costs = {limit.name: limit.endpoint.cost for limit in snapshot.limits}
    if any(limit.counts == "cost" for limit in snapshot.limits):
        dear = [glob for endpoint in snapshot.endpoints if endpoint.cost > 1 for glob in endpoint.path_list]
        for route, method, groups in _requests(snapshot, extra=[Route(glob, "", None) for glob in dear]):
            names, cost = snapshot.limits_on(route, method, groups)
            costs |= {name: max(costs[name], cost) for name in names}
    free = {limit.name: 0 for limit in snapshot.limits if not limit.endpoint.cost and costs[limit.name] <= 1}
    return costs | free


def _requests(
    *snapshots: Snapshot, extra: Sequence[Route] = ()
) -> Iterator[tuple[Route, str, tuple[str, ...]]]:
    """Yields a request for each URL pattern and each method that an endpoint could treat differently."""
    endpoints = [endpoint for snapshot in snapshots for endpoint in snapshot.endpoints]
    named = {method for endpoint in endpoints for method in endpoint.method_list}
    methods = sorted(named | {"GET", "POST", "PUT", "PATCH", "DELETE"}) if named else ["GET"]
    routes = {route.path: route for route in project_routes()}
    for glob in {glob for endpoint in endpoints for glob in endpoint.path_list}:
        routes |= {route.path: route for route in reached_by(glob)[:1]}
    for route in (*routes.values(), *extra):
        groups = groups_named_by(route.view) if route.view else ()
        yield from ((route, method, groups) for method in methods)


def _layout(snapshot: Snapshot) -> object:
    endpoints = {
        (each.slug, each.paths, each.views, each.methods, each.exempt) for each in snapshot.endpoints
    }
    return endpoints, {(limit.name, limit.endpoint.slug) for limit in snapshot.limits}


def _listed(paths: list[str]) -> str:
    named, others = ", ".join(paths[:MAX_NAMED]), len(paths) - MAX_NAMED
    return (
        gettext("%(paths)s and %(count)d more") % {"paths": named, "count": others} if others > 0 else named
    )
