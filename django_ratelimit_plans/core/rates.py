"""Rates and durations, as people write them."""

import re
from decimal import Decimal
from typing import NamedTuple

from .errors import RuleError, gettext_noop
from .operations import QUOTA, LimitSpec

DAY = 86_400
WEEK = 7 * DAY
MONTH = 31 * DAY  # the longest month; real months come from the calendar
YEAR = 12 * MONTH  # so that 12,000 a year compares as equal to 1,000 a month
MAX_AMOUNT = 10**12
MAX_SECONDS = 366 * DAY

_UNITS = {
    spelling: seconds
    for seconds, spellings in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        DAY: "d day days",
        WEEK: "w wk week weeks",
        MONTH: "mo month months",
        YEAR: "y yr yrs year years",
    }.items()
    for spelling in spellings.split()
}
_FLAGS = re.ASCII | re.IGNORECASE
_RATE = re.compile(
    r"((?:[1-9]\d{0,2}(?:,\d{3})+|\d+)|\d+\.\d+(?= ?k)) ?(k?) ?(?:/|per|(?<= )(?:an?|every) ) ?(.+)", _FLAGS
)
_SPAN = re.compile(r"(\d*) ?([a-z]*)", _FLAGS)
_MAX_LENGTH = 60

_BAD_RATE = gettext_noop(
    "“%(text)s” is not a rate. Write one like 100/m, 10/5m, 1,000 per hour, 10k/day, 10000/month "
    "or unlimited."
)
_BAD_DURATION = gettext_noop("“%(text)s” is not a duration. Write one like 30s, 5m, 1h or 2d.")


class Rate(NamedTuple):
    amount: int
    seconds: int
    is_calendar: bool = False  # it is per month or per year, which only a quota can count


def parse_rate(value: object) -> Rate | None:
    """Reads text or `(count, seconds)`. None stands for "unlimited"."""
    match value:
        case (int(amount), int(seconds)):
            rate = Rate(amount, seconds)
        case str() if value.strip().lower() == "unlimited":
            return None
        case str():
            rate = _read_rate(" ".join(value.split()))
        case _:
            raise RuleError(_BAD_RATE, "rate", text=value)
    if not (0 <= rate.amount <= MAX_AMOUNT and (rate.is_calendar or 1 <= rate.seconds <= MAX_SECONDS)):
        message = gettext_noop(
            "“%(text)s” is out of range: the amount goes from 0 to 1,000,000,000,000 and the window "
            "from a second to 366 days."
        )
        raise RuleError(message, "rate", text=value)
    return rate


def parse_duration(text: str) -> int:
    """Reads a duration such as "5m", and returns it in seconds."""
    count, unit = _read_span(" ".join(text.split()), text, _BAD_DURATION)
    if unit == MONTH or not 1 <= count * unit <= MAX_SECONDS:
        raise RuleError(_BAD_DURATION, text=text)
    return count * unit


def write_rate(amount: int, spec: LimitSpec) -> str:
    """The text of a rate with this amount and the spec's window, as parse_rate() reads it."""
    seconds = spec.window // 1000
    if seconds >= MONTH and spec.algorithm == QUOTA:
        return f"{amount}/{'month' if seconds == MONTH else 'year'}"
    size, unit = next(
        each for each in ((DAY, "d"), (3600, "h"), (60, "m"), (1, "s")) if seconds % each[0] == 0
    )
    return f"{amount}/{'' if seconds == size else seconds // size}{unit}"


def _read_rate(text: str) -> Rate:
    found = _RATE.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if not found:
        raise RuleError(_BAD_RATE, "rate", text=text)
    amount = Decimal(found[1].replace(",", "")) * (1000 if found[2] else 1)
    count, unit = _read_span(found[3], text, _BAD_RATE)
    if amount != int(amount):
        raise RuleError(_BAD_RATE, "rate", text=text)
    if unit >= MONTH and count != 1:
        message = gettext_noop(
            "“%(text)s”: a quota covers one month or one year. For another length, count days, as in 100/90d."
        )
        raise RuleError(message, "rate", text=text)
    return Rate(int(amount), count * unit, unit >= MONTH)


def _read_span(span: str, text: str, error_message: str) -> tuple[int, int]:
    """Reads a span such as "5m" as its count and its unit in seconds. `text` is for the error."""
    found = _SPAN.fullmatch(span) if 0 < len(span) <= _MAX_LENGTH else None
    if found and found[2] == "M":
        message = gettext_noop("“%(text)s”: M could be a minute or a month. Write min or month.")
        raise RuleError(message, "rate", text=text)
    unit = _UNITS.get(found[2].lower() or "s") if found else None
    if not found or not unit:
        raise RuleError(error_message, "rate", text=text)
    return int(found[1] or 1), unit
