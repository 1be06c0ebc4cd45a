"""The quota_threshold signal: once a period each, at 80% and at 100%."""

from collections.abc import Sequence
from typing import Any

from django.dispatch import receiver

from ..core.bounded import Bounded
from ..core.steps import QUOTA, Reply
from ..core.text import printable
from ..limiter.counting import Check, quota_counted
from ..models import QuotaNotice
from ..models.base import primary
from ..models.buffers import Buffer
from ..models.times import to_datetime
from ..signals import quota_threshold

PERCENTS = (80, 100)
MOST_PENDING = 10_000

Notice = tuple[Check, int, int]  # and the period's end, and the percent


class Notices(Buffer[Notice]):
    """The worker whose row is stored first sends the signal."""

    def __init__(self) -> None:
        super().__init__()
        self.discard()

    def discard(self) -> None:
        super().discard()
        self.seen: Bounded[object, bool] = Bounded(MOST_PENDING)
        self._won: list[Notice] = []

    def due(self) -> bool:
        return True

    def merge(self, kept: Notice, newer: Notice) -> None:
        """The first one stands."""

    def write(self, items: Sequence[Notice]) -> None:
        won = []
        for check, end, percent in items:
            owner = check.owner
            details = {"name": printable(check.rule.name, 100)}
            if owner:
                details.update(subject=owner.id, label=printable(owner.label or "", 190))
            _, created = primary(QuotaNotice).get_or_create(
                key=check.step.key, period_end=to_datetime(end), percent=percent, defaults=details
            )
            if created:
                won.append((check, end, percent))
        self._won += won

    def flush(self) -> None:
        super().flush()
        # Here rather than in write(), so that a slow receiver holds no lock and delays no other write.
        with self.lock:
            won, self._won = self._won, []
        for check, _, percent in won:
            quota_threshold.send_robust(
                QuotaNotice,
                subject=check.owner,
                name=check.rule.name,
                percent=percent,
                used=check.reading.used,
                limit=check.step.meter.amount,
                reset=check.decision().reset,
            )


notices = Notices()


@receiver(quota_counted)
def watch(checks: Sequence[Check], reply: Reply, **kwargs: Any) -> None:
    for check in checks:
        meter, reading = check.step.meter, check.reading
        if meter.algorithm != QUOTA or not check.took or check.rule.shadow or reply.local:
            continue
        end = reading.at + reading.reset
        for percent in PERCENTS:
            key = (check.step.key, end, percent)
            if reading.used * 100 >= meter.amount * percent and key not in notices.seen:
                with notices.lock:
                    if len(notices.pending) < MOST_PENDING:
                        notices.add(key, (check, end, percent))
                        notices.seen.put(key, True)
