"""Groups: the callers who are on one plan before a change, and on one after it."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db.models import Count, Exists, OuterRef
from django.utils.functional import cached_property
from django.utils.translation import gettext, ngettext

from ...conf import conf
from ...identity.subjects import labels_of
from ...models import KnownSubject, Plan
from ...models.base import primary
from ...models.describing import describe_number
from ..subjects import assignments_in_force, winning_assignments
from .snapshot import Customers, Snapshot

MAX_NAMED = 5


class Move(NamedTuple):
    before: Plan | None
    after: Plan | None
    anonymous: bool = False


@dataclass
class Members:
    """The customers in one group. Those who have no assignment and have sent nothing are not known."""

    count: int = 0
    _parts: list[Any] = field(default_factory=list)

    def add(self, rows: Any, count: int) -> None:
        self.count += count
        self._parts += [rows] if count else []

    @cached_property
    def some(self) -> Customers:
        ids = [each for rows in self._parts for each in rows.values_list("subject", flat=True)[:MAX_NAMED]]
        labels = labels_of(ids[:MAX_NAMED])
        return tuple((each, labels.get(each, ""), "") for each in ids[:MAX_NAMED])


def groups(before: Snapshot, after: Snapshot) -> dict[Move, Members]:
    def unassigned(slug: str) -> Move:
        named = [each.plan("slug", slug) if conf().subject else None for each in (before, after)]
        return Move(
            named[0] or before.plan("default_for", "authenticated"),
            named[1] or after.plan("default_for", "authenticated"),
        )

    anonymous = Move(before.plan("default_for", "anonymous"), after.plan("default_for", "anonymous"), True)
    found = defaultdict(Members, {anonymous: Members(), unassigned(""): Members()})
    by_plan = dict(winning_assignments().values_list("plan_now").annotate(Count("pk")).order_by())
    for plan in before.plans:
        if (kept := after.plan("pk", plan.pk)) and (plan.default_for == "nobody" or plan.pk in by_plan):
            found[Move(plan, kept)].add(winning_assignments(plan).order_by("-pk"), by_plan.get(plan.pk, 0))
    is_assigned = Exists(assignments_in_force().filter(subject=OuterRef("subject")))
    others = primary(KnownSubject).filter(counted_as="").exclude(is_assigned)
    for slug, count in others.values_list("resolver_plan").annotate(Count("pk")).order_by():
        found[unassigned(slug)].add(others.filter(resolver_plan=slug).order_by("-seen_at"), count)
    return found


def title_of(move: Move, count: int) -> str:
    if move.anonymous:
        return gettext("Anonymous callers")
    customers = ngettext("%s customer", "%s customers", count) % describe_number(count)
    return f"{move.before or gettext('Customers with no plan')} ({customers})"
