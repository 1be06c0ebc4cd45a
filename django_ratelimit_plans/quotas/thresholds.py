"""The `quota_threshold` signal, which says that a customer has used some percentage of a quota.

A threshold that is reached is stored as a QuotaNotice, so that it is reported once among all workers. The
signal is then sent, and sent again until no receiver fails.

The pauses between tries grow to an hour. A threshold that is passed under terms that the worker had missed
is sent at the customer's next use.
"""

from collections.abc import Sequence
from functools import partial

from ..core import clock
from ..core.bounded import BATCH_SIZE
from ..core.clock import whole_seconds
from ..core.operations import CounterResult
from ..core.subjects import Subject
from ..core.terms import QuotaBalance
from ..core.text import printable
from ..db.background import BackgroundWrites
from ..db.queries import SafeQuery
from ..db.retention import Forgotten
from ..db.times import to_datetime, to_milliseconds
from ..db.writer import writer
from ..limiter.check import Check
from ..limiter.rule import Rule
from ..models import QuotaNotice
from ..models.base import primary
from ..rules.names import NamesByKey
from ..signals import quota_threshold
from .batches import batches

# In milliseconds:
LEASE = 300_000  # a worker that has not sent a notice by then is taken to have died
FIRST_PAUSE, LONGEST_PAUSE = 10_000, 3_600_000  # between tries, from the second failure on
SOON = 60_000  # an idle worker stays up for a notice that is due within this

NOTICES_AT_ONCE = 200

_query = SafeQuery("Cannot note that quota_threshold has been sent, so it will be sent again.")


def has_passed_threshold(rule: Rule, result: CounterResult, amount: int) -> bool:
    """Whether a charge has just taken the counter past a threshold.

    This is an estimate, which only brings the next write forward. The ledger then decides.
    """
    used, allowance = result.used - result.held, result.ceiling - (rule.max_overage or 0)
    is_near_end = bool(rule.alert_at) and used * 100 >= allowance * rule.alert_at[0]
    return is_near_end and any(
        (used - amount) * 100 < allowance * each <= used * 100 for each in rule.alert_at
    )


def may_have_reached(check: Check, used: int, allowance: int) -> bool:
    """Whether a total is past a threshold that this worker has not stored. bill() then decides."""
    reached = [percent for percent in _percents(check) if used * 100 >= allowance * percent > 0]
    return any(_threshold(check, percent, allowance) not in batches.noticed for percent in reached)


def store_notices(balances: Sequence[tuple[Check, QuotaBalance, bool]]) -> None:
    """Stores a notice for each threshold reached. Several workers may try, and one succeeds.

    Each balance comes with whether the customer was refused. A refused customer may never use the last few
    units, so a refusal counts as reaching the last threshold.
    """
    reached = {}
    for check, balance, was_refused in balances:
        amount, percents = balance.allowance, _percents(check)
        spent = amount - balance.left - balance.credits + balance.overage
        for percent in percents if amount and balance.used else ():
            is_reached = spent * 100 >= amount * percent or (was_refused and percent == percents[-1])
            if is_reached and (threshold := _threshold(check, percent, amount)) not in batches.noticed:
                reached[threshold] = check, balance.used
    forgotten, rows = Forgotten(check.owner.id for check, _ in reached.values() if check.owner), []
    for (key, period_end, percent, amount), (check, used) in reached.items():
        row = QuotaNotice(
            key=key,
            period_end=to_datetime(period_end),
            percent=percent,
            amount=amount,
            used=used,
            limit_key=printable(check.limit.limit_key, 100),
            due_at=0,
        )
        if owner := check.owner:
            row.subject, row.plan = owner.id, printable(owner.plan or "", 50)
            row.label = (
                "" if forgotten.since(check.decided_at, owner.id) else printable(owner.label or "", 190)
            )
        rows.append(row)
    primary(QuotaNotice).bulk_create(rows, BATCH_SIZE, ignore_conflicts=True)
    for threshold in reached:
        batches.noticed.put(threshold, True)


def _percents(check: Check) -> tuple[int, ...]:
    return () if check.rule.shadow or check.rule.is_meter else check.rule.alert_at


def _threshold(check: Check, percent: int, allowance: int) -> tuple[str, int, int, int]:
    return check.key, check.operation.quota.period_end, percent, allowance


def take_due_notices() -> list[tuple[QuotaNotice, str]]:
    """Leases the notices that are due, so that no other worker sends them.

    Each is returned with the present name of its limit.
    """
    now, taken = clock.now(), []
    notices = primary(QuotaNotice)
    upcoming = list(notices.filter(due_at__lte=now + SOON).order_by("due_at", "pk")[:NOTICES_AT_ONCE])
    for notice in upcoming:
        unchanged = notices.filter(pk=notice.pk, due_at=notice.due_at)
        if notice.due_at <= now and unchanged.update(due_at=now + LEASE):
            taken.append(notice)
    if len(taken) < len(upcoming) or len(taken) == NOTICES_AT_ONCE:
        batches.write_again()
    names = NamesByKey() if taken else {}
    return [(notice, names[notice.limit_key]) for notice in taken]


def send_notice(notice: QuotaNotice, name: str) -> None:
    subject = Subject(notice.subject, notice.plan or None, notice.label or None) if notice.subject else None
    reset = whole_seconds(max(round(to_milliseconds(notice.period_end)) - clock.now(), 0))
    answers = quota_threshold.send_robust(
        QuotaNotice,
        subject=subject,
        name=name,
        percent=notice.percent,
        used=notice.used,
        limit=notice.amount,
        reset=reset,
    )
    outcome: dict[str, int | None] = {"due_at": None}
    if any(isinstance(answer, Exception) for _, answer in answers):
        pause = min(FIRST_PAUSE * 2 ** (notice.failures - 1), LONGEST_PAUSE) if notice.failures else 0
        outcome = {"due_at": clock.now() + pause, "failures": notice.failures + 1}
        batches.write_again()
    with BackgroundWrites(at_exit=writer.is_ending).watching():
        _query.run(partial(primary(QuotaNotice).filter(pk=notice.pk).update, **outcome))
