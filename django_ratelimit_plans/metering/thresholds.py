"""The quota_threshold signal, which is sent at 80% and at 100%, once for each period and amount."""

from functools import partial
from typing import NamedTuple

from ..core.bounded import BoundedDict
from ..core.clock import whole_seconds
from ..core.text import printable
from ..db.buffer import Buffer
from ..db.times import to_datetime
from ..models import QuotaNotice
from ..models.base import primary
from ..signals import quota_threshold
from .events import QuotaEvent

PERCENTS = (80, 100)


class Threshold(NamedTuple):
    key: str
    period_end: int
    percent: int
    amount: int


class Thresholds(Buffer[Threshold, QuotaEvent]):
    """Each worker that sees a threshold passed tries to store its row. The first one sends the signal."""

    name = "quota notices"
    interval = 100
    burst = 200
    max_size = 10_000

    def reset(self) -> None:
        super().reset()
        self._seen: BoundedDict[Threshold, bool] = BoundedDict(self.max_size)

    def watch(self, event: QuotaEvent) -> None:
        if event.quota.shadow or not event.quota.is_watched or not event.result.used:
            return
        result = event.result
        for percent in PERCENTS:
            if result.used * 100 >= event.operation.spec.amount * percent:
                threshold = Threshold(
                    event.quota.key, result.at + result.reset, percent, event.operation.spec.amount
                )
                if threshold not in self._seen and self.add(threshold, event):
                    self._seen.put(threshold, True)

    def merge(self, kept: QuotaEvent, newer: QuotaEvent) -> None:
        """The event that first passed the threshold stands."""

    def write(self, items: dict[Threshold, QuotaEvent]) -> dict[Threshold, QuotaEvent]:
        # There is no transaction. If one fails, the retry finds the earlier rows and skips them.
        for threshold, event in items.items():
            if _store(threshold, event):
                self.follow_ups.append(partial(_send_signal, threshold, event))
        return {}


thresholds = Thresholds()


def _store(threshold: Threshold, event: QuotaEvent) -> bool:
    """Returns False if the row was there already."""
    details = {"name": printable(event.quota.name, 100)}
    if owner := event.quota.owner:
        details.update(subject=owner.id, label=printable(owner.label or "", 190))
    same = {
        "key": threshold.key,
        "period_end": to_datetime(threshold.period_end),
        "percent": threshold.percent,
    }
    # A notice from version 0.1.0 has no amount. It was most likely of this one, and stands for no other.
    if primary(QuotaNotice).filter(**same, amount=0).update(amount=threshold.amount):
        return False
    _, created = primary(QuotaNotice).get_or_create(**same, amount=threshold.amount, defaults=details)
    return bool(created)


def _send_signal(threshold: Threshold, event: QuotaEvent) -> None:
    quota_threshold.send_robust(
        QuotaNotice,
        subject=event.quota.owner,
        name=event.quota.name,
        percent=threshold.percent,
        used=event.result.used,
        limit=event.operation.spec.amount,
        reset=whole_seconds(event.result.reset),
    )
