"""Following up each admitted call that has a quota in it."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

from .. import stores
from ..core import clock
from ..core.errors import StoreError
from ..core.operations import FORCE, Operations, Reply
from ..db.buffer import Buffer
from .checkpoints import resume
from .events import Quota, QuotaEvent
from .history import history
from .thresholds import thresholds

REPLAY_SIZE = 50  # counters in one call to Redis


def track(quotas: Mapping[str, Quota], operations: Operations, reply: Reply, run: stores.Run) -> Reply:
    """Returns the true reply, which differs from the one given if a counter had to be resumed."""
    reply = resume(quotas, operations, reply, run)
    if not reply.admitted:
        return reply
    for (key, operation), result in zip(operations.items(), reply.results, strict=True):
        if key not in quotas:
            continue
        event = QuotaEvent(quotas[key], operation, result)
        if not reply.from_fallback:
            history.record(event)
            thresholds.watch(event)
        elif reply.in_doubt:  # Redis may have counted it, so it must not be sent again
            history.record(event, from_fallback=True)
        elif event.amount:
            outage_usage.add((key, operation.periods.next), OwedUsage(event, event.amount))
    return reply


CounterPeriod = tuple[str, int]  # a counter's key, and the end of the period


@dataclass(slots=True)
class OwedUsage:
    event: QuotaEvent
    amount: int


class OutageUsage(Buffer[CounterPeriod, OwedUsage]):
    """What this worker counted alone while Redis was down. It reaches the history by way of Redis."""

    name = "quota usage from an outage"
    interval = 1000
    max_size = 50_000

    def merge(self, kept: OwedUsage, newer: OwedUsage) -> None:
        kept.amount += newer.amount

    def write(self, items: dict[CounterPeriod, OwedUsage]) -> dict[CounterPeriod, OwedUsage]:
        now = clock.now()
        owed = {(key, end): usage for (key, end), usage in items.items() if usage.amount > 0 and now < end}
        while owed:
            batch = dict(islice(owed.items(), REPLAY_SIZE))
            try:
                _replay(list(batch.values()))
            except StoreError as error:
                if not error.in_doubt:
                    break
                # Redis may have run this batch, and losing it is better than counting it twice.
            for key in batch:
                del owed[key]
        return owed


outage_usage = OutageUsage()


def _replay(batch: list[OwedUsage]) -> None:
    quotas = {usage.event.quota.key: usage.event.quota for usage in batch}
    operations = {
        usage.event.quota.key: usage.event.operation._replace(action=FORCE, cost=usage.amount)
        for usage in batch
    }
    track(quotas, operations, stores.run_without_fallback(operations), stores.run_without_fallback)
