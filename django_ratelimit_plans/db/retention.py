"""Removes data: old records, and what workers still hold about a forgotten customer.

prune() deletes in batches, so that it holds no lock for long.

On PostgreSQL, with indexes, a row takes about 220 bytes for quota history, 110 for a breakdown, 250 for a
customer, 430 for each of their quotas, 610 for a violation and 220 for one of the overview's totals. `make
bench ONLY=database_size` measures them. History has a row for each customer, quota and day of use, and one
more after a change of plan or rules. A breakdown has one for each of those and each combination of member
and tags, and is kept as long. A violation's customer has up to four of the overview's totals.
"""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.db.models import Exists, OuterRef, Q

from ..conf import conf
from ..core import clock
from ..core.bounded import in_batches
from ..core.rates import DAY
from ..models import (
    AccessRule,
    Assignment,
    Ban,
    ChargeReference,
    CreditGrant,
    FailedLogin,
    ForgottenSubject,
    FormerBillingDay,
    KnownSubject,
    LimitTraffic,
    Override,
    QuotaNotice,
    Receipt,
    Tally,
    TermsChange,
    Violation,
)
from ..models.base import primary
from .rows import in_pages
from .times import local_day, to_datetime

BATCH_SIZE = 900
RECEIPT_DAYS = 60  # longer than a store keeps a journal
USAGE_DAYS = 400  # a year of history, and the same month of the year before


def prune(days: int | None = None) -> dict[str, int]:
    """Deletes old records, and returns how many of each kind were deleted."""
    now = clock.now()
    kept_since = now - (days or conf().violation_retention_days) * DAY * 1000
    cutoff = to_datetime(kept_since)
    forgotten = now - USAGE_DAYS * DAY * 1000
    assigned = primary(Assignment).filter(subject=OuterRef("subject"))
    granted = primary(CreditGrant).filter(subject=OuterRef("subject"))
    old = {
        "violations": primary(Violation).filter(minute__lt=cutoff),
        "overview totals": primary(Tally)
        .filter(start__lt=cutoff)
        .exclude(span="month", start__gte=cutoff - timedelta(days=31)),
        "days of limits' traffic": primary(LimitTraffic).filter(day__lt=local_day(kept_since)),
        # A customer who has sent no request yet stays listed while they have an assignment or credits.
        "customers": primary(KnownSubject)
        .filter(seen_at__lt=forgotten)
        .exclude(Q(seen_at=0) & (Exists(assigned) | Exists(granted))),
        # `until` is at most a month before the change, and a year that the change cut short ends within 366
        # days of it. So no running year depends on such a row.
        "former billing days": primary(FormerBillingDay).filter(until__lt=local_day(forgotten)),
        "references of charges": primary(ChargeReference).filter(at__lt=forgotten, pending_since=None),
        "receipts of workers": primary(Receipt).filter(written_at__lt=now - RECEIPT_DAYS * DAY * 1000),
        "notes of forgotten customers": primary(ForgottenSubject).filter(
            at__lt=now - RECEIPT_DAYS * DAY * 1000
        ),
        "notes of edits": primary(TermsChange).filter(at__lt=now - RECEIPT_DAYS * DAY * 1000),
        "failed logins": primary(FailedLogin).filter(at__lt=kept_since),
        "quota notices": primary(QuotaNotice).filter(period_end__lt=cutoff),
        "expired overrides": primary(Override).filter(expires_at__lt=cutoff),
        # For a day, a ban that has ended can make the next one longer.
        "ended bans": primary(Ban).filter(expires_at__lt=to_datetime(now - DAY * 1000)),
        "expired access rules": primary(AccessRule).filter(expires_at__lt=cutoff),
    }
    return {what: _delete(rows) for what, rows in old.items()}


def _delete(rows: Any) -> int:
    return sum(rows.filter(pk__in=pks).delete()[0] for pks in in_pages(rows, BATCH_SIZE))


class Forgotten:
    """Looks up which of some subjects have been forgotten, and when.

    A worker may still hold what it noted about a customer before forget() was called, and must not write
    that.
    """

    def __init__(self, subject_ids: Iterable[str]) -> None:
        self._at: dict[str, int] = {}
        for some in in_batches(set(subject_ids) - {""}):
            self._at.update(primary(ForgottenSubject).filter(subject__in=some).values_list("subject", "at"))

    def since(self, noted_at: float, *subject_ids: str) -> bool:
        """Whether any of the subjects was forgotten at or after `noted_at`."""
        return any(self._at.get(each, -1) >= noted_at for each in subject_ids)
