"""How a change alters the limits of each group of callers."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from django.db.models import Count, Exists, OuterRef
from django.utils.formats import number_format
from django.utils.translation import gettext, ngettext

from ...conf import conf
from ...models import Assignment, KnownSubject, Plan
from ...models.base import primary
from ...models.describing import describe_spec
from ...models.subjects import live
from ...policy.rule import Rule
from ...policy.subjects import winning_assignments
from .snapshot import Change, Snapshot
from .urls import highest_costs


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
            if change := _change(was.get(name), now.get(name), costs):
                yield Change(
                    f"{title}: {name}, {change.text}", change.is_risky, f"{group} {name} {change.text}"
                )


def _change(
    old: Rule | None, new: Rule | None, costs: tuple[dict[str, int], dict[str, int]]
) -> Change | None:
    words = [describe_spec(rule.spec) if rule else gettext("no limit") for rule in (old, new)]
    if old and new and old.per.text != new.per.text:
        words = [f"{text} ({rule.per.text})" for text, rule in zip(words, (old, new), strict=True)]
    elif old and new and old.algorithm != new.algorithm:
        words = [f"{text} ({rule.algorithm})" for text, rule in zip(words, (old, new), strict=True)]
    text = " → ".join(dict.fromkeys(words))
    if new is None:
        return Change(text, is_risky=True)
    if _locks_out(new, costs[1]) and not (old and _locks_out(old, costs[0])):
        cost = _cost(new, costs[1])
        reason = (
            gettext("Requests that cost %(cost)d can never pass.")
            if cost > 1
            else gettext("No request can pass.")
        )
        return Change(f"{text}. {reason % {'cost': cost}}", is_risky=True)
    if old and old.algorithm == "quota" and (old.counter, old.per.text) != (new.counter, new.per.text):
        return Change(
            f"{text}. {gettext('What has been used of the quota starts again from 0.')}", is_risky=True
        )
    return Change(text) if words[0] != words[1] else None


def _locks_out(rule: Rule, costs: dict[str, int]) -> bool:
    return rule.spec is not None and not rule.spec.can_fit(_cost(rule, costs))


def _cost(rule: Rule, costs: dict[str, int]) -> int:
    return max(costs.get(rule.name, 1), 1) if rule.counts == "cost" else 1


def _groups(before: Snapshot, after: Snapshot) -> dict[Group, int]:
    """Each with its number of customers. Those who have never sent a limited request are not known."""

    def unassigned(snapshot: Snapshot, slug: str) -> Plan | None:
        named = snapshot.plan("slug", slug) if conf().subject else None
        return named or snapshot.plan("default_for", "authenticated")

    anonymous = Group(before.plan("default_for", "anonymous"), after.plan("default_for", "anonymous"), True)
    counts: Counter[Group] = Counter({anonymous: 0, Group(unassigned(before, ""), unassigned(after, "")): 0})
    assigned = live(primary(Assignment)).exclude(plan=None)
    by_plan = dict(winning_assignments().values_list("plan").annotate(Count("pk")).order_by())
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
    customers = ngettext("%s customer", "%s customers", count) % number_format(count, force_grouping=True)
    return f"{group.before or gettext('Customers with no plan')} ({customers})"
