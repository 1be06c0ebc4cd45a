"""How a change alters the limits of each group of callers."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from django.db.models import Count, Exists, OuterRef
from django.utils.translation import gettext, ngettext

from ...conf import conf
from ...limiter.rule import Rule
from ...models import KnownSubject, Plan
from ...models.base import primary
from ...models.describing import describe_number
from ..subjects import assignments_in_force, winning_assignments
from ..wording import describe_rule
from .snapshot import Change, Snapshot
from .urls import highest_costs

Costs = tuple[dict[str, int], dict[str, int]]  # by limit name, before and after


class Group(NamedTuple):
    """Callers who are on one plan before the change, and on one after it."""

    before: Plan | None
    after: Plan | None
    anonymous: bool = False


def changes_for_callers(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    renamed, costs = before.new_names(after), (highest_costs(before), highest_costs(after))
    for old_name, new_name in renamed.items():
        text = gettext("“%(old)s” is now called “%(new)s”. Its overrides, usage and history follow it.")
        yield Change(text % {"old": old_name, "new": new_name})
    for group, count in _groups(before, after).items():
        title = _title(group, count)
        if group.before != group.after:
            yield Change(
                gettext("%(who)s: moved to %(plan)s")
                % {"who": title, "plan": group.after or gettext("no plan")}
            )
        was = {
            renamed.get(name, name): rule
            for name, rule in before.enforced(group.before, group.anonymous).items()
        }
        now = after.enforced(group.after, group.anonymous)
        for name in sorted(was.keys() | now.keys()):
            may_be_spent = bool(count) and name in before.book.stored.quota_windows
            if change := _change(was.get(name), now.get(name), costs, may_be_spent):
                about = f"{group} {name} {change.text}"
                yield Change(f"{title}: {name}, {change.text}", change.is_risky, about)


def _change(old: Rule | None, new: Rule | None, costs: Costs, may_be_spent: bool) -> Change | None:
    """`may_be_spent` is whether anyone in the group may have used a quota of this name already."""
    words = [describe_rule(rule) if rule else gettext("no limit") for rule in (old, new)]
    if old and new:
        details = [_details(old, costs[0]), _details(new, costs[1])]
        for was, now in zip(*details, strict=True):
            if was != now:
                words = [f"{words[0]} ({was})", f"{words[1]} ({now})"]
    text = " → ".join(dict.fromkeys(words))
    if new is None or (new.soft and old and not old.soft):
        return Change(text, is_risky=True)
    if danger := _danger(old, new, costs, may_be_spent):
        return Change(f"{text}. {danger}", is_risky=True)
    return Change(text) if words[0] != words[1] else None


def _details(rule: Rule, costs: dict[str, int]) -> list[str]:
    whole_classes = {
        first for first in range(100, 600, 100) if rule.refund_on >= {*range(first, first + 100)}
    }
    refunded = [f"{first // 100}xx" for first in sorted(whole_classes)]
    refunded += [
        str(status) for status in sorted(rule.refund_on) if status - status % 100 not in whole_classes
    ]
    return [
        rule.per.text,
        rule.algorithm,
        f"{rule.counts} {costs.get(rule.name, 1)}" if rule.counts == "cost" else rule.counts,
        f"{gettext('refund on')} {', '.join(refunded) or '-'}",
    ]


def _danger(old: Rule | None, new: Rule, costs: Costs, may_be_spent: bool) -> str:
    assert new.spec is not None
    if _locks_out(new, costs[1]) and not (old and _locks_out(old, costs[0])):
        cost = _cost(new, costs[1])
        text = (
            gettext("Requests that cost %(cost)d can never pass.")
            if cost > 1
            else gettext("No request can pass.")
        )
        credits = gettext("Only credits can change that.") if new.algorithm == "quota" else ""
        return f"{text % {'cost': cost}} {credits}".strip()
    if old and _counts_successes(old, costs[0]) and not _counts_successes(new, costs[1]):
        return gettext("Requests that succeed no longer count by themselves.")
    if old and old.counts == "charges" != new.counts:
        return gettext("Each request now counts, on top of what the code charges.")
    if old and new.per.shared and not old.per.shared:
        return gettext("All callers now share one counter.")
    if old and old.algorithm == "quota" and (old.counter, old.per.text) != (new.counter, new.per.text):
        return gettext("What has been used of the quota starts again from 0.")
    is_lower = not old or not old.spec or new.spec.amount < old.spec.amount
    is_lower = is_lower or bool(old and old.per_seat and not new.per_seat)
    if may_be_spent and old and new.soft and old.capped_at(new.max_overage) is not old:
        return gettext("Whoever has that much overage is refused until the quota renews.")
    if may_be_spent and is_lower and new.soft:
        return gettext("What is used past that becomes overage.")
    if may_be_spent and (is_lower or (old and old.soft)) and new.algorithm == "quota" and not new.soft:
        return gettext("Whoever has used more than that is refused until the quota renews.")
    return ""


def _counts_successes(rule: Rule, costs: dict[str, int]) -> bool:
    is_free = rule.counts == "charges" or (rule.counts == "cost" and not costs.get(rule.name, 1))
    return not is_free and 200 not in rule.refund_on


def _locks_out(rule: Rule, costs: dict[str, int]) -> bool:
    if rule.spec and rule.max_overage is not None:
        return rule.spec.amount + rule.max_overage < _cost(rule, costs)
    return rule.spec is not None and not rule.soft and not rule.spec.can_fit(_cost(rule, costs))


def _cost(rule: Rule, costs: dict[str, int]) -> int:
    return max(costs.get(rule.name, 1), 1) if rule.counts == "cost" else 1


def _groups(before: Snapshot, after: Snapshot) -> dict[Group, int]:
    """Each with its number of customers. Those who have never sent a limited request are not known."""

    def unassigned(snapshot: Snapshot, slug: str) -> Plan | None:
        named = snapshot.plan("slug", slug) if conf().subject else None
        return named or snapshot.plan("default_for", "authenticated")

    anonymous = Group(before.plan("default_for", "anonymous"), after.plan("default_for", "anonymous"), True)
    counts: Counter[Group] = Counter({anonymous: 0, Group(unassigned(before, ""), unassigned(after, "")): 0})
    assigned = assignments_in_force()
    by_plan = dict(winning_assignments().values_list("plan_now").annotate(Count("pk")).order_by())
    for plan in before.plans:
        if (kept := after.plan("pk", plan.pk)) and (plan.default_for == "nobody" or plan.pk in by_plan):
            counts[Group(plan, kept)] += by_plan.get(plan.pk, 0)
    others = (
        primary(KnownSubject)
        .filter(counted_as="")
        .exclude(Exists(assigned.filter(subject=OuterRef("subject"))))
    )
    for slug, count in others.values_list("resolver_plan").annotate(Count("pk")).order_by():
        counts[Group(unassigned(before, slug), unassigned(after, slug))] += count
    return counts


def _title(group: Group, count: int) -> str:
    if group.anonymous:
        return gettext("Anonymous callers")
    customers = ngettext("%s customer", "%s customers", count) % describe_number(count)
    return f"{group.before or gettext('Customers with no plan')} ({customers})"
