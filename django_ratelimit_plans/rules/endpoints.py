"""Finding the endpoints that a request belongs to, by its path, its view and its method."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import translate
from typing import Any, NamedTuple

from django.conf import settings
from django.conf.urls.i18n import is_language_prefix_patterns_used
from django.utils.translation import get_language_from_path

from ..identity.requests import as_method
from ..models import Endpoint

# The directories at the start of a route that hold no parameter. A wrong guess is harmless, since
# RouteMatch.applies_to checks each path.
_FIXED_DIRECTORY = re.compile(r"^(?:[\w.-]+/)*")
MAX_UNDECIDED = 20  # with more globs than this left open, matching the path itself is quicker


class RouteMatch(NamedTuple):
    """The endpoints of a route's paths, for those paths that `applies_to` accepts."""

    slugs: frozenset[str]
    applies_to: re.Pattern[str]


class Matcher:
    def __init__(self, endpoints: Iterable[Endpoint], urlconf: Any = None) -> None:
        urlconf = urlconf or getattr(settings, "ROOT_URLCONF", None)
        self._has_language_prefixes = bool(urlconf) and is_language_prefix_patterns_used(urlconf)[0]
        self._methods: dict[str, set[str]] = {}
        self._by_view: dict[str, list[str]] = {}
        self._globs: list[tuple[str, str]] = []
        self._by_path: dict[str, list[str]] = {}
        # Globs with a * are kept under their fixed leading directories, so a path tries only those that fit.
        self._by_directory: dict[str, list[tuple[re.Pattern[str], str]]] = {}
        for endpoint in endpoints:
            self._methods[endpoint.slug] = {as_method(method) for method in endpoint.method_list}
            for view in endpoint.view_list:
                self._by_view.setdefault(view, []).append(endpoint.slug)
            for glob in endpoint.path_list:
                for spelling in {glob, self._without_language(glob)}:
                    self._add_glob(spelling, endpoint.slug)
        self._depth = max((directory.count("/") for directory in self._by_directory), default=0)

    def match(
        self, method: str, path: str, view_name: str = "", groups: Iterable[str] = (), suffix: str = ""
    ) -> frozenset[str]:
        """Returns the slugs of a request's endpoints.

        `groups` are the endpoints that the view's code names, and `suffix` is DRF's format, such as "json".
        """
        found = {*groups, *self._by_view.get(view_name, ())}
        for spelling in self._spellings(path, suffix):
            found.update(self._by_path.get(spelling, ()))
            for directory in self._directories(spelling):
                globs = self._by_directory.get(directory, ())
                found.update(slug for glob, slug in globs if glob.match(spelling))
        return self._for_method(found, method)

    def match_route(
        self, method: str, route: str, view_name: str, groups: Iterable[str]
    ) -> RouteMatch | None:
        """Matches a URL pattern once, so that a new id in its path costs nothing.

        Most globs match all the paths under the route's fixed directory, or none. The paths that any other
        glob might match are left out, and go to match().
        """
        directory = "/" + _FIXED_DIRECTORY.findall(route.removeprefix("^"))[0]
        spellings = {directory, self._without_language(directory)}
        found, undecided = {*groups, *self._by_view.get(view_name, ())}, []
        for glob, slug in self._globs:
            fixed, star, rest = glob.partition("*")
            begins_above = star and any(each.startswith(fixed) for each in spellings)
            begins_below = any(fixed.startswith(each[:-1]) for each in spellings)
            if begins_above and not rest:
                found.add(slug)
            elif begins_above or begins_below:
                undecided.append(glob)
        if len(undecided) > MAX_UNDECIDED or (undecided and directory == "/"):
            return None
        exclusions = "".join(f"(?!.*{_required_text(glob)})" for glob in undecided)
        return RouteMatch(
            self._for_method(found, method), re.compile(exclusions + re.escape(directory), re.DOTALL)
        )

    def _for_method(self, slugs: Iterable[str], method: str) -> frozenset[str]:
        """Keeps the endpoints that accept the method, and drops any slug that names no endpoint."""
        method = as_method(method)
        return frozenset(
            slug
            for slug in slugs
            if slug in self._methods and (not self._methods[slug] or method in self._methods[slug])
        )

    def _add_glob(self, glob: str, slug: str) -> None:
        self._globs.append((glob, slug))
        fixed, star, _ = glob.partition("*")
        if star:
            pattern = re.compile(translate(glob))  # translate() makes patterns that cannot backtrack
            self._by_directory.setdefault(fixed[: fixed.rfind("/") + 1], []).append((pattern, slug))
        else:
            self._by_path.setdefault(glob, []).append(slug)

    def _directories(self, path: str) -> Iterator[str]:
        yield ""
        end = 0
        for _ in range(self._depth):
            if not (end := path.find("/", end) + 1):
                return
            yield path[:end]

    def _spellings(self, path: str, suffix: str) -> set[str]:
        """Returns every path that reaches the same view: with or without a slash, a format or a language."""
        stems = {path.removesuffix("/")}
        if suffix:
            stems |= {stem.removesuffix(f".{suffix}") for stem in stems}
        stems |= {self._without_language(stem) for stem in stems}
        return stems | {f"{stem}/" for stem in stems}

    def _without_language(self, path: str) -> str:
        if self._has_language_prefixes and get_language_from_path(path):
            _, slash, rest = path[1:].partition("/")
            return slash + rest
        return path


def _required_text(glob: str) -> str:
    """A regular expression for text that a path must contain if any spelling of it is to match the glob."""
    *earlier, last = [piece.rstrip("/") for piece in glob.split("*")]
    if last:
        return re.escape(last) + r"/*(?:\.|$)"  # at the end, but for slashes and a format suffix
    return re.escape(next(filter(None, reversed(earlier)), ""))
