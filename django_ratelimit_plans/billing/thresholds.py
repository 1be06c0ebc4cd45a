"""The quota_threshold signal, which is sent at 80% and at 100%, once for each period and amount."""

from functools import partial

from ..core import clock
from ..core.clock import whole_seconds
from ..core.operations import CounterResult
from ..core.terms import Balance
from ..core.text import printable
from ..db.times import to_datetime
from ..limiter.check import Check
from ..models import QuotaNotice
from ..models.base import primary
from ..signals import quota_threshold
from .batches import batches

PERCENTS = (80, 100)


def has_passed_threshold(result: CounterResult, amount: int) -> bool:
    """Whether a charge has just done so, by the counter. That only brings the next write forward."""
    used = result.used - result.held
    return any((used - amount) * 100 < result.ceiling * percent <= used * 100 for percent in PERCENTS)


def notify_of_thresholds(check: Check, balance: Balance) -> None:
    """Each worker that sees a threshold passed tries to store its row. The first one sends the signal."""
    owner, period_end, amount = check.owner, check.operation.quota.period_end, balance.allowance
    spent = amount - balance.left - balance.credits
    for percent in PERCENTS if amount and balance.used else ():
        threshold = (check.key, period_end, percent, amount)
        if spent * 100 < amount * percent or threshold in batches.noticed:
            continue
        details = {"name": printable(check.rule.name, 100)}
        if owner:
            details.update(subject=owner.id, label=printable(owner.label or "", 190))
        _, is_first = primary(QuotaNotice).get_or_create(
            key=check.key,
            period_end=to_datetime(period_end),
            percent=percent,
            amount=amount,
            defaults=details,
        )
        batches.noticed.put(threshold, True)
        if is_first:
            reset = whole_seconds(max(period_end - clock.now(), 0))
            figures = {"percent": percent, "used": balance.used, "limit": amount, "reset": reset}
            send = partial(quota_threshold.send_robust, QuotaNotice, subject=owner, name=check.rule.name)
            batches.follow_ups.append(partial(send, **figures))
