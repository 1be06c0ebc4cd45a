"""Limits, overrides and plans in plain words, for the admin and the commands."""

from django.utils.translation import gettext

from ..limiter.query import PlanChoice
from ..limiter.rule import Rule, named_rules
from ..models import Override
from ..models.describing import describe_limit_rate, describe_moment, describe_number, describe_spec
from .cache import rule_cache


def describe_as_of(seen_at: int) -> str:
    return gettext("This is as of their request on %(time)s.") % {"time": describe_moment(seen_at)}


def describe_rule(rule: Rule) -> str:
    words = describe_spec(None if rule.is_meter else rule.spec)
    if rule.per_seat and rule.spec and not rule.is_meter:
        text = gettext("%(rate)s for %(seats)d seats") if rule.seats > 1 else gettext("%(rate)s per seat")
        if rule.seats == 1 and rule.spec.capacity != rule.spec.amount:
            text = gettext("for each seat, %(rate)s")
        words = text % {"rate": words, "seats": rule.seats}
    if rule.max_overage is not None:
        values = {"rate": words, "cap": describe_number(rule.max_overage)}
        return gettext("%(rate)s, then up to %(cap)s of overage") % values
    if rule.sheds_load and rule.spec and not rule.is_meter:
        return gettext("%(rate)s, then “too busy”") % {"rate": words}
    return gettext("%(rate)s, then overage") % {"rate": words} if rule.soft else words


def describe_override(row: Override) -> str:
    """Describes an override's rate, which means "at once" if the limit is a concurrency limit."""
    rules = [*rule_cache.rulebook().stored.by_name.get(row.name, ()), *named_rules()]
    is_slots = any(rule.name == row.name and rule.algorithm == "concurrency" for rule in rules)
    return describe_limit_rate(row.rate, "concurrency" if is_slots else "")


def describe_source(rule: Rule) -> str:
    if rule.is_meter:
        return gettext("no limit")
    return {
        "override": gettext("a custom limit"),
        "plan": gettext("the plan “%(plan)s”") % {"plan": rule.plan},
        "everyone": gettext("the limit for everyone"),
        "code": gettext("the site's code"),
    }[rule.source]


def describe_plan(plan: PlanChoice) -> str:
    return f"{plan.slug or '-'} ({describe_plan_reason(plan)})"


def describe_plan_reason(plan: PlanChoice) -> str:
    return {
        "trial": gettext("a trial"),
        "assignment": gettext("assigned"),
        "resolver": gettext("set by the site's code"),
        "default": gettext("the default"),
    }[plan.reason]
