"""Account: the usage lines and the grants that are billed together, as they are read from the database."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from django.db.models import Q

from ..core.rates import DAY
from ..core.terms import Terms
from ..db.times import local_day, to_milliseconds
from ..models import ClosedPeriod, CreditGrant, Limit, UsageLine
from ..models.base import primary
from .bill import Balance, Bill, Grant, Line, balance, bill
from .entries import MAX_LINES, Use

T = TypeVar("T")

SHORTEST_CLOSED = 27 * DAY * 1000  # a daily quota's periods are closed about a month at a time
_LINE_COLUMNS = ("at", "sequence", "counts_from", "counter", "used", "refunded", "paid_by", "day", "pk")


@dataclass(slots=True)
class Account:
    pk: int | None  # None if it has no row yet
    tag: str
    name: str
    subject: str
    closed_until: int = 0  # the lines from before this have not been read
    credits_spent: int = 0  # by those
    lines: list[Line] = field(default_factory=list)
    grants: list[Grant] = field(default_factory=list)

    def bill(self) -> Bill:
        return bill(self.lines, self.grants, self.credits_spent)

    def balance(self, present: Line) -> Balance:
        """A negative `present.used` is a refund that has yet to be written, and comes off the latest use."""
        lines, refund = list(self.lines), max(-present.used, 0)
        for index in reversed(range(len(lines) if refund else 0)):
            if lines[index].counts_towards(present.cycle) and (amount := min(refund, lines[index].used)) > 0:
                lines[index], refund = lines[index]._replace(used=lines[index].used - amount), refund - amount
        return balance(lines, self.grants, self.credits_spent, present._replace(used=max(present.used, 0)))

    def add(self, use: Use) -> None:
        """Puts the use in the line that it continues, or in a new one. This changes only memory."""
        entry, lines = use.entry, self.lines
        counts_from = use.counts_from or max(
            (line.counts_from for line in lines if line.counter == entry.counter and line.at <= entry.at),
            default=0,
        )
        new = Line(entry.at, entry.sequence, counts_from, entry.counter, entry.terms, use.amount)
        new = new._replace(paid_by=entry.paid_by, day=local_day(entry.at))
        # The order of two counters' lines matters only where they draw on the same credits.
        of_day = [
            index
            for index, line in enumerate(lines)
            if line.day == new.day and (line.counter == new.counter or new.terms.grants)
        ]
        before = [index for index in reversed(of_day) if lines[index][:2] <= new[:2]]
        after = [index for index in of_day if lines[index][:2] > new[:2]]
        is_in_order = use.amount >= 0 and len(of_day) < MAX_LINES
        nearest = before[:1] + after[:1] if is_in_order else before + after
        alike = [index for index in nearest if _are_alike(lines[index], new)]
        if use.amount < 0 and not entry.paid_by:
            self._take_back(alike, -use.amount, entry.is_refund)
        elif alike:
            line = lines[alike[0]]
            at, sequence = min(line[:2], new[:2]) if is_in_order else line[:2]
            lines[alike[0]] = line._replace(at=at, sequence=sequence, used=line.used + use.amount)
        else:
            lines.append(new)
            lines.sort(key=lambda line: line[:3])

    def closing(self, moment: int) -> tuple[int, int] | None:
        """The latest time up to `moment` from which the bill can start, and the credits spent before it."""
        end = min(
            [moment, *(line.terms.period_start for line in self.lines if line.terms.period_end > moment)]
        )
        later = [line for line in self.lines if line.at >= end]
        count = len(self.lines) - len(later)
        if not count or any(line.terms.period_start < end for line in later):
            return None
        whole = self.bill()
        spent = self.credits_spent + sum(split.credits for split in whole.splits[:count])
        # A debt that is carried into a later period keeps its own open.
        is_in_debt = any(split.owed and not split.line.terms.amount for split in whole.splits) and whole.owed
        is_same = bill(later, self.grants, spent)[:2] == (whole.splits[count:], whole.credits)
        return (end, spent) if is_same and not is_in_debt else None

    def _take_back(self, indexes: Iterable[int], amount: int, is_refund: bool) -> None:
        """If it is no refund, it corrects a journal that had a call which its worker gave up on."""
        for index in indexes:
            line = self.lines[index]
            taken = min(amount, line.used)
            refunded = line.refunded + taken * is_refund
            self.lines[index], amount = (
                line._replace(used=line.used - taken, refunded=refunded),
                amount - taken,
            )


def account_name(subject: str, name: str, counter: str, renamed: Mapping[str, str]) -> str:
    """A customer's credits and history go by the limit's name. What is nobody's goes by its counter."""
    return renamed.get(name, name) if subject else counter


def renamed_limits() -> dict[str, str]:
    """The present names of the limits whose counters have another."""
    return dict(primary(Limit).exclude(counter_name="").order_by().values_list("counter_name", "name"))


def despite_renames(read: Callable[[Mapping[str, str]], T]) -> T:
    """Accounts and grants are matched by name, so a read that a rename has overtaken is made again."""
    renamed, before = renamed_limits(), None
    while renamed != before:
        result = read(renamed)
        renamed, before = renamed_limits(), renamed
    return result


def accounts_of(rows: Any) -> list[Account]:
    """Their lines and grants have yet to be read."""
    return [Account(*row) for row in rows.values_list("pk", "tag", "name", "subject")]


def read_lines(accounts: Sequence[Account], since: Mapping[int | None, int], *, lock: bool = False) -> None:
    """Reads each account's lines from its last period that was closed by the time in `since`.

    A read with `lock` is current even in a transaction that otherwise sees an old snapshot.
    """
    by_pk = {account.pk: account for account in accounts if account.pk}
    if not by_pk:
        return
    closed, lines = (
        primary(model).select_for_update() if lock else primary(model) for model in (ClosedPeriod, UsageLine)
    )
    for pk, end, spent in closed.filter(account__in=by_pk).values_list("account", "end", "credits_spent"):
        if by_pk[pk].closed_until <= end <= since[pk]:
            by_pk[pk].closed_until, by_pk[pk].credits_spent = end, spent
    by_start: dict[int, list[int]] = {}
    for pk, account in by_pk.items():
        by_start.setdefault(account.closed_until, []).append(pk)
    wanted = Q(*(Q(account__in=pks, at__gte=start) for start, pks in by_start.items()), _connector=Q.OR)
    for row in lines.filter(wanted).values_list("account", *_LINE_COLUMNS, *Terms._fields):
        by_pk[row[0]].lines.append(Line(*row[1:5], Terms(*row[10:]), *row[5:10]))  # type: ignore[call-arg]
    for account in by_pk.values():
        account.lines.sort(key=lambda line: (*line[:3], line.pk))


def read_grants(accounts: Sequence[Account]) -> None:
    by_owner = {(account.subject, account.name): account for account in accounts if account.subject}
    rows = primary(CreditGrant).filter(subject__in={subject for subject, _ in by_owner}).order_by("pk")
    for subject, name, granted_at, amount in rows.values_list("subject", "name", "granted_at", "amount"):
        if account := by_owner.get((subject, name)):
            account.grants.append(Grant(round(to_milliseconds(granted_at)), amount))


def _are_alike(one: Line, other: Line) -> bool:
    return (one.cycle, one.terms, one.paid_by) == (other.cycle, other.terms, other.paid_by)
