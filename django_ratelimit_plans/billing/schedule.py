"""Schedule: a customer's billing periods, past and present. No moment is in two of them."""

from collections.abc import Collection
from typing import NamedTuple

from django.utils import timezone

from ..core.algorithms import MAX_VALUE
from ..core.periods import BillingDay, Period, period_at
from ..core.rates import DAY, MONTH
from ..db.times import start_of_day, to_milliseconds
from ..models import Assignment, FormerBillingDay
from ..models.base import primary
from ..rules.policy import billing_day_of
from .bill import Line


class Schedule(NamedTuple):
    days: tuple[tuple[BillingDay, int], ...]  # the earliest first, each with the time until which it held

    def period_at(self, moment: int) -> Period:
        """A change of the billing day shortens the periods on both sides of it."""
        billing_day, until = self._in_force(moment)
        start, end = period_at(moment, MONTH * 1000, timezone.get_default_timezone(), billing_day)
        return Period(start, min(end, until))

    def moment_of(self, line: Line) -> int:
        """The moment that says which billing period has the line.

        A period may turn in the middle of a day. A daily or weekly quota's line goes on past that, so the
        whole of its day is in the later period.
        """
        if not line.terms.is_monthly:
            return period_at(line.at, DAY * 1000, timezone.get_default_timezone()).end - 1
        return line.at - (line.is_just_before(line.at) and self._is_anchored_at(line.at))

    def _in_force(self, moment: int) -> tuple[BillingDay, int]:
        return next((billing_day, until) for billing_day, until in self.days if moment < until)

    def _is_anchored_at(self, moment: int) -> bool:
        """Whether an anchor's period begins at that very moment."""
        billing_day, _ = self._in_force(moment)
        return billing_day.time is not None and self.period_at(moment).start == moment


def schedules_of(payer_ids: Collection[str]) -> dict[str, Schedule]:
    assignments: dict[str, list[Assignment]] = {}
    rows = primary(Assignment).filter(subject__in=payer_ids).order_by("slot")
    for row in rows.values_list("subject", "anchor", "quota_day", named=True):
        anchor = row.anchor and round(to_milliseconds(row.anchor))
        assignments.setdefault(row.subject, []).append(row._replace(anchor=anchor))
    changes: dict[str, list[tuple[BillingDay, int]]] = {}
    for row in primary(FormerBillingDay).filter(subject__in=payer_ids).order_by("pk"):
        until = start_of_day(row.until) + row.until_time
        changes.setdefault(row.subject, []).append((BillingDay(row.quota_day, row.time), until))
    return {
        payer: _schedule([*changes.get(payer, ()), (billing_day_of(assignments.get(payer, ())), MAX_VALUE)])
        for payer in payer_ids
    }


def _schedule(days: list[tuple[BillingDay, int]]) -> Schedule:
    since, in_turn = 0, []
    for billing_day, until in days:
        in_turn.append((billing_day._replace(since=since), until))
        since = max(since, until)
    return Schedule(tuple(in_turn))
