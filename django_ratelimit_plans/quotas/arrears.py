"""Quota usage that a worker counted alone during an outage, and owes to Redis once that is back."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from django.dispatch import receiver

from ..core import clock
from ..core.steps import FORCE, QUOTA, REFUND, Reply
from ..limiter.counting import Check, count, in_shared_store, quota_counted
from ..models.buffers import Buffer
from ..stores import StoreError

MOST_PENDING = 50_000
BATCH = 50


@dataclass(slots=True)
class Debt:
    check: Check
    amount: int


class Arrears(Buffer[Debt]):
    redis_is_back = False

    def due(self) -> bool:
        return self.redis_is_back

    def merge(self, kept: Debt, newer: Debt) -> None:
        kept.amount += newer.amount

    def flush(self) -> None:
        """Pays a few at a time, so that no one request pays for the whole outage."""
        with self.lock:
            debts = [self.pending.pop(key) for key in list(islice(self.pending, BATCH))]
        self.write(debts)

    def write(self, items: Sequence[Debt]) -> None:
        current = [debt for debt in items if debt.amount > 0 and clock.now() < debt.check.step.extra[2]]
        for start in range(0, len(current), BATCH):
            batch = current[start : start + BATCH]
            try:
                count([debt.check.then(FORCE, debt.amount) for debt in batch], in_shared_store)
            except StoreError as error:
                self.redis_is_back = False
                with self.lock:
                    for debt in () if error.in_doubt else batch:  # forgetting beats counting twice
                        self.add((debt.check.step.key, debt.check.step.extra[2]), debt)


arrears = Arrears()


@receiver(quota_counted)
def note(checks: Sequence[Check], reply: Reply, **kwargs: object) -> None:
    arrears.redis_is_back = not reply.local
    if not reply.local or reply.in_doubt:
        return
    with arrears.lock:
        for check in checks:
            step = check.step
            if step.meter.algorithm == QUOTA and len(arrears.pending) < MOST_PENDING:
                arrears.add(
                    (step.key, step.extra[2]),
                    Debt(check, -step.cost if step.action == REFUND else check.took),
                )
