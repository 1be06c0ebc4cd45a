"""How an edit alters the limits of each group of callers.

A group is the callers who are on one plan before the edit, and on one plan after it. Their limits are
compared by what they let a caller do, whichever fields differ.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

from django.db.models import Count, Exists, OuterRef, Q
from django.utils.functional import cached_property
from django.utils.translation import gettext, ngettext

from ...conf import conf
from ...core.errors import RuleError
from ...core.operations import CONCURRENCY, FIXED_WINDOW, QUOTA, SLIDING_LOG, SLIDING_WINDOW, LimitSpec
from ...core.rates import parse_rate
from ...core.specs import build_spec
from ...identity.users import labels_of
from ...limiter.rule import Rule
from ...models import KnownSubject, Limit, Plan, RuleChange
from ...models.base import primary
from ...models.customers import assignments_in_force, winning_assignments
from ...models.describing import describe_key, describe_number, describe_statuses
from ..wording import describe_rule
from .snapshot import Change, Customers, Snapshot
from .urls import highest_costs

# Recorded traffic can tell what a lower amount would do under these algorithms. A bucket's level and the
# slots in use depend too much on what was admitted before.
PREDICTABLE = frozenset({SLIDING_WINDOW, SLIDING_LOG, FIXED_WINDOW, QUOTA})
MAX_NAMED = 5  # the most customers that one change names

# Features add functions here. Each says whether it has recorded a limit's traffic on a plan. If so, that
# feature reports what a lower amount would refuse, and this module gives no general warning.
traffic_records: list[Callable[[Rule, Plan | None], bool]] = []


class Allowance(NamedTuple):
    """What one limit lets a caller do."""

    rule: Rule
    spec: LimitSpec  # the rule's own; an unlimited rule has no Allowance
    cost: int  # of its most costly request; 0 if a request takes nothing by itself

    @property
    def counts_successes(self) -> bool:
        return bool(self.cost) and 200 not in self.rule.refund_on

    @property
    def at_once(self) -> int:
        return self.spec.capacity + (self.rule.max_overage or 0)

    @property
    def locks_out(self) -> bool:
        rule, cost = self.rule, max(self.cost, 1)
        return rule.can_refuse and (self.at_once < cost if rule.soft else not self.spec.can_fit(cost))

    def may_refuse_more_than(self, other: "Allowance") -> bool:
        """Returns False only if all the traffic that the other limit passes would pass this one too."""
        new, old = self.rule, other.rule
        if not (new.can_refuse and old.can_refuse):
            return new.can_refuse
        is_counted_alike = (
            (new.per.text == old.per.text or old.per.text == "global")
            and new.refund_on >= old.refund_on
            and new.per_seat >= old.per_seat
            and (self.spec.algorithm == CONCURRENCY) == (other.spec.algorithm == CONCURRENCY)
            and bool(self.cost) <= bool(other.cost)
        )
        return not is_counted_alike or any(a < b for a, b in zip(self._pace(), other._pace(), strict=True))

    def _pace(self) -> tuple[Fraction, Fraction]:
        """How many of its most costly requests may come at once, and how many in a millisecond over time."""
        spec, cost = self.spec, max(self.cost, 1)
        window = 1 if spec.algorithm == CONCURRENCY else spec.window
        return Fraction(self.at_once, cost), Fraction(
            spec.amount + (self.rule.max_overage or 0), cost * window
        )


def _has_same_traffic(old: Rule, new: Rule) -> bool:
    """Whether the traffic that was recorded under the old rule shows what the new one would refuse."""
    is_alike = old.traffic_fingerprint == new.traffic_fingerprint and old.soft == new.soft
    is_predictable = old.spec is not None and old.spec.algorithm in PREDICTABLE
    return is_alike and is_predictable and not old.per_seat and old.max_overage == new.max_overage


class PlanMove(NamedTuple):
    """The plan that a group of callers has before the edit, and the one that it has afterwards."""

    before: Plan | None
    after: Plan | None
    anonymous: bool = False


@dataclass
class Group:
    """The known customers in one group. Someone who has no assignment and has sent nothing is not known."""

    count: int = 0
    _parts: list[Any] = field(default_factory=list)

    def add(self, rows: Any, count: int) -> None:
        self.count += count
        self._parts += [rows] if count else []

    @cached_property
    def examples(self) -> Customers:
        ids = [each for rows in self._parts for each in rows.values_list("subject", flat=True)[:MAX_NAMED]]
        labels = labels_of(ids[:MAX_NAMED])
        return tuple((each, labels.get(each, ""), "") for each in ids[:MAX_NAMED])


def _groups(before: Snapshot, after: Snapshot) -> dict[PlanMove, Group]:
    def unassigned(slug: str) -> PlanMove:
        named = [each.plan("slug", slug) if conf().subject else None for each in (before, after)]
        return PlanMove(
            named[0] or before.plan("default_for", "authenticated"),
            named[1] or after.plan("default_for", "authenticated"),
        )

    anonymous = PlanMove(
        before.plan("default_for", "anonymous"), after.plan("default_for", "anonymous"), True
    )
    found = defaultdict(Group, {anonymous: Group(), unassigned(""): Group()})
    by_plan = dict(winning_assignments().values_list("plan_now").annotate(Count("pk")).order_by())
    for plan in before.plans:
        if (kept := after.plan("pk", plan.pk)) and (plan.default_for == "nobody" or plan.pk in by_plan):
            found[PlanMove(plan, kept)].add(
                winning_assignments(plan).order_by("-pk"), by_plan.get(plan.pk, 0)
            )
    is_assigned = Exists(assignments_in_force().filter(subject=OuterRef("subject")))
    others = primary(KnownSubject).filter(counted_as="").exclude(is_assigned)
    for slug, count in others.values_list("resolver_plan").annotate(Count("pk")).order_by():
        found[unassigned(slug)].add(others.filter(resolver_plan=slug).order_by("-seen_at"), count)
    return found


def _title(move: PlanMove, count: int) -> str:
    if move.anonymous:
        return gettext("Anonymous callers")
    customers = ngettext("%s customer", "%s customers", count) % describe_number(count)
    return f"{move.before or gettext('Customers with no plan')} ({customers})"


class Effect(NamedTuple):
    """What an edit does to a group of callers. All the groups that have the same effect share one line."""

    text: str
    is_risky: bool = False


def changes_for_callers(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    for old_name, new_name in before.new_names(after).items():
        text = gettext(
            "“%(old)s” is now called “%(new)s” on every plan. Its custom limits, usage and history follow it."
        )
        yield Change(text % {"old": old_name, "new": new_name})
    groups, costs = _groups(before, after), (highest_costs(before), highest_costs(after))
    shared: defaultdict[Effect, dict[PlanMove, Rule | None]] = defaultdict(dict)
    for move, group in groups.items():
        for effect, rule in _effects(before, after, move, group, costs):
            shared[effect][move] = rule
    for effect, moves in shared.items():
        who = ", ".join(_title(move, groups[move].count) for move in moves)
        customers = [each for move in moves if effect.is_risky for each in groups[move].examples]
        rule, *others = {*moves.values()}
        yield Change(
            f"{who}: {effect.text}",
            effect.is_risky,
            f"{[*moves]} {effect.text}",
            tuple(customers[:MAX_NAMED]),
            None if others else rule,
        )


def _effects(
    before: Snapshot, after: Snapshot, move: PlanMove, group: Group, costs: tuple[dict[str, int], ...]
) -> Iterator[tuple[Effect, Rule | None]]:
    """Yields each effect on one group, with the limit that the group gets, if the effect is about one."""
    if move.before != move.after:
        yield Effect(gettext("moved to %(plan)s") % {"plan": move.after or gettext("no plan")}), None
    renamed, allowed = before.new_names(after), _allowances(before, move.before, move.anonymous, costs[0])
    was = {renamed.get(name, name): each for name, each in allowed.items()}
    now = _allowances(after, move.after, move.anonymous, costs[1])
    # Anyone may be on a default plan without being known.
    has_callers = bool(group.count) or move.after is None or move.after.default_for != "nobody"
    for name in sorted(was.keys() | now.keys()):
        old, new = was.get(name), now.get(name)
        may_be_spent = bool(group.count) and name in before.book.stored.quota_windows
        danger = _danger(old, new, may_be_spent) if new else ""
        is_stricter = new and (new.may_refuse_more_than(old) if old else new.rule.can_refuse)
        if new and is_stricter and has_callers and not danger and not _is_on_record(new, old, move, before):
            danger = gettext("Some requests that pass now may be refused.")
        words = _in_words(old, new)
        is_risky = bool(danger) or new is None or bool(new.rule.soft and old and not old.rule.soft)
        if is_risky or words[0] != words[1]:
            text = ". ".join(filter(None, [" → ".join(dict.fromkeys(words)), danger]))
            yield Effect(f"{name}, {text}", is_risky), new.rule if new else None
        if new and new.rule.message not in ("", old and old.rule.message):
            # A message in the limit for everyone is often written with only one plan in mind.
            text = gettext("when “%(name)s” refuses them, they are told “%(message)s”")
            yield Effect(text % {"name": name, "message": new.rule.message}, new.rule.plan is None), None


def _allowances(
    snapshot: Snapshot, plan: Plan | None, anonymous: bool, costs: dict[str, int]
) -> dict[str, Allowance]:
    return {
        name: Allowance(
            rule, rule.spec, costs.get(name, 1) if rule.counts == "cost" else int(rule.counts == "requests")
        )
        for name, rule in snapshot.enforced(plan, anonymous).items()
        if rule.spec
    }


def _is_on_record(new: Allowance, old: Allowance | None, move: PlanMove, before: Snapshot) -> bool:
    """Whether recorded traffic shows what the new limit will refuse.

    If so, the report on that traffic decides whether the admin asks for confirmation.
    """
    rule = new.rule
    shadow = next((each for each in before.book.stored.rules if each.shadow and each.pk == rule.pk), None)
    recorded = [old.rule] if old and old.cost == new.cost and _has_same_traffic(old.rule, rule) else []
    if shadow and (shadow.spec, shadow.plan_pk, shadow.traffic_fingerprint) == (
        rule.spec,
        rule.plan_pk,
        rule.traffic_fingerprint,
    ):
        recorded.append(shadow)
    return move.before == move.after and any(
        has(each, move.before) for each in recorded for has in traffic_records
    )


def _in_words(old: Allowance | None, new: Allowance | None) -> list[str]:
    words = [describe_rule(each.rule) if each else gettext("no limit") for each in (old, new)]
    if old and new:
        differing = [pair for pair in zip(_details(old), _details(new), strict=True) if pair[0] != pair[1]]
        details = [", ".join(side) for side in zip(*differing, strict=True)]
        if details and words[0] == words[1]:
            return details  # without the rate, which is unchanged, plans with different rates share the line
        words = [f"{rate} ({more})" for rate, more in zip(words, details, strict=False)] or words
    elif new and new.rule.per.text != "subject":
        words[1] += f" ({describe_key(new.rule.per.text)})"
    return words


def _details(allowance: Allowance) -> list[str]:
    rule = allowance.rule
    whole_classes = {
        first for first in range(100, 600, 100) if rule.refund_on >= {*range(first, first + 100)}
    }
    refunded = [f"{first // 100}xx" for first in sorted(whole_classes)]
    refunded += [
        str(status) for status in sorted(rule.refund_on) if status - status % 100 not in whole_classes
    ]
    costing = gettext("a request takes up to %(cost)d") % {"cost": allowance.cost}
    return [
        describe_key(rule.per.text),
        Limit.Algorithm(rule.algorithm).label.partition(":")[0].lower(),
        costing if rule.counts == "cost" else Limit.Counts(rule.counts).label.lower(),
        gettext("not counted if the answer's status is %(statuses)s")
        % {"statuses": describe_statuses(", ".join(refunded))}
        if refunded
        else gettext("every request counts"),
    ]


def _was_counted_so_before(now: Allowance) -> bool:
    """Whether the limit has had this period, algorithm and key before, and so gets those counters back."""
    rule, spec = now.rule, now.spec
    changes = primary(RuleChange).filter(Q(row_id=rule.pk) | Q(before__name=rule.name), kind="limits")
    for row in filter(None, changes.values_list("before", flat=True)):
        with suppress(RuleError):  # SQL may have stored any rate
            then = build_spec(parse_rate(row["rate"]), row["algorithm"])
            is_alike = then and (then.algorithm, then.window) == (spec.algorithm, spec.window)
            if is_alike and row["per"] == rule.per.text and row["mode"] in ("enforce", "soft"):
                return True
    return False


def _danger(was: Allowance | None, now: Allowance, may_be_spent: bool) -> str:
    """Returns a sentence on how the edit may harm callers, or an empty text.

    `may_be_spent` is whether anyone in the group may have used a quota of this name already.
    """
    old, new = was and was.rule, now.rule
    if now.locks_out and not (was and was.locks_out):
        text = (
            gettext("Requests that cost %(cost)d can never pass.")
            if now.cost > 1
            else gettext("No request can pass.")
        )
        credits = gettext("Only credits can change that.") if new.algorithm == "quota" else ""
        return f"{text % {'cost': now.cost}} {credits}".strip()
    if was and was.counts_successes and not now.counts_successes:
        return gettext("Requests that succeed no longer count by themselves.")
    if old and old.counts == "charges" != new.counts:
        return gettext("Each request now counts, on top of what the code charges.")
    if old and new.per.shared and not old.per.shared:
        return gettext("All callers now share one counter.")
    if old and old.algorithm == "quota" and (old.counter, old.per.text) != (new.counter, new.per.text):
        if _was_counted_so_before(now):
            return gettext(
                "It has been counted this way before. Whatever was used that way in the present period "
                "counts again, and what has been used since does not."
            )
        return gettext("What has been used of the quota starts again from 0.")
    is_lower = not was or now.spec.amount < was.spec.amount or (was.rule.per_seat and not new.per_seat)
    if may_be_spent and old and new.soft and old.capped_at(new.max_overage) is not old:
        return gettext("Whoever has that much overage is refused until the quota renews.")
    if may_be_spent and is_lower and new.soft:
        return gettext("What is used past that becomes overage.")
    if may_be_spent and (is_lower or (old and old.soft)) and new.algorithm == "quota" and not new.soft:
        return gettext("Whoever has used more than that is refused until the quota renews.")
    return ""
