"""Adding the bill up by billing period. Statements, the export and the admin all read these sums."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from ..core import clock
from ..core.periods import Period
from ..core.rates import DAY
from ..db.retention import USAGE_DAYS
from ..db.rows import group_by
from ..db.times import local_day, start_of_day
from ..models import Statement, Waiver
from ..quotas.ledger.ledgers import UsageLedger, rows_of
from ..subscriptions.schedule import Schedule, schedules_of
from .bill import Split, Totals

_owner = attrgetter("subject", "limit_key")  # of an account or a statement


class WaivedPart(NamedTuple):
    """The overage of one usage line that a waiver covers."""

    moment: int  # as Schedule.moment_of(), so it is in the line's billing period whatever the schedule
    plan: str
    amount: int
    stated: int | None = None  # how much of it statements have taken off; None before the first


@dataclass(slots=True)
class PeriodBill:
    """One subject's usage of one quota in one billing period, as the ledger has it at present."""

    subject: str
    name: str
    start: int
    end: int
    # A closed period has one statement, or two if a limit has since taken the name of a deleted one.
    statements: list[Statement] = field(default_factory=list)
    plan: str = ""  # of the latest overage, or of the latest usage if there is no overage
    days: dict[date, Totals] = field(default_factory=dict)
    total: Totals = field(default_factory=Totals)
    overage_by_plan: Counter[str] = field(default_factory=Counter)
    adjusts: list["PeriodBill"] = field(default_factory=list)  # closed periods whose overage has changed
    splits: list[tuple[int, Split]] = field(default_factory=list)  # each with its Schedule.moment_of()
    is_whole: bool = False  # all its lines have been read, and none can have been pruned
    waived: Counter[tuple[int, str]] = field(default_factory=Counter)  # of its overage, by moment and plan
    # The waivers that its statement will account for, and the change that they make to what is due, by plan.
    waivers: list[Waiver] = field(default_factory=list)
    due_to_waivers: Counter[str] = field(default_factory=Counter)

    @property
    def is_current(self) -> bool:
        return self.start <= clock.now() < self.end

    @property
    def waivable(self) -> Counter[str]:
        """The overage that is not yet waived, by plan."""
        left = self.overage_by_plan.copy() if self.is_whole else Counter()
        for (_, plan), amount in self.waived.items():
            left[plan] -= amount
        return left

    def unstated(self) -> dict[str, int]:
        """The overage that is in no statement yet, by plan. It is negative where some has gone since."""
        changes = self.overage_by_plan.copy()
        for statement in self.statements:
            changes.subtract(statement.stated_by_plan)
        return {plan: change for plan, change in changes.items() if change}

    @property
    def adjustment(self) -> int:
        """What this period's statement makes up for: waivers, and changes in closed periods' overage."""
        return sum(sum(earlier.unstated().values()) for earlier in self.adjusts) + self.due_to_waivers.total()

    def add(self, moment: int, split: Split) -> None:
        self.splits.append((moment, split))
        if split.line.plan and (split.overage or not self.total.overage):
            self.plan = split.line.plan
        if split.overage:
            self.overage_by_plan[split.line.plan] += split.overage
        self.days.setdefault(split.line.day, Totals()).add(split)
        self.total.add(split)


def period_bills(
    ledgers: Sequence[UsageLedger], *, lock: bool = False
) -> Iterator[tuple[list[UsageLedger], list[PeriodBill]]]:
    """For each subject and quota, yields its ledgers and the bills of its periods in order.

    The ledgers must have their lines and grants. The bill of a period that begins before a ledger's
    `read_from` is incomplete.
    """
    payers = {
        payer
        for each in ledgers
        for payer in (each.subject, each.payer, *(line.payer for line in each.lines))
    }
    schedules = schedules_of(payers - {""})
    since = min((ledger.read_from for ledger in ledgers), default=0)
    subjects = {each.subject for each in ledgers}
    rows = rows_of(Statement, lock).filter(subject__in=subjects, end__gt=since).defer("lines").order_by()
    closed = group_by(sorted(rows, key=attrgetter("start", "pk")), _owner)
    waivers = group_by(rows_of(Waiver, lock).filter(subject__in=subjects).order_by("pk"), _owner)
    # A `per` that is joined, or has been edited, gives an owner several accounts.
    by_name = sorted(ledgers, key=lambda each: (each.subject, each.name, each.pk or 0))
    for owner, group in group_by(by_name, _owner).items():
        yield group, _add_up(group, schedules, closed[owner], waivers[owner])


def bills_of(ledgers: Sequence[UsageLedger]) -> list[PeriodBill]:
    """All the bills of period_bills(), in one list."""
    return [each for _, some in period_bills(ledgers) for each in some] if ledgers else []


def _add_up(
    ledgers: Sequence[UsageLedger],
    schedules: dict[str, Schedule],
    closed: Sequence[Statement],
    waivers: Sequence[Waiver],
) -> list[PeriodBill]:
    """Adds up the splits of one subject's ledgers on one quota by billing period.

    A closed period keeps its statement's bounds even if the schedule has changed, and others fit around
    it.
    """
    bills: list[PeriodBill] = []

    def bill_at(moment: int, period: Callable[[], Period]) -> PeriodBill:
        """The bill that covers the moment. If there is none, one is made for `period()`, cut to fit."""
        index = bisect_right(bills, moment, key=lambda each: each.start)
        before, after = bills[index - 1 : index], bills[index : index + 1]
        if before and moment < before[0].end:
            return before[0]
        start, end = period()
        start, end = max([start, *(each.end for each in before)]), min([end, *(each.start for each in after)])
        bills.insert(index, PeriodBill(ledgers[0].subject, ledgers[0].name, start, end))
        return bills[index]

    for row in closed:
        bill_at(row.start, partial(Period, row.start, row.end)).statements.append(row)
    for ledger in ledgers:
        for split in ledger.bill().splits:
            if split.included or split.credits or split.overage or split.owed:
                line = split.line
                schedule = schedules[(ledger.payer if line.paid_by else line.payer) or ledger.subject]
                moment = schedule.moment_of(line)
                bill_at(moment, partial(schedule.period_at, moment)).add(moment, split)

    # Older lines may have been pruned, so those periods are final.
    whole_from = max(clock.now() - USAGE_DAYS * DAY * 1000, *(ledger.read_from for ledger in ledgers))
    for each in bills:
        # A period that begins in the middle of a day may have lines from earlier that day.
        each.is_whole = start_of_day(local_day(each.start)) >= whole_from
    last_end = max((each.end for each in bills if each.statements), default=clock.now())
    after_last = partial(bill_at, last_end, partial(schedules[ledgers[-1].payer_id].period_at, last_end))
    if changed := [each for each in bills if each.statements and each.is_whole and each.unstated()]:
        after_last().adjusts = changed
    due: Counter[str] = Counter()
    if unstated := [waiver for waiver in waivers if _apply(waiver, bills, due)]:
        read_from = max(ledger.read_from for ledger in ledgers)
        unclosed = (each for each in bills if not each.statements and each.start >= read_from)
        following = next(unclosed, None) or after_last()
        following.waivers, following.due_to_waivers = unstated, due
    return bills


def _apply(waiver: Waiver, bills: Sequence[PeriodBill], due: Counter[str]) -> bool:
    """Marks the waiver's overage in the bills, and adds to `due` what statements have yet to make up for.

    If there is any such thing, it updates the waiver's parts in memory and returns True. A waiver never takes
    off more than its period has. So if a refund or a correction has since removed the overage, the customer
    is not given it back twice.
    """
    before, after = [WaivedPart(*part) for part in waiver.parts], []
    for part in before:
        amount = part.amount if part.stated is None else part.stated
        if bill := next(
            (each for each in bills if each.is_whole and each.start <= part.moment < each.end), None
        ):
            amount = min(part.amount, bill.waivable[part.plan])
            bill.waived[part.moment, part.plan] += amount
        due[part.plan] += (part.stated or 0) - amount
        after.append(part._replace(stated=amount))
    waiver.parts = after
    return after != before
