"""Adding the bill up by billing period. Statements, the export and the admin all read these sums."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date

from ..core.periods import Period
from ..models import Statement
from ..models.base import primary
from .accounts import Account
from .bill import Split
from .schedule import Schedule, billed_at


@dataclass(slots=True)
class Totals:
    included: int = 0
    credits: int = 0
    overage: int = 0
    owed: int = 0

    @property
    def used(self) -> int:
        return self.included + self.credits + self.overage + self.owed

    def add(self, other: "Totals | Split") -> None:
        self.included += other.included
        self.credits += other.credits
        self.overage += other.overage
        self.owed += other.owed


@dataclass(slots=True)
class PeriodBill:
    """One subject's use of one quota in one billing period, as the ledger has it now."""

    subject: str
    name: str
    start: int
    end: int
    # It has one once it is closed, or two if a limit has since taken the name of a deleted one.
    statements: list[Statement] = field(default_factory=list)
    plan: str = ""  # under which the latest overage was run up, or with none the latest use
    days: dict[date, Totals] = field(default_factory=dict)
    total: Totals = field(default_factory=Totals)

    @property
    def unstated_overage(self) -> int:
        """What has come, or gone, since the period was closed, and is in no statement yet."""
        stated = sum(each.overage + each.adjusted_later for each in self.statements)
        return self.total.overage - stated if self.statements else 0

    def add(self, split: Split) -> None:
        if split.line.plan and (split.overage or not self.total.overage):
            self.plan = split.line.plan
        self.days.setdefault(split.line.day, Totals()).add(split)
        self.total.add(split)


def by_owner(accounts: Iterable[Account]) -> dict[tuple[str, str], list[Account]]:
    """By subject and name. There are several accounts only if the limit's `per` has been edited."""
    found: dict[tuple[str, str], list[Account]] = {}
    for account in sorted(accounts, key=lambda each: (each.subject, each.name, each.pk or 0)):
        found.setdefault((account.subject, account.name), []).append(account)
    return found


def read_statements(
    subject_ids: Iterable[str], since: int, *, lock: bool = False
) -> dict[tuple[str, str], list[Statement]]:
    """Those that end after `since`, by subject and name, in order."""
    rows = primary(Statement).filter(subject__in=subject_ids, end__gt=since).order_by()
    found: dict[tuple[str, str], list[Statement]] = {}
    for row in sorted(rows.select_for_update() if lock else rows, key=lambda row: (row.start, row.pk)):
        found.setdefault((row.subject, row.name), []).append(row)
    return found


def period_bills(
    owner: tuple[str, str], accounts: Sequence[Account], schedule: Schedule, closed: Sequence[Statement]
) -> list[PeriodBill]:
    """In order. A closed period keeps its bounds, whatever has become of the schedule."""
    bills: dict[int, PeriodBill] = {}
    for row in closed:
        bills.setdefault(row.start, PeriodBill(*owner, row.start, row.end)).statements.append(row)
    bill = None
    for split in (split for account in accounts for split in account.bill().splits):
        if not (split.included or split.credits or split.overage or split.owed):
            continue
        moment = billed_at(split.line)
        if bill is None or not bill.start < moment < bill.end:
            if split.line.is_just_before(moment) and schedule.is_anchored_at(moment):
                moment -= 1
            start, end = period_around(moment, schedule, closed)
            bill = bills.setdefault(start, PeriodBill(*owner, start, end))
        bill.add(split)
    return [bills[start] for start in sorted(bills)]


def period_around(moment: int, schedule: Schedule, closed: Sequence[Statement]) -> Period:
    count = bisect_right(closed, moment, key=lambda row: row.start)
    before, after = closed[count - 1 : count], closed[count : count + 1]
    if before and moment < before[0].end:
        return Period(before[0].start, before[0].end)
    start, end = schedule.period_at(moment)
    return Period(max([start, *(row.end for row in before)]), min([end, *(row.start for row in after)]))
