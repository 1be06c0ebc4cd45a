"""Snapshot, which has the rules at one moment, and Change, which describes one difference between two."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from django.forms import model_to_dict
from django.utils.translation import gettext

from ...adapters.decision_point import lifts_plans
from ...limiter.rule import Rule
from ...models import BanRule, Endpoint, Limit, LoginRule, Override, Plan
from ...models.base import primary
from ...models.customers import live
from ..lint import Route, routes_of, unreached_names
from ..revisions.states import State, as_attributes
from ..rulebook import Rulebook

# Each customer is an id, a name and what happens to them. Customers stay out of a change's text, because the
# text is stored with the revision.
Customers = tuple[tuple[str, str, str], ...]


class Change(NamedTuple):
    text: str
    is_risky: bool = False  # the admin asks for confirmation before it saves such a change
    about: str = ""  # the text without its count of customers, if it has one
    customers: Customers = ()
    rule: Rule | None = None  # the limit that callers get, if the change is about just one


class Snapshot:
    def __init__(
        self,
        plans: list[Plan],
        endpoints: list[Endpoint],
        limits: list[Limit],
        login_rules: Sequence[LoginRule] = (),
        ban_rules: Sequence[BanRule] = (),
        overridden: Iterable[str] = (),
    ) -> None:
        self.plans, self.endpoints, self.limits = plans, endpoints, limits
        self._protection = login_rules, ban_rules
        self.overridden = set(overridden)  # the names that live overrides have
        in_force = self._limits_in_force = [limit for limit in limits if limit.mode != "off"]
        self.book = Rulebook(plans, endpoints, in_force, login_rules, ban_rules=ban_rules)

    @classmethod
    def of_database(cls) -> "Snapshot":
        return cls(
            list(primary(Plan)),
            list(primary(Endpoint)),
            list(primary(Limit).select_related("plan", "endpoint")),
            list(primary(LoginRule).exclude(mode="off")),
            list(primary(BanRule).exclude(mode="off").select_related("endpoint")),
            live(primary(Override)).values_list("name", flat=True).distinct(),
        )

    def in_force(self) -> object:
        """Returns the values of the rules that are not off, for comparing with another snapshot's."""
        tables = self.plans, self.endpoints, self._limits_in_force, *self._protection
        return [{row.pk: model_to_dict(row) for row in table} for table in tables]

    def without(self, rows: Collection[Any]) -> "Snapshot":
        """Returns the snapshot as it would be once the rows were deleted."""
        gone, (login_rules, ban_rules) = set(rows), self._protection
        return Snapshot(
            [plan for plan in self.plans if plan not in gone],
            [endpoint for endpoint in self.endpoints if endpoint not in gone],
            [limit for limit in self.limits if not {limit, limit.plan, limit.endpoint} & gone],
            [rule for rule in login_rules if rule not in gone],
            [rule for rule in ban_rules if rule not in gone],
        )

    def plan(self, field: str, value: object) -> Plan | None:
        return next((plan for plan in self.plans if getattr(plan, field) == value), None)

    def enforced(self, plan: Plan | None, anonymous: bool) -> dict[str, Rule]:
        """Returns the limits of a caller on the plan by name, without shadow and unlimited ones."""
        rules = self.book.stored.for_plan(
            self.book.everywhere.limit_names, plan.slug if plan else None, anonymous
        )
        return {rule.name: rule for rule in rules if rule.spec and not rule.shadow}

    def who_meets(self, limit: Limit) -> list[str]:
        """Names the plans whose callers meet the limit, and any other callers who do."""

        def is_among(rules: list[Rule]) -> bool:
            return any(rule.pk == limit.pk for rule in rules)

        found = [str(plan) for plan in self.plans if is_among(self.book.rules_on(plan, [limit.name]))]
        if not self.plan("default_for", "anonymous") and is_among(
            self.book.stored.for_plan([limit.name], None, anonymous=True)
        ):
            found.append(gettext("Anonymous callers"))
        if is_among(self.book.rules_on(None, [limit.name])):
            if not self.plan("default_for", "authenticated"):
                found.append(gettext("Customers with no plan"))
            if not found and any(lifts_plans(route.view) for route in routes_of(limit.endpoint)):
                found.append(gettext("Callers of the URLs where plans' limits do not apply"))
        return found

    def why_nobody_meets(self, limit: Limit) -> str:
        """Returns a sentence if the limit is on and yet no request can meet it, and otherwise ""."""
        return self.why_no_requests(limit) or self.why_replaced(limit)

    def why_no_requests(self, limit: Limit) -> str:
        if limit.endpoint.exempt:
            return gettext("It reaches nobody: its endpoint is exempt.")
        is_unreached = limit.name in self._unreached_names
        return gettext("It reaches nobody: its endpoint matches no URL.") if is_unreached else ""

    def why_replaced(self, limit: Limit) -> str:
        is_replaced = limit.plan is None and limit.mode != "off" and not self.who_meets(limit)
        return gettext("It reaches nobody: every plan has its own limit of this name.") if is_replaced else ""

    @cached_property
    def _unreached_names(self) -> set[str]:
        return unreached_names(self.limits)

    def new_names(self, after: "Snapshot") -> dict[str, str]:
        """Maps each old name to its new one, where all the limits of a name have taken an unused name."""
        now_called = {limit.pk: limit.name for limit in after.limits}
        kept, taken = set(now_called.values()), {limit.name for limit in self.limits}
        moved = [limit for limit in self.limits if limit.name not in kept and limit.pk in now_called]
        return {limit.name: now_called[limit.pk] for limit in moved if now_called[limit.pk] not in taken}

    def limits_on(self, route: Route, method: str, groups: tuple[str, ...]) -> tuple[set[str], int]:
        """Returns the names of the limits on a request, and what the request costs."""
        matched = self.book.match_path(method, route.path, route.name, groups, suffix="", urlconf=None)
        return set(matched.limit_names), matched.cost


def snapshot_of(state: State) -> Snapshot:
    """Builds a snapshot from a revision's values. It has only plans, endpoints and limits."""

    def rows(kind: str, model: Any) -> dict[int | None, Any]:
        return {pk: model(pk=pk, **as_attributes(each)) for (of, pk), each in state.items() if of == kind}

    plans, endpoints, limits = rows("plans", Plan), rows("endpoints", Endpoint), []
    for limit in rows("limits", Limit).values():
        if limit.endpoint_id in endpoints and limit.plan_id in (None, *plans):
            limit.endpoint, limit.plan = endpoints[limit.endpoint_id], plans.get(limit.plan_id)
            limits.append(limit)
    return Snapshot([*plans.values()], [*endpoints.values()], limits)
