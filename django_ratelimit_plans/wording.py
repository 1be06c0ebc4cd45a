"""Limits in plain words."""

from django.utils.formats import number_format
from django.utils.translation import gettext, ngettext

from .core import steps
from .core.rates import DAY, WEEK
from .core.steps import Meter
from .policy.rule import Rule


def number(value: int) -> str:
    return number_format(value, force_grouping=True)


def in_words(meter: Meter | None) -> str:
    """Such as "60 a minute, bursts of 120"."""
    if meter is None:
        return gettext("unlimited")
    values = {"amount": number(meter.amount), "span": duration(meter.window // 1000)}
    if meter.algorithm == steps.CONCURRENCY:
        return gettext("%(amount)s at once") % values
    each = {
        1: gettext("%(amount)s a second"),
        60: gettext("%(amount)s a minute"),
        3600: gettext("%(amount)s an hour"),
        DAY: gettext("%(amount)s a day"),
        WEEK: gettext("%(amount)s a week"),
    }
    other = (
        gettext("%(amount)s a month")
        if meter.algorithm == steps.QUOTA
        else gettext("%(amount)s every %(span)s")
    )
    rate = each.get(meter.window // 1000, other) % values
    if meter.algorithm == steps.TOKEN_BUCKET and meter.capacity != meter.amount:
        return gettext("%(rate)s, bursts of %(burst)s") % {"rate": rate, "burst": number(meter.capacity)}
    if meter.algorithm == steps.LEAKY_BUCKET and meter.amount:
        return gettext("%(rate)s, evenly paced, %(queue)s may wait") % {
            "rate": rate,
            "queue": meter.capacity - 1,
        }
    return rate


def duration(seconds: int) -> str:
    """In the largest unit that divides it."""
    if seconds and seconds % DAY == 0:
        return ngettext("%d day", "%d days", seconds // DAY) % (seconds // DAY)
    if seconds and seconds % 3600 == 0:
        return ngettext("%d hour", "%d hours", seconds // 3600) % (seconds // 3600)
    if seconds and seconds % 60 == 0:
        return ngettext("%d minute", "%d minutes", seconds // 60) % (seconds // 60)
    return ngettext("%d second", "%d seconds", seconds) % seconds


def roughly(seconds: int) -> str:
    """Rounded up to the unit that a person would use."""
    unit = DAY if seconds > 2 * DAY else 3600 if seconds > 2 * 3600 else 60 if seconds > 120 else 1
    return duration(-(-seconds // unit) * unit)


def source_of(rule: Rule) -> str:
    return {
        "override": gettext("an override"),
        "plan": gettext("the plan “%(plan)s”") % {"plan": rule.plan},
        "everyone": gettext("the limit for everyone"),
        "code": gettext("the code"),
    }[rule.source]


def plan_reason(why: str) -> str:
    return {
        "trial": gettext("a trial"),
        "assignment": gettext("assigned"),
        "resolver": gettext("set by the project's resolver"),
        "default": gettext("the default"),
    }[why]
