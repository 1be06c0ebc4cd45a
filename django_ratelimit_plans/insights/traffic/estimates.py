"""estimate(), and estimates and suggestions in plain words."""

from asgiref.sync import sync_to_async
from django.utils.formats import date_format, number_format
from django.utils.translation import gettext

from ...billing.charge import check_amount
from ...limiter.rule import Rule
from ...models import Plan
from ...models.base import primary
from ...models.describing import describe_number, describe_spec
from ...rules.cache import rule_cache
from ...rules.everywhere import check_name, clean_name, present_name
from ...rules.impact.allowances import PREDICTABLE
from ...rules.rulebook import Rulebook
from ...rules.subjects import find_plan
from ...rules.wording import describe_rule
from .report import (
    DAYS,
    PERCENTS,
    SLIDING,
    Estimate,
    Need,
    TrafficReport,
    check_days,
    too_little,
)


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
    reports = [report for report in reports if report.requests] or reports[:1]
    requests = sum(report.requests for report in reports)
    since = min((report.since for report in reports if report.since), default=None)
    reasons = [report.why_not(amount) for report in reports]
    if len({report.spec.window for report in reports}) > 1:
        reasons.insert(0, gettext("Its window differs from plan to plan, so choose a plan."))
    if reason := next(filter(None, reasons), too_little(requests)):
        return Estimate(requests, None, since, reason)
    return Estimate(requests, sum(report.refused(amount) for report in reports), since)


aestimate = sync_to_async(estimate)


def suggestions(name: str | None, slug: str | None, days: int | None) -> list[str]:
    """The lines that `ratelimit suggest` prints."""
    book, plan, lines = rule_cache.rulebook(), find_plan(slug), []
    if name is not None:
        check_name(name := present_name(clean_name(name)))
    days = None if days is None else check_days(days)
    every_row = [rule for rule in book.stored.rules if name in (None, rule.name)]
    rules = rules_on(book, plan, name) if plan else every_row
    for report in (TrafficReport(rule, [plan] if plan else None, days) for rule in rules if rule.spec):
        rule = report.rule
        whose = f"{rule.plan or 'everyone'}{', in shadow' if rule.shadow else ''}"
        lines += [f"{rule.name} ({whose}): {describe_rule(rule)}", f"  {describe_suggestion(report)}"]
        if report.estimate(report.spec.amount).refused is not None and report.has_whole_window:
            needs = [f"{percent}%: {describe_need(report.need(percent))}" for percent in PERCENTS]
            lines.append(f"  What requests need: {'; '.join(needs)}")
    return lines


def why_unrecorded() -> str:
    return gettext("Traffic is recorded only for a stored limit that has an amount and is not off.")


def describe_estimate(report: TrafficReport, amount: int, is_soft: bool) -> str:
    found = report.estimate(amount)
    if found.refused is None or found.since is None:
        return found.reason
    if is_soft:
        text = gettext(
            "An estimated %(refused)s of the %(requests)s requests since %(date)s would have been overage."
        )
    elif report.spec.algorithm in SLIDING and found.refused > report.refused(report.spec.amount):
        text = gettext(
            "At most %(refused)s of the %(requests)s requests since %(date)s would have been refused."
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
        "refused": describe_share(found.refused, found.requests),
        "requests": describe_number(found.requests),
        "date": date_format(found.since),
    }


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


def _rule_to_go_by(name: str, plan: Plan | None) -> Rule | None:
    """The enforced limit, or else a shadow one. Each sees the same requests, so only one may count."""
    rules = [rule for rule in rules_on(rule_cache.rulebook(), plan, name) if rule.spec]
    predictable = [rule for rule in rules if rule.spec and rule.spec.algorithm in PREDICTABLE]
    return next(iter(predictable or rules), None)


def rules_on(book: Rulebook, plan: Plan | None, name: str | None = None) -> list[Rule]:
    """The stored limits that a plan's callers meet, of one name or of all."""
    names = [each for each in book.stored.by_name if name in (None, each)]
    is_anonymous = plan is not None and plan.default_for == "anonymous"
    return book.stored.for_plan(names, plan.slug if plan else None, is_anonymous)
