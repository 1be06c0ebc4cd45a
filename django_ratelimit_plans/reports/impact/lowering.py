"""What a lower amount would have done to the recent traffic."""

from collections.abc import Iterator

from django.utils.translation import gettext

from ...policy.rule import Rule
from ..estimates import describe_estimate, describe_share, rules_on
from ..formatting import describe_rule
from ..traffic import TrafficReport
from .snapshot import Change, Snapshot


def lowered_amounts(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    """Each is asked about if it would have refused more than is refused now."""
    for (old, new), plans in _lowered(before, after).items():
        assert old.spec is not None
        assert new.spec is not None
        report = TrafficReport(old, plans)
        refused = report.estimate(new.spec.amount).refused
        refused_now = 0 if old.shadow else report.refused(old.spec.amount)
        text = f"{new.name}, {describe_rule(new)}: {describe_estimate(report, new.spec.amount)}"
        if refused is not None and refused_now:
            share = describe_share(refused_now, report.requests)
            text += " " + gettext("Under the present amount it is %(refused)s.") % {"refused": share}
        is_risky = not new.shadow and (refused or 0) > refused_now
        yield Change(text, is_risky, about=f"{old.pk} {new.spec.amount}")


def _lowered(before: Snapshot, after: Snapshot) -> dict[tuple[Rule, Rule], list[str]]:
    """Each limit and the lower one that takes its place, with the plans on which it does."""
    found: dict[tuple[Rule, Rule], list[str]] = {}
    for plan in (*before.plans, None):
        later_plan = plan and after.plan("pk", plan.pk)
        if plan and not later_plan:
            continue
        earlier = rules_on(before.book, plan)
        by_row = {rule.pk: rule for rule in earlier}
        by_name = {rule.name: rule for rule in earlier if not rule.shadow}
        for new in rules_on(after.book, later_plan):
            own, enforced = by_row.get(new.pk), by_name.get(new.name)
            if old := _rule_to_go_by(new, own, enforced):
                found.setdefault((old, new), []).append(plan.slug if plan else "")
    return found


def _rule_to_go_by(new: Rule, own: Rule | None, enforced: Rule | None) -> Rule | None:
    """`own` is the same row before the edit. None if the edit leaves these callers as much room."""
    if own and new.shadow:
        return own if _is_lower(own, new) else None
    if enforced and _is_lower(enforced, new):
        return enforced
    is_newly_enforced = own and own.shadow and not new.shadow and own.shape == new.shape
    has_as_much = enforced and enforced.shape == new.shape
    return own if is_newly_enforced and new.spec and not has_as_much else None


def _is_lower(old: Rule, new: Rule) -> bool:
    is_alike = old.shape == new.shape and old.soft == new.soft
    return bool(old.spec and new.spec and new.spec.amount < old.spec.amount and is_alike)
