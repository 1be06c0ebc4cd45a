"""Limits, plans and lengths of time, in plain words."""

from django.utils.formats import date_format
from django.utils.timezone import template_localtime  # type: ignore[attr-defined]
from django.utils.translation import gettext

from ..core.rates import DAY
from ..db.times import to_datetime
from ..models.describing import duration
from ..policy.bans import ActiveBan
from ..policy.rule import Rule
from ..policy.rulebook import PlanChoice


def rough_duration(seconds: int) -> str:
    """Rounded up to the unit that a person would use."""
    unit = DAY if seconds > 2 * DAY else 3600 if seconds > 2 * 3600 else 60 if seconds > 120 else 1
    return duration(-(-seconds // unit) * unit)


def describe_ban(ban: ActiveBan) -> str:
    end = date_format(template_localtime(to_datetime(ban.until)), "DATETIME_FORMAT")
    values = {"subject": ban.subject, "rule": ban.rule.name, "end": end}
    return gettext("403: the rule “%(rule)s” has banned %(subject)s until %(end)s") % values


def describe_source(rule: Rule) -> str:
    return {
        "override": gettext("an override"),
        "plan": gettext("the plan “%(plan)s”") % {"plan": rule.plan},
        "everyone": gettext("the limit for everyone"),
        "code": gettext("the code"),
    }[rule.source]


def describe_plan(plan: PlanChoice) -> str:
    return f"{plan.slug or '-'} ({describe_plan_reason(plan)})"


def describe_plan_reason(plan: PlanChoice) -> str:
    return {
        "trial": gettext("a trial"),
        "assignment": gettext("assigned"),
        "resolver": gettext("set by the project's resolver"),
        "default": gettext("the default"),
    }[plan.reason]
