"""Rulebook: all the stored rules, read together and then shared by every request.

What is worked out from the rules is cached on the rulebook, so loading a new one drops it all.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from http import HTTPMethod
from typing import Any, NamedTuple, TypeVar

from django.urls import ResolverMatch
from django.utils.functional import cached_property

from ..core.bounded import BoundedDict
from ..core.errors import logger
from ..core.subjects import Subject
from ..core.text import printable
from ..db.queries import SafeQuery
from ..db.times import QUARTER_HOUR, local_day, start_of_day
from ..limiter import hooks
from ..limiter.compiled import LimitSet
from ..limiter.query import NO_ENDPOINTS, MatchedEndpoints, PlanChoice
from ..limiter.rule import Rule
from ..models import AccessRule, BanRule, Endpoint, Limit, LoginRule, Plan
from .access import AccessList
from .compiling import LimitsByName, Selection, compile_limits
from .endpoints import Matcher
from .parsing import parse_ban_rule, parse_login_rule, present_names, stored_rule
from .policy import SubjectPolicy
from .revisions.states import has_been_a_limit

T = TypeVar("T")

CACHE_SIZE = 4096
MAX_CACHED_LENGTH = 200  # a client chooses the path, so longer ones are not kept in memory
_query = SafeQuery("Cannot read the record of changes, so an unknown name is taken for a deleted limit.")
_METHODS = frozenset(HTTPMethod.__members__)


class RouteEndpoints(NamedTuple):
    """The endpoints of a URL pattern, for those of its paths that `applies_to` accepts."""

    matched: MatchedEndpoints
    applies_to: Callable[[str], object]


class FaultyRow(NamedTuple):
    model: Any
    pk: int
    reason: str


class Rulebook:
    may_be_outdated = False  # the rules could not be read after a change, or as the worker started
    # loading.py sets the next four.
    rows: object = None  # the RuleRows that the rulebook was built from
    version = 0  # the number of the latest revision
    keys: Mapping[str, str] = {}  # the limit key by name, where the two differ
    addresses_with_policies: Collection[str] = ()  # knowing these saves a query for each address in a flood

    def __init__(
        self,
        plans: Sequence[Plan] = (),
        endpoints: Sequence[Endpoint] = (),
        limits: Sequence[Limit] = (),
        login_rules: Sequence[LoginRule] = (),
        access_rules: Sequence[AccessRule] = (),
        ban_rules: Sequence[BanRule] = (),
        previous: "Rulebook | None" = None,
    ) -> None:
        self.faulty_rows: list[FaultyRow] = []
        self._parsed: dict[tuple[type, int], Any] = {}
        self.plans = plans
        self.plan_pks: dict[str | None, int] = {plan.slug: plan.pk for plan in plans}
        self._assigned = {plan.pk: PlanChoice(plan.slug, "assignment") for plan in plans}
        self._resolved = {plan.slug: PlanChoice(plan.slug, "resolver") for plan in plans}
        defaults = {plan.default_for: plan.slug for plan in plans}
        self._anonymous_plan = PlanChoice(defaults.get("anonymous"), "default")
        self._authenticated_plan = PlanChoice(defaults.get("authenticated"), "default")
        self._endpoints = {endpoint.slug: endpoint for endpoint in endpoints}
        self.login_rows = login_rules
        self.logins = self._parse(login_rules, parse_login_rule, previous)

        access = self._parse(access_rules, _validated, previous)
        self.blocks = AccessList(row for row in access if row.action == "block")
        self.allows = AccessList(row for row in access if row.action == "allow")

        self.ban_rules = self._parse(ban_rules, parse_ban_rule, previous)
        self.enforced_ban_rules = [rule for rule in self.ban_rules if not rule.shadow]
        self.shadow_ban_rules = [rule for rule in self.ban_rules if rule.shadow]
        self.ban_statuses = {status for rule in self.ban_rules for status in rule.statuses}

        rules = self._parse(limits, stored_rule, previous)
        self.stored = LimitsByName(rules, self._authenticated_plan.slug)
        self.present_names = present_names(limits)
        self._past_names: set[str] = set()
        self.missed_names: BoundedDict[str, bool] = BoundedDict(100)  # code has asked for these in vain
        self._names_on: dict[str, set[str]] = {}
        for rule in rules:
            self._names_on.setdefault(rule.endpoint, set()).add(rule.name)
        exempt = [endpoint.slug for endpoint in endpoints if endpoint.exempt]
        self.everywhere = MatchedEndpoints(
            frozenset(self._endpoints), self._names(self._endpoints.keys() - exempt), self._names(exempt)
        )

        self._matcher = lru_cache(CACHE_SIZE)(partial(Matcher, endpoints))  # for each URLconf
        # Compiled limits are good until midnight.
        self.limits = lru_cache(CACHE_SIZE)(self._compile)
        self.start_of_day = lru_cache(8)(lambda quarter: start_of_day(local_day(quarter * QUARTER_HOUR)))
        self._match_route = lru_cache(CACHE_SIZE)(self._find_route_match)
        self.match_path = lru_cache(CACHE_SIZE)(self._match_path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rulebook) and self.rows == other.rows

    @cached_property
    def gate(self) -> Any:
        return hooks.gate_for(self)

    def match(
        self, request: Any, match: ResolverMatch | None, groups: tuple[str, ...], by_url: bool = True
    ) -> MatchedEndpoints:
        """Returns the request's endpoints.

        Without `by_url`, only those that `groups` names are considered.
        """
        method = request.method if request.method in _METHODS else ""  # a made-up one would fill the caches
        if not by_url:
            return self.match_path(method, "", "", groups, "", None)
        path, urlconf = request.path_info, getattr(request, "urlconf", None)  # as of the request's host
        if match is None:
            view_name = suffix = ""
        else:
            view_name = match.view_name
            by_route = self._match_route(method, match.route, view_name, groups, urlconf)
            if by_route and by_route.applies_to(path):
                return by_route.matched
            suffix = f"{match.kwargs['format']}" if "format" in match.kwargs else ""
        find = self.match_path if len(path) < MAX_CACHED_LENGTH else self._match_path
        return find(method, path, view_name, groups, suffix, urlconf)

    def has_had_limit(self, name: str) -> bool:
        """Whether any revision has a limit of that name.

        A failed query counts as yes, and a yes is cached.
        """
        if name not in self._past_names and _query.read(partial(has_been_a_limit, name)) is not False:
            self._past_names.add(name)
        return name in self._past_names

    def key_of(self, rule: Rule) -> str:
        """Returns the limit key. A limit in code shares it with the stored limits of the same name."""
        return rule.counter_name or self.keys.get(rule.name, rule.name)

    def endpoint(self, slug: str) -> Endpoint | None:
        return self._endpoints.get(slug)

    def rules_on(self, plan: Plan | None, names: Iterable[str] | None = None) -> list[Rule]:
        """Returns the stored limits that a plan's callers meet, of some names or of all."""
        is_anonymous = plan is not None and plan.default_for == "anonymous"
        return self.stored.for_plan(names or self.stored.by_name, plan.slug if plan else None, is_anonymous)

    def plan_of(self, subject: Subject, policy: SubjectPolicy, now: int) -> PlanChoice:
        for plan_pk, until, is_trial in policy.plans:
            if until > now and plan_pk in self._assigned:
                choice = self._assigned[plan_pk]
                return choice._replace(reason="trial") if is_trial else choice
        if subject.plan:
            if named := self._resolved.get(slug := str(subject.plan).lower()):
                return named
            _warn_of_plan(slug[:100])
        return self._anonymous_plan if subject.anonymous else self._authenticated_plan

    def _compile(self, today: int, *fields: Any, **more_fields: Any) -> LimitSet:
        """Takes the fields of a Selection, so that a request whose limits are cached need not build one."""
        selection = Selection(*fields, **more_fields)
        return compile_limits(self.stored, selection, today, self.key_of, self.plan_pks.get(selection.plan))

    def _find_route_match(
        self, method: str, route: str | None, view_name: str, groups: tuple[str, ...], urlconf: Any
    ) -> RouteEndpoints | None:
        found = self._matcher(urlconf).match_route(method, route or "", view_name, groups)
        return RouteEndpoints(self.matched_from(found.slugs), found.applies_to.match) if found else None

    def _match_path(
        self, method: str, path: str, view_name: str, groups: tuple[str, ...], suffix: str, urlconf: Any
    ) -> MatchedEndpoints:
        return self.matched_from(self._matcher(urlconf).match(method, path, view_name, groups, suffix))

    def matched_from(self, slugs: frozenset[str]) -> MatchedEndpoints:
        if not slugs:
            return NO_ENDPOINTS
        endpoints = [self._endpoints[slug] for slug in slugs]
        names, cost = self._names(slugs), max(endpoint.cost for endpoint in endpoints)
        if any(endpoint.exempt for endpoint in endpoints):
            return MatchedEndpoints(slugs, (), names, cost, exempt=True)
        return MatchedEndpoints(slugs, names, (), cost)

    def _names(self, slugs: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted({name for slug in slugs for name in self._names_on.get(slug, ())}))

    def _parse(self, rows: Iterable[Any], parse: Callable[[Any], T], previous: "Rulebook | None") -> list[T]:
        """Parses each row. One that has been made invalid, as by raw SQL, keeps its last valid meaning."""
        parsed = []
        for row in rows:
            key = (type(row), row.pk)
            try:
                self._parsed[key] = parse(row)
            except Exception as error:  # noqa: BLE001 (no one row may stop the others)
                reason = printable(" ".join(getattr(error, "messages", [str(error)])), 300)
                logger.error("The stored %s %s is not valid: %s", row._meta.model_name, row.pk, reason)
                self.faulty_rows.append(FaultyRow(type(row), row.pk, reason))
                if not previous or key not in previous._parsed:
                    continue
                self._parsed[key] = previous._parsed[key]
            parsed.append(self._parsed[key])
        return parsed


def _validated(row: AccessRule) -> AccessRule:
    row.clean()
    return row


@lru_cache(maxsize=100)
def _warn_of_plan(slug: str) -> None:
    logger.warning("The SUBJECT resolver named the plan %r, which does not exist; the default applies.", slug)
