"""From a rate, an algorithm's name and a burst to a Meter."""

from . import steps
from .errors import RuleError, gettext_noop
from .rates import DAY, MAX_AMOUNT, MAX_SECONDS, WEEK, Rate
from .steps import Meter

ALGORITHMS = {
    "sliding_window": steps.SLIDING_WINDOW,
    "fixed_window": steps.FIXED_WINDOW,
    "sliding_log": steps.SLIDING_LOG,
    "token_bucket": steps.TOKEN_BUCKET,
    "leaky_bucket": steps.LEAKY_BUCKET,
    "quota": steps.QUOTA,
    "concurrency": steps.CONCURRENCY,
}
DEFAULT_QUEUE = 5  # each waiting request holds a worker


def on_calendar(rate: Rate) -> bool:
    return rate.monthly or rate.seconds in (DAY, WEEK)


def build_meter(rate: Rate | None, algorithm: str | None = None, burst: int | None = None) -> Meter | None:
    """None when the rate is unlimited."""
    if algorithm and algorithm not in ALGORITHMS:
        message = gettext_noop("“%(text)s” is not an algorithm. Choose from %(choices)s.")
        raise RuleError(message, "algorithm", text=algorithm, choices=", ".join(ALGORITHMS))
    if burst is not None:
        _check_burst(burst, algorithm)
    if rate is None:
        return None
    kind = ALGORITHMS[algorithm or ("quota" if rate.monthly else "sliding_window")]
    if rate.monthly and kind != steps.QUOTA:
        message = gettext_noop("A monthly rate is a quota. For another algorithm, count days: 100/30d.")
        raise RuleError(message, "algorithm")
    if kind == steps.QUOTA and not on_calendar(rate):
        raise RuleError(gettext_noop("A quota is per day, week or month."), "rate")
    capacity = rate.amount
    if rate.amount and kind == steps.TOKEN_BUCKET:
        capacity = burst or rate.amount
    elif rate.amount and kind == steps.LEAKY_BUCKET:
        capacity = 1 + (DEFAULT_QUEUE if burst is None else burst)
    if capacity * rate.seconds > rate.amount * MAX_SECONDS * 10:
        raise RuleError(gettext_noop("At this rate, such a burst takes over ten years to refill."), "burst")
    return Meter(kind, rate.amount, rate.seconds * 1000, capacity)


def check_cost(cost: object) -> int:
    if not isinstance(cost, int) or not 0 <= cost <= MAX_AMOUNT:
        message = gettext_noop("A cost is a whole number from 0 to 1,000,000,000,000, not “%(text)s”.")
        raise RuleError(message, "cost", text=cost)
    return cost


def _check_burst(burst: object, algorithm: str | None) -> None:
    if algorithm not in ("token_bucket", "leaky_bucket"):
        raise RuleError(gettext_noop("Only token_bucket and leaky_bucket have a burst."), "burst")
    least = 1 if algorithm == "token_bucket" else 0
    if not isinstance(burst, int) or not least <= burst <= MAX_AMOUNT:
        message = gettext_noop("The burst is a whole number from %(least)s up, not “%(text)s”.")
        raise RuleError(message, "burst", least=least, text=burst)
