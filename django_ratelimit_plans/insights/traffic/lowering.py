"""What a lower amount would have done to the recent traffic."""

from collections.abc import Iterator
from datetime import timedelta

from django.utils.translation import gettext, ngettext

from ...core import clock
from ...db.times import local_day
from ...identity.subjects import labels_of
from ...limiter.rule import Rule
from ...models import LimitTraffic, Plan
from ...models.base import primary
from ...models.describing import describe_number
from ...rules.impact.allowances import PREDICTABLE
from ...rules.impact.snapshot import Change, Customers, Snapshot
from ...rules.wording import describe_rule
from .estimates import describe_estimate, describe_share, rules_on
from .recording import unwritten_traffic
from .report import DAYS, TrafficReport, too_little

MAX_NAMED = 10
Rules = tuple[Rule, ...]


def lowered_amounts(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    """Each is asked about if it would have refused more than is refused now."""
    for (old_rules, new), plans in _lowered(before, after).items():
        assert new.spec is not None
        reports = [TrafficReport(old, plans) for old in old_rules]
        if (
            reports[-1].rule.shadow and not new.shadow
        ):  # its report has listed whom a little traffic would hurt
            reports = [
                each for each in reports if not too_little(each.requests) or each.why_not(new.spec.amount)
            ]
        if not reports:
            continue
        effects = [(*_effect(report, new, new.spec.amount), report) for report in reports]
        added, sentence, report = max(effects, key=lambda effect: -1 if effect[0] is None else effect[0])
        over, customers = _over(report, new.spec.amount) if added else ("", ())
        if sentence:
            text = f"{new.name}, {describe_rule(new)}: {sentence} {over}".strip()
            yield Change(
                text, bool(added) and not new.shadow, f"{old_rules[0].pk} {new.spec.amount}", customers
            )


def has_traffic(rule: Rule, plan: Plan | None) -> bool:
    """A limit that is new in this form has none, unless its plan has sent nothing to any limit either."""
    if TrafficReport(rule, [plan]).requests:
        return True
    key, since = str(plan.pk) if plan else "", local_day(clock.now()) - timedelta(days=DAYS)
    is_stored = primary(LimitTraffic).filter(plan=key, day__gte=since).exists()
    return not (is_stored or any(each.plan == key for each, _ in unwritten_traffic()))


def _over(report: TrafficReport, amount: int) -> tuple[str, Customers]:
    """How many callers went over the amount, and the highest of them."""
    over = [(caller, used) for caller, used in report.nearest() if used > amount]
    if not over or report.spec.algorithm not in PREDICTABLE:
        return "", ()
    text = ngettext("%(count)d customer went over that.", "%(count)d customers went over that.", len(over))
    if amount < report.unnamed_up_to:
        text = gettext("At least %(count)d customers went over that.")
    labels = labels_of([caller for caller, _ in over[:MAX_NAMED]])

    def reached(used: int) -> str:
        is_cut_off = used > report.spec.amount
        words = gettext("over %(amount)s") if is_cut_off else gettext("up to %(amount)s")
        return words % {"amount": describe_number(report.spec.amount if is_cut_off else used)}

    worst = tuple((caller, labels.get(caller, ""), reached(used)) for caller, used in over[:MAX_NAMED])
    return text % {"count": len(over)}, worst


def _effect(report: TrafficReport, new: Rule, amount: int) -> tuple[int | None, str]:
    """How many more requests would be over the new limit, or None if that is unknown, and what to say."""
    recorded = report.refused(report.spec.capacity)
    share = {"refused": describe_share(recorded, report.requests)}
    is_alike = report.rule.traffic_fingerprint == new.traffic_fingerprint
    text = describe_estimate(report, amount, new.soft) if is_alike else ""
    if report.rule.shadow and recorded and (report.why_not(amount) or not is_alike):
        in_shadow = gettext("In shadow, %(refused)s of its requests were over the limit.") % share
        return recorded, f"{text} {in_shadow}".strip()
    refused = report.refused(amount) if is_alike and not report.why_not(amount) else None
    if refused and too_little(report.requests):
        counts = {"refused": refused, "requests": report.requests}
        text = (
            gettext("Up to %(refused)d of its %(requests)d recent requests would have been over it.") % counts
        )
    if refused is None or report.rule.shadow or not recorded:
        return refused, text
    return refused - recorded, f"{text} " + gettext("Under the present amount it is %(refused)s.") % share


def _lowered(before: Snapshot, after: Snapshot) -> dict[tuple[Rules, Rule], list[Plan | None]]:
    """Each limit that leaves less room, after those whose traffic tells how much, and its plans."""
    found: dict[tuple[Rules, Rule], list[Plan | None]] = {}
    for plan in (*before.plans, None):
        later_plan = plan and after.plan("pk", plan.pk)
        if plan and not later_plan:
            continue
        earlier = rules_on(before.book, plan)
        by_row = {rule.pk: rule for rule in earlier}
        by_name = {rule.name: rule for rule in earlier if not rule.shadow}
        for new in rules_on(after.book, later_plan):
            if old_rules := _rules_to_go_by(new, by_row.get(new.pk), by_name.get(new.name)):
                found.setdefault((old_rules, new), []).append(plan)
    return found


def _rules_to_go_by(new: Rule, own: Rule | None, enforced: Rule | None) -> Rules:
    """`own` is the same row before the edit. There are none if callers keep as much room."""
    if own and (new.shadow or not own.shadow):
        return (own,) if _is_lower(own, new) else ()
    found = (enforced,) if enforced and _is_lower(enforced, new) else ()
    if own and own.spec and new.spec and not (enforced and _is_as_strict(enforced, new)):
        return (*found, own)  # a shadow is being enforced
    return found


def _is_as_strict(old: Rule, new: Rule) -> bool:
    if not (old.spec and new.spec and old.traffic_fingerprint == new.traffic_fingerprint) or (
        old.soft and not new.soft
    ):
        return False
    return old.spec.amount <= new.spec.amount and old.spec.capacity <= new.spec.capacity


def _is_lower(old: Rule, new: Rule) -> bool:
    is_alike = old.traffic_fingerprint == new.traffic_fingerprint and old.soft == new.soft
    return bool(old.spec and new.spec and new.spec.amount < old.spec.amount and is_alike)
