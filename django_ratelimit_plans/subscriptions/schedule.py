"""A customer's billing periods, past and present.

When the billing day or anchor changes, follow_assignment() keeps the old one as a FormerBillingDay, so
that past periods stay as they were. Usage that is inside both the old period and the new one counts in the
new one. The same holds for the periods of yearly quotas, which also move when only the anchor's month does.
"""

from collections.abc import Collection
from typing import NamedTuple

from django.utils import timezone

from ..billing.bill import UsageLine
from ..core import clock
from ..core.algorithms import MAX_VALUE
from ..core.periods import BillingDay, Period, period_at
from ..core.rates import DAY, MONTH, YEAR
from ..db.times import local_day, start_of_day, to_milliseconds
from ..models import Assignment, FormerBillingDay, KnownSubject
from ..models.base import primary
from ..quotas.history import HistoryQuery, current_ledgers
from ..rules.policy import PolicyRow, billing_day_of, policy_from, read_policy_rows


class Schedule(NamedTuple):
    """One payer's billing periods. No moment is in two of them."""

    days: tuple[tuple[BillingDay, int], ...]  # the earliest first, each with the time until which it held

    def period_at(self, moment: int) -> Period:
        """The billing period of that moment. A change of billing day shortens the periods around it."""
        billing_day, until = self._in_force(moment)
        start, end = period_at(moment, MONTH * 1000, timezone.get_default_timezone(), billing_day)
        return Period(start, min(end, until))

    def moment_of(self, line: UsageLine) -> int:
        """The moment that says which billing period has the line.

        A billing period may end in the middle of a day. The line of a quota that is not monthly can span that
        moment, so its whole day goes in the later billing period. The last hours of a year stay in that year.
        """
        if not line.terms.is_monthly:
            day = period_at(line.at, DAY * 1000, timezone.get_default_timezone())
            return min(day.end, line.terms.period_end) - 1
        # A line that began just before an anchor was set, in the same millisecond, stays in the old period.
        return line.at - 1 if line.is_just_before(line.at) and self._is_anchored_at(line.at) else line.at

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
    """Makes a schedule in which each billing day starts where the one before it ended."""
    since, in_turn = 0, []
    for billing_day, until in days:
        in_turn.append((billing_day._replace(since=since), until))
        since = max(since, until)
    return Schedule(tuple(in_turn))


def follow_assignment(row: Assignment, subject_id: str, rows_before: list[PolicyRow]) -> None:
    """After an edit of an assignment, records the former billing day or anchor if that has changed."""
    old = policy_from(rows_before, (), 0).billing_day
    if not (old.day or row.anchor or row.quota_day):
        return
    new = policy_from(read_policy_rows(subject_id), (), 0).billing_day
    if (old.day or 1, old.time, old.month) != (new.day or 1, new.time, new.month):
        moment = _start_of_new_periods(subject_id, old, new, MONTH * 1000)
        until = local_day(moment)
        primary(FormerBillingDay).create(
            subject=subject_id,
            quota_day=old.day or 1,
            time=old.time,
            until=until,
            until_time=moment - start_of_day(until),
            year_until=_start_of_new_periods(subject_id, old, new, YEAR * 1000),
        )


def remove_assignments(subject_id: str) -> None:
    """Deletes the assignments of a customer who is gone, and lets their last billing period run to its end.

    An ordinary change of billing day could cut that period in two, which would make two invoices.
    """
    if rows := primary(Assignment).filter(subject=subject_id):
        end = schedules_of([subject_id])[subject_id].period_at(clock.now()).end
        former = primary(FormerBillingDay).filter(subject=subject_id)
        earlier, until = list(former.values_list("pk", flat=True)), local_day(end)
        rows.delete()
        former.exclude(pk__in=earlier).update(until=until, until_time=end - start_of_day(until))


def _start_of_new_periods(subject_id: str, old: BillingDay, new: BillingDay, window: int) -> int:
    """The moment from which the new billing day applies to months, or to years.

    It does not reach back into a period that has ended, except for the first anchor of a customer with no
    usage before the present period.
    """
    now, zone = clock.now(), timezone.get_default_timezone()
    old_start, new_start = (period_at(now, window, zone, each).start for each in (old, new))
    is_first_anchor = old.time is None and new.time is not None
    if new_start < old_start and is_first_anchor and not _has_used_before(subject_id, old_start, window):
        return new_start
    return max(old_start, new_start)


def _has_used_before(subject_id: str, moment: int, window: int) -> bool:
    """Whether the subject has usage before that moment, looking back for at least the window.

    An organisation with members is assumed to have, since their shares follow its periods.
    """
    has_members = primary(KnownSubject).filter(counted_as=subject_id).exists()
    ledgers = current_ledgers(HistoryQuery(subject_id, start=local_day(moment - window)))
    return has_members or any(line.at < moment for ledger in ledgers for line in ledger.lines)
