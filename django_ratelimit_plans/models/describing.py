"""Rates and lengths of time in plain words, for the titles of rules and for reports."""

import re
from contextlib import suppress
from datetime import datetime

from django.utils import timezone
from django.utils.formats import date_format, number_format
from django.utils.translation import gettext, ngettext

from ..core.errors import RuleError
from ..core.operations import CONCURRENCY, FIXED_WINDOW, LEAKY_BUCKET, QUOTA, TOKEN_BUCKET, LimitSpec
from ..core.rates import DAY, WEEK, YEAR, parse_duration, parse_rate
from ..core.specs import build_spec


def describe_rate(text: str) -> str:
    """Describes the rate of a login rule or a ban rule. Text that is no such rate is returned as it is."""
    with suppress(RuleError):
        rate = parse_rate(text)
        if rate is not None and not rate.is_calendar:
            return describe_spec(LimitSpec(FIXED_WINDOW, rate.amount, rate.seconds * 1000, rate.amount))
    return text


def describe_limit_rate(text: str, algorithm: str, burst: int | None = None) -> str:
    """Describes a limit's rate, whose meaning depends on the algorithm. Invalid text is returned as it is."""
    try:
        return describe_spec(build_spec(parse_rate(text), algorithm, burst))
    except RuleError:
        return text


def describe_duration(text: str) -> str:
    try:
        return duration(parse_duration(text))
    except RuleError:
        return text


def describe_key(text: str) -> str:
    """Describes a limit's `per`, such as "for each address"."""
    if text == "global":
        return gettext("shared by all callers")
    words = {
        "subject": gettext("customer"),
        "user": gettext("user"),
        "ip": gettext("address"),
        "api_key": gettext("API key"),
        "view": gettext("page"),
        "method": gettext("method"),
    }
    parts = [words.get(part) or f"“{part.rpartition(':')[2]}”" for part in text.split("+")]
    return gettext("for each %(key)s") % {"key": " + ".join(parts)}


def describe_statuses(text: str) -> str:
    """Spells out each class in a list of statuses, so that "404, 5xx" reads "404, 500-599"."""
    return re.sub(r"([1-5])xx", r"\g<1>00-\g<1>99", text, flags=re.IGNORECASE)


def describe_number(value: int) -> str:
    return number_format(value, force_grouping=True)


def describe_spec(spec: LimitSpec | None) -> str:
    """Describes a parsed rate, such as "60 a minute, up to 120 at once"."""
    if spec is None:
        return gettext("unlimited")
    values = {"amount": describe_number(spec.amount), "span": duration(spec.window // 1000)}
    if spec.algorithm == CONCURRENCY:
        return gettext("%(amount)s at once") % values
    each = {
        1: gettext("%(amount)s a second"),
        60: gettext("%(amount)s a minute"),
        3600: gettext("%(amount)s an hour"),
        DAY: gettext("%(amount)s a day"),
        WEEK: gettext("%(amount)s a week"),
        YEAR: gettext("%(amount)s a year"),
    }
    other = gettext("%(amount)s a month") if spec.algorithm == QUOTA else gettext("%(amount)s every %(span)s")
    rate = each.get(spec.window // 1000, other) % values
    if spec.algorithm == TOKEN_BUCKET and spec.capacity != spec.amount:
        return gettext("%(rate)s, up to %(burst)s at once") % {
            "rate": rate,
            "burst": describe_number(spec.capacity),
        }
    if spec.algorithm == LEAKY_BUCKET and spec.amount:
        return gettext("%(rate)s, evenly paced, %(queue)s may wait") % {
            "rate": rate,
            "queue": spec.capacity - 1,
        }
    return rate


def duration(seconds: int) -> str:
    """Describes a length of time in the largest unit that divides it, such as "90 minutes"."""
    if seconds and seconds % DAY == 0:
        return ngettext("%d day", "%d days", seconds // DAY) % (seconds // DAY)
    if seconds and seconds % 3600 == 0:
        return ngettext("%d hour", "%d hours", seconds // 3600) % (seconds // 3600)
    if seconds and seconds % 60 == 0:
        return ngettext("%d minute", "%d minutes", seconds // 60) % (seconds // 60)
    return ngettext("%d second", "%d seconds", seconds) % seconds


def rough_duration(seconds: int) -> str:
    """Describes a length of time, rounded up to the unit that a person would use."""
    unit = DAY if seconds > 2 * DAY else 3600 if seconds > 2 * 3600 else 60 if seconds > 120 else 1
    return duration(-(-seconds // unit) * unit)


def describe_moment(milliseconds: int) -> str:
    """Describes a time in the current time zone, such as "Jan. 1, 2030, midnight (UTC)"."""
    moment = datetime.fromtimestamp(-(-milliseconds // 1000), timezone.get_current_timezone())
    return f"{date_format(moment, 'DATETIME_FORMAT')} ({moment.tzname()})"
