"""All stored rules, read once and then shared, unchanged, by every request."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

from django.core.exceptions import ValidationError
from django.urls import ResolverMatch

from ..core import clock
from ..core.bounded import Bounded
from ..identity.subject import Subject
from ..models import AccessRule, Endpoint, Limit, LoginRule, Plan
from ..models.base import primary
from ..models.times import to_datetime
from .access import Access
from .endpoints import Matcher
from .logins import login_limit
from .rule import Rule, stored_rule
from .terms import Terms, addresses_with_terms

logger = logging.getLogger("django_ratelimit_plans")

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Scope:
    """What a request's endpoints add up to."""

    endpoints: frozenset[str] = frozenset()
    names: tuple[str, ...] = ()  # of the stored limits on them
    cost: int = 1
    exempt: bool = False


NO_SCOPE = Scope()


class Rulebook:
    def __init__(
        self,
        plans: Sequence[Plan] = (),
        endpoints: Sequence[Endpoint] = (),
        limits: Iterable[Limit] = (),
        login_rules: Iterable[LoginRule] = (),
        access_rules: Iterable[AccessRule] = (),
        addresses: Iterable[str] = (),
        previous: "Rulebook | None" = None,
    ) -> None:
        self._built: dict[object, Any] = {}
        self.plans = {plan.pk: plan.slug for plan in plans}
        self._slugs = set(self.plans.values())
        self._defaults = {plan.default_for: plan.slug for plan in plans}
        self._endpoints = {endpoint.slug: endpoint for endpoint in endpoints}
        self._matcher = Matcher(endpoints)
        self._scopes: Bounded[object, Scope] = Bounded(4096)
        self._chosen: Bounded[object, tuple[Rule, ...]] = Bounded(4096)
        self.addresses = set(addresses)
        self.access = Access(self._build(access_rules, _checked, previous))
        self.logins = self._build(login_rules, login_limit, previous)
        self.named: dict[str, dict[tuple[str | None, bool], Rule]] = {}
        self._names_on: dict[str, set[str]] = {}
        for rule in self._build(limits, stored_rule, previous):
            self.named.setdefault(rule.name, {})[rule.plan, rule.shadow] = rule
            self._names_on.setdefault(rule.endpoint, set()).add(rule.name)

    def scope(
        self, method: str, path: str, view: ResolverMatch | None, groups: tuple[str, ...] = ()
    ) -> Scope:
        if not self._endpoints:
            return NO_SCOPE
        key = (method, path, view and view.view_name, groups)
        if scope := self._scopes.get(key):
            return scope
        scope = self._add_up(self._matcher.match(method, path, view, groups))
        return self._scopes.put(key, scope) if len(path) + len(method) < 200 else scope

    def plan_of(self, subject: Subject, terms: Terms) -> tuple[str | None, str]:
        """The plan's slug, and why: trial, assignment, resolver or default."""
        for pk, until in terms.plans:
            if pk in self.plans and until > clock.now():
                return self.plans[pk], "assignment" if until == float("inf") else "trial"
        if subject.plan:
            if (slug := str(subject.plan).lower()) in self._slugs:
                return slug, "resolver"
            _warn_of_plan(slug[:100])
        return self._defaults.get("anonymous" if subject.anonymous else "authenticated"), "default"

    def rules(self, names: tuple[str, ...], plan: str | None, anonymous: bool) -> tuple[Rule, ...]:
        """For each name, the enforced and the shadow limit that win for this plan."""
        key = (names, plan, anonymous)
        if (found := self._chosen.get(key)) is not None:
            return found
        chosen = []
        for name in names:
            variants = self.named[name]
            ranking = [plan, None]
            if anonymous and (plan is None or (plan, False) not in variants):
                ranking.insert(
                    1 if plan else 0, self._defaults.get("authenticated")
                )  # logging out gains nothing
            for shadow in (False, True):
                chosen += [variants[each, shadow] for each in ranking if (each, shadow) in variants][:1]
        return self._chosen.put(key, tuple(chosen))

    def _add_up(self, slugs: frozenset[str]) -> Scope:
        if not slugs:
            return NO_SCOPE
        endpoints = [self._endpoints[slug] for slug in slugs]
        exempt = any(endpoint.exempt for endpoint in endpoints)
        names = (
            () if exempt else tuple(sorted({name for slug in slugs for name in self._names_on.get(slug, ())}))
        )
        return Scope(slugs, names, max(endpoint.cost for endpoint in endpoints), exempt)

    def _build(self, rows: Iterable[Any], build: Callable[[Any], T], previous: "Rulebook | None") -> list[T]:
        """A row that was spoiled behind the models' back keeps its last good meaning."""
        built = []
        for row in rows:
            key = (type(row), row.pk)
            try:
                item = build(row)
            except (ValueError, ValidationError) as error:
                logger.error("The stored %s %s is not valid: %s", row._meta.model_name, row.pk, error)
                if not previous or (item := previous._built.get(key)) is None:  # type: ignore[assignment]
                    continue
            self._built[key] = item
            built.append(item)
        return built


def load_rulebook(previous: Rulebook) -> Rulebook:
    return Rulebook(
        list(primary(Plan)),
        list(primary(Endpoint)),
        primary(Limit).exclude(mode="off").select_related("plan", "endpoint"),
        primary(LoginRule).exclude(mode="off"),
        primary(AccessRule).exclude(expires_at__lte=to_datetime(clock.now())),
        addresses_with_terms(),
        previous,
    )


def _checked(row: AccessRule) -> AccessRule:
    row.clean()
    return row


@lru_cache(maxsize=100)
def _warn_of_plan(slug: str) -> None:
    logger.warning("The SUBJECT resolver named the plan %r, which does not exist; the default applies.", slug)
