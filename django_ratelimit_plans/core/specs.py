"""Checking a limit's fields: its rate, algorithm and burst, which make a LimitSpec, and its other values."""

import re

from . import operations
from .errors import RuleError, gettext_noop
from .operations import LimitSpec
from .rates import DAY, MAX_AMOUNT, MAX_SECONDS, WEEK, Rate

ALGORITHMS = {
    "sliding_window": operations.SLIDING_WINDOW,
    "fixed_window": operations.FIXED_WINDOW,
    "sliding_log": operations.SLIDING_LOG,
    "token_bucket": operations.TOKEN_BUCKET,
    "leaky_bucket": operations.LEAKY_BUCKET,
    "quota": operations.QUOTA,
    "concurrency": operations.CONCURRENCY,
}
DEFAULT_QUEUE = 5  # a leaky bucket's queue is short, because each waiting request holds a worker
DEFAULT_PERCENTS = "80, 100"
MAX_PERCENT = 1000


def fits_calendar(rate: Rate) -> bool:
    """Whether a quota can have this rate."""
    return rate.is_calendar or rate.seconds in (DAY, WEEK)


def build_spec(rate: Rate | None, algorithm: str | None = None, burst: int | None = None) -> LimitSpec | None:
    """Returns None for an unlimited rate, and raises RuleError for parts that do not go together."""
    if algorithm and str(algorithm) not in ALGORITHMS:
        message = gettext_noop("“%(text)s” is not an algorithm. Choose from %(choices)s.")
        raise RuleError(message, "algorithm", text=algorithm, choices=", ".join(ALGORITHMS))
    if burst is not None:
        _check_burst(burst, algorithm)
    if rate is None:
        return None
    kind = ALGORITHMS[algorithm or ("quota" if rate.is_calendar else "sliding_window")]
    if rate.is_calendar and kind != operations.QUOTA:
        message = gettext_noop(
            "A yearly or monthly rate is a quota. For another algorithm, count days: 100/365d or 100/30d."
        )
        raise RuleError(message, "algorithm")
    if kind == operations.QUOTA and not fits_calendar(rate):
        raise RuleError(gettext_noop("A quota is per day, week, month or year."), "rate")
    capacity = rate.amount
    if rate.amount and kind == operations.TOKEN_BUCKET:
        capacity = burst or rate.amount
    elif rate.amount and kind == operations.LEAKY_BUCKET:
        capacity = 1 + (DEFAULT_QUEUE if burst is None else burst)
    if capacity * rate.seconds > rate.amount * MAX_SECONDS * 10:
        raise RuleError(gettext_noop("At this rate, such a burst takes over ten years to refill."), "burst")
    return LimitSpec(kind, rate.amount, rate.seconds * 1000, capacity)


def check_cost(cost: object) -> int:
    if not isinstance(cost, int) or not 0 <= cost <= MAX_AMOUNT:
        message = gettext_noop("A cost is a whole number from 0 to 1,000,000,000,000, not “%(text)s”.")
        raise RuleError(message, "cost", text=cost)
    return cost


def parse_percents(text: str) -> tuple[int, ...]:
    """Reads the percentages at which a quota alerts, such as "80, 100", and returns them in rising order."""
    percents = set()
    for item in text.replace(",", " ").replace("%", " ").split():
        if not re.fullmatch(r"[0-9]{1,4}", item) or not 1 <= int(item) <= MAX_PERCENT:
            message = gettext_noop("“%(text)s” is not a percentage from 1 to 1000. Write them as 80, 100.")
            raise RuleError(message, "alert_at", text=item)
        percents.add(int(item))
    return tuple(sorted(percents))


def parse_statuses(text: str) -> frozenset[int]:
    """Reads a list of response statuses, such as "404, 5xx"."""
    statuses: set[int] = set()
    for item in text.lower().replace(",", " ").split():
        if not re.fullmatch(r"[1-5](xx|[0-9][0-9])", item):
            message = gettext_noop("“%(text)s” is not a status. Write a list like 5xx or 404, 5xx.")
            raise RuleError(message, "refund_on", text=item)
        statuses.update(range(int(item.replace("x", "0")), int(item.replace("x", "9")) + 1))
    return frozenset(statuses)


def _check_burst(burst: object, algorithm: str | None) -> None:
    if algorithm not in ("token_bucket", "leaky_bucket"):
        raise RuleError(gettext_noop("Only token_bucket and leaky_bucket have a burst."), "burst")
    least = 1 if algorithm == "token_bucket" else 0
    if not isinstance(burst, int) or not least <= burst <= MAX_AMOUNT:
        message = gettext_noop("The burst is a whole number from %(least)s up, not “%(text)s”.")
        raise RuleError(message, "burst", least=least, text=burst)
