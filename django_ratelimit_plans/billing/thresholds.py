"""The quota_threshold signal. Each is stored as a notice, and sent until no receiver fails."""

from functools import partial

from ..core import clock
from ..core.clock import whole_seconds
from ..core.operations import CounterResult
from ..core.subjects import Subject
from ..core.terms import Balance
from ..core.text import printable
from ..db.background import BackgroundWrites
from ..db.forgotten import Forgotten
from ..db.queries import SafeQuery
from ..db.times import to_datetime, to_milliseconds
from ..db.writer import writer
from ..limiter.check import Check
from ..limiter.rule import Rule
from ..models import QuotaNotice
from ..models.base import primary
from ..signals import quota_threshold
from .batches import batches

# In milliseconds:
LEASE = 300_000  # a worker that has not sent a notice by then is taken to have died
FIRST_PAUSE, LONGEST_PAUSE = 10_000, 3_600_000  # between tries, from the second failure on
SOON = 60_000  # an idle worker stays up for a notice that is due within this

NOTICES_AT_ONCE = 200

_query = SafeQuery("Cannot note that quota_threshold has been sent, so it will be sent again.")


def has_passed_threshold(rule: Rule, result: CounterResult, amount: int) -> bool:
    """Whether a charge has just done so, by the counter. That only brings the next write forward."""
    used, allowance = result.used - result.held, result.ceiling - (rule.max_overage or 0)
    return any((used - amount) * 100 < allowance * percent <= used * 100 for percent in rule.alert_at)


def note_thresholds(check: Check, balance: Balance, was_refused: bool) -> None:
    """Each worker that sees a threshold passed tries to store its notice, and one succeeds.

    A customer who is refused may never reach the last threshold, so that counts as reaching it.
    """
    period_end, amount, percents = check.operation.quota.period_end, balance.allowance, check.rule.alert_at
    spent = amount - balance.left - balance.credits + balance.overage
    for percent in percents if amount and balance.used else ():
        threshold = (check.key, period_end, percent, amount)
        is_reached = spent * 100 >= amount * percent or (was_refused and percent == percents[-1])
        if not is_reached or threshold in batches.noticed:
            continue
        details = {"name": printable(check.rule.name, 100), "used": balance.used, "due_at": 0}
        if owner := check.owner:
            label, plan = printable(owner.label or "", 190), printable(owner.plan or "", 50)
            is_forgotten = Forgotten([owner.id]).since(check.decided_at, owner.id)
            details.update(subject=owner.id, label="" if is_forgotten else label, plan=plan)
        primary(QuotaNotice).get_or_create(
            key=check.key,
            period_end=to_datetime(period_end),
            percent=percent,
            amount=amount,
            defaults=details,
        )
        batches.noticed.put(threshold, True)


def take_due_notices() -> list[QuotaNotice]:
    """Those that this worker is to send. No other takes them until the lease has run out."""
    now, taken = clock.now(), []
    notices = primary(QuotaNotice)
    upcoming = list(notices.filter(due_at__lte=now + SOON).order_by("due_at", "pk")[:NOTICES_AT_ONCE])
    for notice in upcoming:
        unchanged = notices.filter(pk=notice.pk, due_at=notice.due_at)
        if notice.due_at <= now and unchanged.update(due_at=now + LEASE):
            taken.append(notice)
    if len(taken) < len(upcoming) or len(taken) == NOTICES_AT_ONCE:
        batches.come_back()
    return taken


def send_notice(notice: QuotaNotice) -> None:
    subject = Subject(notice.subject, notice.plan or None, notice.label or None) if notice.subject else None
    reset = whole_seconds(max(round(to_milliseconds(notice.period_end)) - clock.now(), 0))
    figures = {"percent": notice.percent, "used": notice.used, "limit": notice.amount, "reset": reset}
    answers = quota_threshold.send_robust(QuotaNotice, subject=subject, name=notice.name, **figures)
    outcome: dict[str, int | None] = {"due_at": None}
    if any(isinstance(answer, Exception) for _, answer in answers):
        pause = min(FIRST_PAUSE * 2 ** (notice.failures - 1), LONGEST_PAUSE) if notice.failures else 0
        outcome = {"due_at": clock.now() + pause, "failures": notice.failures + 1}
        batches.come_back()
    with BackgroundWrites(at_exit=writer.is_ending).watching():
        _query.run(partial(primary(QuotaNotice).filter(pk=notice.pk).update, **outcome))
