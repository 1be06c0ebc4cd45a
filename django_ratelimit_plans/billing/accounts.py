"""Account: the usage lines and the grants that are billed together, as they are read from the database."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from operator import attrgetter
from typing import Any

from django.db.models import Q

from ..core.rates import DAY
from ..core.terms import Balance, OwnTerms, Terms
from ..core.text import printable
from ..db.times import local_day, to_milliseconds
from ..models import Checkpoint, CreditGrant, Limit, UsageCorrection, UsageLine
from ..models.base import primary
from .bill import Bill, Line, balance, bill
from .corrections import corrected, corrections_from
from .credit_pool import Grant, Spent
from .entries import MAX_LINES, Use

CHECKPOINTS_APART = 27 * DAY * 1000  # so a daily quota gets about one a month
_LINE_COLUMNS = [name for name in Line._fields if name != "terms"]
_FROM_ENTRY = ("paid_by", "plan", "payer", *OwnTerms._fields)
_from_entry = attrgetter(*_FROM_ENTRY)


@dataclass(slots=True)
class Account:
    pk: int | None  # None if it has no row yet
    tag: str
    name: str
    subject: str
    payer: str = ""  # as its row has it, like `stated_until`
    stated_until: int = 0
    read_from: int = 0  # the lines from before this have not been read
    credits_spent: Spent = field(default_factory=dict)  # by those
    lines: list[Line] = field(default_factory=list)
    grants: list[Grant] = field(default_factory=list)
    corrections: Sequence[UsageCorrection] = ()

    @property
    def payer_id(self) -> str:
        return self.payer or self.subject

    def bill(self) -> Bill:
        return bill(corrected(self.lines, self.corrections), self.grants, self.credits_spent)

    def balance(self, present: Line) -> Balance:
        """A negative `present.used` is a refund that has yet to be written, and comes off the latest use."""
        lines, refund = corrected(self.lines, self.corrections), max(-present.used, 0)
        for index in reversed(range(len(lines) if refund else 0)):
            if lines[index].counts_towards(present) and (amount := min(refund, lines[index].used)) > 0:
                lines[index], refund = lines[index]._replace(used=lines[index].used - amount), refund - amount
        return balance(lines, self.grants, self.credits_spent, present._replace(used=max(present.used, 0)))

    def add(self, use: Use) -> None:
        """Puts the use in the line that it continues, or in a new one. This changes only memory."""
        entry, lines, amount = use.entry, self.lines, use.amount
        if not entry.paid_by and (not lines or entry.at >= lines[-1].at):
            self.payer = entry.payer
        new = Line(entry.at, entry.sequence, self._last_reset(use), entry.counter, entry.terms)
        new = new._replace(day=local_day(entry.at), **{name: getattr(entry, name) for name in _FROM_ENTRY})
        alike = [index for index in self._may_join(new, amount) if _are_alike(lines[index], new)]
        if amount >= 0:  # a correction goes by a line's time, so no line goes on past an edit of the rules
            alike = [index for index in alike if lines[index].at in use.between_edits]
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

    def checkpoint(self, moment: int) -> tuple[int, Spent] | None:
        """The latest time up to `moment` from which the bill can start, and the credits spent before it."""
        end = min(
            [moment, *(line.terms.period_start for line in self.lines if line.terms.period_end > moment)]
        )
        later = [line for line in self.lines if line.at >= end]
        count = len(self.lines) - len(later)
        if not count or any(line.terms.period_start < end for line in later):
            return None
        whole = self.bill()
        spent = add_up([self.credits_spent.items(), *(split.spent for split in whole.splits[:count])])
        # No checkpoint follows a debt that is carried over, since a grant will change its bill.
        is_in_debt = any(split.owed and not split.line.terms.amount for split in whole.splits) and whole.owed
        is_same = bill(corrected(later, self.corrections), self.grants, spent)[:2] == (
            whole.splits[count:],
            whole.credits,
        )
        return (end, spent) if is_same and not is_in_debt else None


def add_up(parts: Iterable[Iterable[Sequence[int]]]) -> Spent:
    """Each part has pairs of a grant's pk and an amount."""
    total: Counter[int] = Counter()
    for pk, amount in (pair for part in parts for pair in part):
        total[pk] += amount
    return dict(total)


def account_name(subject: str, name: str, counter: str, renamed: Mapping[str, str]) -> str:
    """A customer's credits and history go by the limit's name. What is nobody's goes by its counter."""
    return printable(renamed.get(name, name), 100) if subject else counter


def renamed_limits() -> dict[str, str]:
    """The present names of the limits whose counters have another."""
    return dict(primary(Limit).exclude(counter_name="").order_by().values_list("counter_name", "name"))


def accounts_of(rows: Any) -> list[Account]:
    """Their lines and grants have yet to be read."""
    return [
        Account(*row) for row in rows.values_list("pk", "tag", "name", "subject", "payer", "stated_until")
    ]


def read_lines(accounts: Sequence[Account], since: Mapping[int | None, int], *, lock: bool = False) -> None:
    """Reads each account's lines from its last checkpoint up to the time in `since`.

    A read with `lock` is current even in a transaction that otherwise sees an old snapshot.
    """
    by_pk = {account.pk: account for account in accounts if account.pk}
    if not by_pk:
        return
    checkpoints, lines = (
        primary(model).select_for_update() if lock else primary(model) for model in (Checkpoint, UsageLine)
    )
    for pk, end, spent in checkpoints.filter(account__in=by_pk).values_list(
        "account", "end", "credits_spent"
    ):
        if by_pk[pk].read_from <= end <= since[pk]:
            by_pk[pk].read_from, by_pk[pk].credits_spent = end, dict(spent)
    by_start: dict[int, list[int]] = {}
    for pk, account in by_pk.items():
        by_start.setdefault(account.read_from, []).append(pk)
    wanted = Q(*(Q(account__in=pks, at__gte=start) for start, pks in by_start.items()), _connector=Q.OR)
    for pk, at, sequence, counts_from, counter, *rest in (
        lines.filter(wanted).order_by("pk").values_list("account", *_LINE_COLUMNS, *Terms._fields)
    ):
        terms = Terms(*rest[-len(Terms._fields) :])
        by_pk[pk].lines.append(Line(at, sequence, counts_from, counter, terms, *rest[: -len(Terms._fields)]))
    for account in by_pk.values():
        account.lines.sort(key=lambda line: line.order)


def read_grants(accounts: Sequence[Account]) -> None:
    """And the corrections, which is all else that a bill needs. The lines must have been read."""
    if starts := [account.lines[0].at for account in accounts if account.lines]:
        corrections = corrections_from(min(starts))
        for each in accounts:
            each.corrections = corrections
    by_owner = {(account.subject, account.name): account for account in accounts if account.subject}
    rows = primary(CreditGrant).filter(subject__in={subject for subject, _ in by_owner}).order_by("pk")
    columns = ("pk", "granted_at", "amount", "expires_at", "revoked_at")
    for subject, name, pk, granted_at, *rest in rows.values_list("subject", "name", *columns):
        if account := by_owner.get((subject, name)):
            # Without USE_TZ, an hour comes twice in autumn. The later one cannot pay for earlier use.
            account.grants.append(Grant(pk, round(to_milliseconds(granted_at.replace(fold=1))), *rest))


def _are_alike(one: Line, other: Line) -> bool:
    return (one.cycle, one.terms, _from_entry(one)) == (other.cycle, other.terms, _from_entry(other))
