"""Which endpoints a request belongs to."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import translate

from django.conf import settings
from django.conf.urls.i18n import is_language_prefix_patterns_used
from django.urls import ResolverMatch
from django.utils.translation import get_language_from_path

from ..models import Endpoint


class Matcher:
    """Globs are filed under their fixed leading directories, so a request tries only those that could fit."""

    def __init__(self, endpoints: Iterable[Endpoint]) -> None:
        self._methods: dict[str, set[str]] = {}
        self._by_view: dict[str, list[str]] = {}
        self._by_path: dict[str, list[str]] = {}
        self._by_directory: dict[str, list[tuple[re.Pattern[str], str]]] = {}
        for endpoint in endpoints:
            self._methods[endpoint.slug] = {as_method(method) for method in endpoint.method_list}
            for view in endpoint.view_list:
                self._by_view.setdefault(view, []).append(endpoint.slug)
            for glob in endpoint.path_list:
                self._file(glob, endpoint.slug)
                self._file(_without_language(glob), endpoint.slug)
        self._depth = max((directory.count("/") for directory in self._by_directory), default=0)

    def match(
        self, method: str, path: str, view: ResolverMatch | None, groups: Iterable[str]
    ) -> frozenset[str]:
        found = set(groups)
        if view:
            found.update(self._by_view.get(view.view_name, ()))
        for spelling in _spellings(path, view):
            found.update(self._by_path.get(spelling, ()))
            for directory in self._directories(spelling):
                found.update(
                    slug for glob, slug in self._by_directory.get(directory, ()) if glob.match(spelling)
                )
        method = as_method(method)
        return frozenset(
            slug for slug in found if slug in self._methods and method in (self._methods[slug] or (method,))
        )

    def _file(self, glob: str, slug: str) -> None:
        fixed, star, _ = glob.partition("*")
        if not star:
            self._by_path.setdefault(glob, []).append(slug)
            return
        entries = self._by_directory.setdefault(fixed[: fixed.rfind("/") + 1], [])
        entry = (re.compile(translate(glob)), slug)  # translate() makes patterns that cannot backtrack
        if entry not in entries[-1:]:
            entries.append(entry)

    def _directories(self, path: str) -> Iterator[str]:
        yield ""
        end = 0
        for _ in range(self._depth):
            if not (end := path.find("/", end) + 1):
                return
            yield path[:end]


def as_method(method: str) -> str:
    return "GET" if method == "HEAD" else method


def _spellings(path: str, view: ResolverMatch | None) -> set[str]:
    """Every path that would have reached the same view."""
    stems = {path.removesuffix("/")}
    if view and (suffix := view.kwargs.get("format")):
        stems |= {stem.removesuffix(f".{suffix}") for stem in stems}
    stems |= {_without_language(stem) for stem in stems}
    return stems | {f"{stem}/" for stem in stems}


def _without_language(path: str) -> str:
    if is_language_prefix_patterns_used(settings.ROOT_URLCONF)[0] and get_language_from_path(path):
        _, slash, rest = path[1:].partition("/")
        return slash + rest
    return path
