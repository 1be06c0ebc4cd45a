"""Account: the usage lines and the grants that are billed together, as they are read from the database."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from django.db.models import Q

from ..core.rates import DAY
from ..core.terms import Balance, Terms
from ..core.text import printable
from ..db.times import local_day, to_milliseconds
from ..models import ClosedPeriod, CreditGrant, Limit, UsageLine
from ..models.base import primary
from .bill import Bill, Grant, Line, balance, bill
from .entries import MAX_LINES, Use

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
        entry, lines, amount = use.entry, self.lines, use.amount
        if entry.paid_by:  # version 0.2.0 billed it without knowing of our lines, so it goes before them
            at = min([entry.at, *(line.at - 1 for line in lines if not line.paid_by)])
            use = use._replace(entry=(entry := entry._replace(at=max(at, entry.terms.period_start))))
        new = Line(entry.at, entry.sequence, self._last_reset(use), entry.counter, entry.terms)
        new = new._replace(paid_by=entry.paid_by, day=local_day(entry.at))
        alike = [index for index in self._may_join(new, amount) if _are_alike(lines[index], new)]
        if not alike and entry.unread and amount < 0:  # its charge was given its terms before an edit
            earlier = [index for index, line in enumerate(lines) if line.position <= new.position]
            alike = [index for index in earlier[-1:] if lines[index].day == new.day]
        if not alike:
            alike = [len(lines)]
            lines.append(new)
        for index in alike:
            line = lines[index]
            # A refund that one line cannot cover goes on to the next. If its charge has yet to be written,
            # the last line goes below 0 until then.
            change = amount if amount >= 0 or index == alike[-1] else -min(-amount, max(line.used, 0))
            at, sequence = min(line.position, new.position) if change > 0 else line.position
            refunded = line.refunded - change * entry.is_refund
            lines[index] = line._replace(at=at, sequence=sequence, used=line.used + change, refunded=refunded)
            amount -= change
        lines.sort(key=lambda line: line.order)

    def _last_reset(self, use: Use) -> int:
        """A counter that has lost a reset, as in an outage, cannot say that the use came after it."""
        entry = use.entry
        earlier = [line for line in self.lines if line.counter == entry.counter and line.at <= entry.at]
        if use.counts_from:
            earlier = [line for line in earlier if line.terms.period_start < line.counts_from < entry.at]
        return max([use.counts_from, *(line.counts_from for line in earlier)])

    def _may_join(self, new: Line, amount: int) -> list[int]:
        """The indexes of the lines that could take the amount if they had its terms, the nearest first."""
        lines = self.lines
        # The order of two counters' lines matters only where they draw on the same credits.
        of_day = [
            index
            for index, line in enumerate(lines)
            if line.day == new.day and (line.counter == new.counter or new.terms.grants)
        ]
        before = [index for index in reversed(of_day) if lines[index].position <= new.position]
        after = [index for index in of_day if lines[index].position > new.position]
        if amount < 0:
            return before + after
        if len(of_day) < MAX_LINES:
            return before[:1] + after[:1]
        return [*takewhile(lambda index: lines[index].terms.amount >= new.terms.amount, before), *after[:1]]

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
        # The period of a debt that is carried over stays open, since a grant will change its bill.
        is_in_debt = any(split.owed and not split.line.terms.amount for split in whole.splits) and whole.owed
        is_same = bill(later, self.grants, spent)[:2] == (whole.splits[count:], whole.credits)
        return (end, spent) if is_same and not is_in_debt else None


def account_name(subject: str, name: str, counter: str, renamed: Mapping[str, str]) -> str:
    """A customer's credits and history go by the limit's name. What is nobody's goes by its counter."""
    return printable(renamed.get(name, name), 100) if subject else counter


def renamed_limits() -> dict[str, str]:
    """The present names of the limits whose counters have another."""
    return dict(primary(Limit).exclude(counter_name="").order_by().values_list("counter_name", "name"))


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
    for pk, at, sequence, counts_from, counter, used, refunded, paid_by, day, line_pk, *terms in (
        lines.filter(wanted).order_by("pk").values_list("account", *_LINE_COLUMNS, *Terms._fields)
    ):
        line = Line(at, sequence, counts_from, counter, Terms(*terms), used, refunded, paid_by, day, line_pk)
        by_pk[pk].lines.append(line)
    for account in by_pk.values():
        account.lines.sort(key=lambda line: line.order)


def read_grants(accounts: Sequence[Account]) -> None:
    by_owner = {(account.subject, account.name): account for account in accounts if account.subject}
    rows = primary(CreditGrant).filter(subject__in={subject for subject, _ in by_owner}).order_by("pk")
    for subject, name, granted_at, amount in rows.values_list("subject", "name", "granted_at", "amount"):
        if account := by_owner.get((subject, name)):
            # Without USE_TZ, an hour comes twice in autumn. The later one cannot pay for earlier use.
            account.grants.append(Grant(round(to_milliseconds(granted_at.replace(fold=1))), amount))


def _are_alike(one: Line, other: Line) -> bool:
    return (one.cycle, one.terms, one.paid_by) == (other.cycle, other.terms, other.paid_by)
