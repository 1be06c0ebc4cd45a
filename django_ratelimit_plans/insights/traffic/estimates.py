"""What a lower amount would have done to a limit's recent traffic.

This module has estimate(), the wording of estimates and suggestions, and the warnings about an edit that
lowers an amount.
"""

from collections.abc import Iterator
from datetime import timedelta

from asgiref.sync import sync_to_async
from django.utils.formats import date_format, number_format
from django.utils.translation import gettext, ngettext

from ...core import clock
from ...db.times import local_day
from ...identity.users import labels_of
from ...limiter.rule import Rule
from ...models import LimitTraffic, Plan
from ...models.base import primary
from ...models.customers import find_plan
from ...models.describing import describe_number, describe_spec
from ...quotas.charge import check_amount
from ...rules.cache import rule_cache
from ...rules.impact.callers import PREDICTABLE
from ...rules.impact.snapshot import Change, Customers, Snapshot
from ...rules.names import check_name, clean_name, present_name
from ...rules.wording import describe_rule
from .recording import unwritten_traffic
from .report import DAYS, PERCENTS, Estimate, Need, TrafficReport, check_days, estimate_from, too_little

MAX_NAMED = 10
Rules = tuple[Rule, ...]


def estimate(name: str, amount: int, *, plan: Plan | str | None = None, days: int = DAYS) -> Estimate:
    """How many of the last days' requests a stored limit would have refused, had it had that amount."""
    check_name(name := present_name(clean_name(name)))
    check_amount(amount)
    check_days(days)
    plans = [*primary(Plan), None] if plan is None else [find_plan(plan)]
    reports = [TrafficReport(rule, [each], days) for each in plans if (rule := _rule_to_go_by(name, each))]
    if not reports:
        return Estimate(0, None, reason=why_unrecorded())
    # A plan that has sent nothing must not stand in the way of an estimate for the others.
    return estimate_from([report for report in reports if report.requests] or reports[:1], amount)


aestimate = sync_to_async(estimate)


def suggestions(name: str | None, slug: str | None, days: int | None) -> list[str]:
    """The lines that `ratelimit suggest` prints."""
    book, plan, lines = rule_cache.rulebook(), find_plan(slug), []
    if name is not None:
        check_name(name := present_name(clean_name(name)))
    days = None if days is None else check_days(days)
    every_row = [rule for rule in book.stored.rules if name in (None, rule.name)]
    rules = book.rules_on(plan, [name] if name else None) if plan else every_row
    for report in (TrafficReport(rule, [plan] if plan else None, days) for rule in rules if rule.spec):
        rule = report.rule
        whose = f"{rule.plan or 'everyone'}{', in shadow' if rule.shadow else ''}"
        lines += [f"{rule.name} ({whose}): {describe_rule(rule)}", f"  {describe_suggestion(report)}"]
        if report.estimate(report.spec.amount).refused is not None and report.has_whole_window:
            needs = [f"{percent}%: {describe_need(report.need(percent))}" for percent in PERCENTS]
            lines.append(f"  What requests need: {'; '.join(needs)}")
    return lines


def why_unrecorded() -> str:
    return gettext("Traffic is recorded only for a limit that is set here, has an amount, and is not off.")


def describe_estimate(report: TrafficReport, amount: int, is_soft: bool) -> str:
    found = report.estimate(amount)
    if found.refused is None or found.since is None:
        return found.reason
    if is_soft:
        text = gettext(
            "An estimated %(refused)s of the %(requests)s requests since %(date)s would have been overage."
        )
    elif found.refused_at_least != found.refused:
        text = gettext(
            "Between %(least)s and %(refused)s of the %(requests)s requests since %(date)s "
            "would have been refused."
        )
    else:
        text = gettext(
            "An estimated %(refused)s of the %(requests)s requests since %(date)s would have been refused."
        )
    if report.has_enforced_twin:
        text += " " + gettext(
            "That leaves out what the enforced limit has refused, so callers may want more."
        )
    if report.rule.counts != "requests" and found.refused:
        text += " " + gettext(
            "If costs vary it may be far fewer, as refusing a costly request leaves room for others."
        )
    return text % {
        "least": describe_share(found.refused_at_least or 0, found.requests),
        "refused": describe_share(found.refused, found.requests),
        "requests": describe_number(found.requests),
        "date": date_format(found.since),
    }


def describe_range(report: TrafficReport, amount: int) -> str:
    """How many requests that amount would have refused, such as "40 (0.5%) to 120 (1.5%)"."""
    counts = report.refused_at_least(amount), report.refused(amount)
    least, most = (describe_share(count, report.requests) for count in counts)
    return most if least == most else gettext("%(least)s to %(most)s") % {"least": least, "most": most}


def describe_share(count: int, total: int) -> str:
    """Such as "120 (1.5%)"."""
    if not count:
        return "0"
    percent = number_format(round(max(100 * count / total, 0.1), 1))
    return f"{describe_number(count)} ({'<' if count * 1000 < total else ''}{percent}%)"


def describe_need(need: Need) -> str:
    if need.amount is None:
        return gettext("too little traffic to tell")
    return (
        gettext("%s or more") % describe_number(need.amount)
        if need.is_cut_off
        else describe_number(need.amount)
    )


def describe_suggestion(report: TrafficReport) -> str:
    """The suggested amount and its reason, or why there is none."""
    if reason := report.estimate(report.spec.amount).reason:
        return reason
    need, amount = report.need(99), report.suggested_amount()
    if amount is None:
        return gettext("There is no suggestion yet: the traffic does not cover a whole period of the limit.")
    values = {
        "rate": describe_spec(report.spec._replace(amount=amount, capacity=amount)),
        "need": describe_need(need),
    }
    if need.is_cut_off and report.rule.soft:
        text = gettext("There is no suggestion: over 1%% of requests are past %(rate)s, and so are overage.")
    elif need.is_cut_off:
        text = gettext(
            "There is no suggestion: callers come up against %(rate)s too often to tell what they need. "
            "If those callers are welcome, raise the amount and look again."
        )
    elif amount == report.spec.amount:
        text = gettext(
            "Suggested: keep %(rate)s. 99%% of requests need at most %(need)s, which leaves little to spare."
        )
    else:
        text = gettext(
            "Suggested: %(rate)s. 99%% of requests need at most %(need)s, and this is half as much again."
        )
    return f"{text % values} {describe_estimate(report, amount, report.rule.soft)}"


def lowered_amounts(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    """Yields a Change for each limit that an edit makes stricter.

    The change is risky if the new limit would have refused more requests than the old one did, or if
    there is too little traffic to tell.
    """
    for (old_rules, new), plans in _lowered_rules(before, after).items():
        assert new.spec is not None
        reports = [TrafficReport(old, plans) for old in old_rules]
        # A shadow limit is being enforced. If it has had little traffic, its review page has already listed
        # whom it would refuse.
        if reports[-1].rule.shadow and not new.shadow:
            reports = [
                each for each in reports if not too_little(each.requests) or each.why_not(new.spec.amount)
            ]
        if not reports:
            continue
        effects = [(*_effect(report, new, new.spec.amount), report) for report in reports]
        added, sentence, report = max(effects, key=lambda effect: -1 if effect[0] is None else effect[0])
        over, customers = _customers_over(report, new.spec.amount) if added else ("", ())
        if sentence:
            is_unknown = too_little(report.requests) and not report.rule.shadow
            is_risky, about = (
                bool(added or is_unknown) and not new.shadow,
                f"{old_rules[0].pk} {new.spec.amount}",
            )
            yield Change(f"{sentence} {over}".strip(), is_risky, about, customers, new)


def has_traffic(rule: Rule, plan: Plan | None) -> bool:
    """Whether the limit has had the chance to record the plan's traffic.

    That is so if it has recorded some, or if the plan has sent nothing to any limit.
    """
    if TrafficReport(rule, [plan]).requests:
        return True
    key, since = str(plan.pk) if plan else "", local_day(clock.now()) - timedelta(days=DAYS)
    is_stored = primary(LimitTraffic).filter(plan=key, day__gte=since).exists()
    return not (is_stored or any(each.plan == key for each, _ in unwritten_traffic()))


def _rule_to_go_by(name: str, plan: Plan | None) -> Rule | None:
    """The enforced limit, or else a shadow one. Each sees the same requests, so only one may count."""
    rules = [rule for rule in rule_cache.rulebook().rules_on(plan, [name]) if rule.spec]
    predictable = [rule for rule in rules if rule.spec and rule.spec.algorithm in PREDICTABLE]
    return next(iter(predictable or rules), None)


def _customers_over(report: TrafficReport, amount: int) -> tuple[str, Customers]:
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
        in_shadow = (
            gettext("While it was watching only, %(refused)s of its requests were over the limit.") % share
        )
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


def _lowered_rules(before: Snapshot, after: Snapshot) -> dict[tuple[Rules, Rule], list[Plan | None]]:
    """Finds the limits that an edit makes stricter.

    It maps (the old rules whose traffic shows the effect, the new rule) to the plans concerned.
    """
    found: dict[tuple[Rules, Rule], list[Plan | None]] = {}
    for plan in (*before.plans, None):
        later_plan = plan and after.plan("pk", plan.pk)
        if plan and not later_plan:
            continue
        earlier = before.book.rules_on(plan)
        by_row = {rule.pk: rule for rule in earlier}
        by_name = {rule.name: rule for rule in earlier if not rule.shadow}
        for new in after.book.rules_on(later_plan):
            if old_rules := _rules_with_relevant_traffic(new, by_row.get(new.pk), by_name.get(new.name)):
                found.setdefault((old_rules, new), []).append(plan)
    return found


def _rules_with_relevant_traffic(new: Rule, own: Rule | None, enforced: Rule | None) -> Rules:
    """The old rules whose traffic shows the effect of `new`, or none if callers keep as much room.

    `own` is the same row before the edit, and `enforced` is the limit of that name that was enforced then.
    """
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
