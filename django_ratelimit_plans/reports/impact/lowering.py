"""What a lower amount would have done to the recent traffic."""

from collections.abc import Iterator

from django.utils.translation import gettext

from ...policy.rule import Rule
from ..estimates import describe_estimate, describe_share, rules_on
from ..formatting import describe_rule
from ..traffic import TrafficReport
from .snapshot import Change, Snapshot

Rules = tuple[Rule, ...]


def lowered_amounts(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    """Each is asked about if it would have refused more than is refused now."""
    for (old_rules, new), plans in _lowered(before, after).items():
        assert new.spec is not None
        amount, reports = new.spec.amount, [TrafficReport(old, plans) for old in old_rules]
        report = next((each for each in reports if not each.estimate(amount).reason), reports[-1])
        refused, recorded = report.estimate(amount).refused, report.refused(report.spec.capacity)
        share = {"refused": describe_share(recorded, report.requests)}
        text = f"{new.name}, {describe_rule(new)}: {describe_estimate(report, amount, new.soft)}"
        if report.rule.shadow and report.why_not(amount) and recorded:
            text += " " + gettext("In shadow, %(refused)s of its requests were over the limit.") % share
            refused = recorded
        elif not report.rule.shadow and refused is not None and recorded:
            text += " " + gettext("Under the present amount it is %(refused)s.") % share
            refused -= recorded
        yield Change(text, not new.shadow and (refused or 0) > 0, about=f"{old_rules[0].pk} {amount}")


def _lowered(before: Snapshot, after: Snapshot) -> dict[tuple[Rules, Rule], list[str]]:
    """Each limit that leaves less room, after those whose traffic tells how much, and its plans."""
    found: dict[tuple[Rules, Rule], list[str]] = {}
    for plan in (*before.plans, None):
        later_plan = plan and after.plan("pk", plan.pk)
        if plan and not later_plan:
            continue
        earlier = rules_on(before.book, plan)
        by_row = {rule.pk: rule for rule in earlier}
        by_name = {rule.name: rule for rule in earlier if not rule.shadow}
        for new in rules_on(after.book, later_plan):
            if old_rules := _rules_to_go_by(new, by_row.get(new.pk), by_name.get(new.name)):
                found.setdefault((old_rules, new), []).append(plan.slug if plan else "")
    return found


def _rules_to_go_by(new: Rule, own: Rule | None, enforced: Rule | None) -> Rules:
    """`own` is the same row before the edit. The best comes first; none if callers keep as much room."""
    if own and (new.shadow or not own.shadow):
        return (own,) if _is_lower(own, new) else ()
    found = (enforced,) if enforced and _is_lower(enforced, new) else ()
    if own and own.shape == new.shape and new.spec and not (enforced and _is_as_strict(enforced, new)):
        return (*found, own)  # a shadow is being enforced
    return found


def _is_as_strict(old: Rule, new: Rule) -> bool:
    is_alike = old.shape == new.shape and (new.soft or not old.soft)
    return bool(old.spec and new.spec and old.spec.amount <= new.spec.amount and is_alike)


def _is_lower(old: Rule, new: Rule) -> bool:
    is_alike = old.shape == new.shape and old.soft == new.soft
    return bool(old.spec and new.spec and new.spec.amount < old.spec.amount and is_alike)
