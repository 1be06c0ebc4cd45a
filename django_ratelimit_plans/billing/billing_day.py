"""Recording a change of the billing day or anchor. Use that is inside both periods counts in the new one."""

from django.utils import timezone

from ..core import clock
from ..core.periods import BillingDay, period_at
from ..core.rates import MONTH
from ..db.times import local_day, start_of_day
from ..models import Assignment, FormerBillingDay, KnownSubject
from ..models.base import primary
from ..rules.policy import PolicyRow, policy_from, read_policy_rows
from .history import Query, current_accounts


def follow_assignment(row: Assignment, subject_id: str, rows_before: list[PolicyRow]) -> None:
    old = policy_from(rows_before, (), 0).billing_day
    if not (old.day or row.anchor or row.quota_day):
        return
    new = policy_from(read_policy_rows(subject_id), (), 0).billing_day
    if (old.day or 1, old.time) != (new.day or 1, new.time):
        moment = _start_of_new_periods(subject_id, old, new)
        until = local_day(moment)
        primary(FormerBillingDay).create(
            subject=subject_id,
            quota_day=old.day or 1,
            time=old.time,
            until=until,
            until_time=moment - start_of_day(until),
        )


def _start_of_new_periods(subject_id: str, old: BillingDay, new: BillingDay) -> int:
    """The new period leaves out periods that have ended, unless it is a newcomer's first anchor."""
    now, zone = clock.now(), timezone.get_default_timezone()
    old_start, new_start = (period_at(now, MONTH * 1000, zone, each).start for each in (old, new))
    is_first_anchor = old.time is None and new.time is not None
    if new_start < old_start and is_first_anchor and not _has_used_before(subject_id, old_start):
        return new_start
    return max(old_start, new_start)


def _has_used_before(subject_id: str, moment: int) -> bool:
    """Members' shares follow the same periods, so they are taken to have been used."""
    has_members = primary(KnownSubject).filter(counted_as=subject_id).exists()
    accounts = current_accounts(Query(subject_id, start=local_day(moment - MONTH * 1000)))
    return has_members or any(line.at < moment for account in accounts for line in account.lines)
