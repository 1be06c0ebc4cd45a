"""Account: the usage lines and the grants that are billed together, as they are read from the database."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from operator import attrgetter
from typing import Any

from django.db.models import Q

from ..core.algorithms import MAX_VALUE
from ..core.rates import DAY
from ..core.terms import Balance, OwnTerms, Terms
from ..db.rows import group_by
from ..db.times import local_day, to_milliseconds
from ..identity.keys import subject_tag
from ..models import Checkpoint, CreditGrant, UsageCorrection, UsageLine
from ..models.base import primary
from .bill import Bill, Line, balance, bill
from .corrections import corrected, corrections_from
from .credit_pool import Grant, Spent
from .entries import MAX_LINES, Use
from .totals import Total

CHECKPOINTS_APART = 27 * DAY * 1000  # so a daily quota gets about one a month
_LINE_COLUMNS = [name for name in Line._fields if name != "terms"]
_FROM_ENTRY = ("paid_by", "plan", "payer", *OwnTerms._fields)
_from_entry = attrgetter(*_FROM_ENTRY)
_in_order = attrgetter("order")


@dataclass(slots=True)
class Account:
    pk: int | None  # None if it has no row yet
    tag: str
    limit_key: str
    subject: str
    # These are as its row has them.
    payer: str = ""
    stated_until: int = 0
    allowance: int | None = None
    total: Total | None = None
    name: str = ""  # of its limit; only history.py fills it in
    had_stale_use: bool = False  # in this write
    read_from: int = 0  # the lines from before this have not been read
    credits_spent: Spent = field(default_factory=dict)  # by those
    lines: list[Line] = field(default_factory=list)
    grants: list[Grant] = field(default_factory=list)
    corrections: Sequence[UsageCorrection] = ()

    @property
    def id(self) -> tuple[str, str]:
        return self.tag, self.limit_key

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
        head = entry.at, entry.sequence, self._last_reset(use), entry.counter, entry.terms
        new = Line(*head, day=local_day(entry.at), **dict(zip(_FROM_ENTRY, _from_entry(entry), strict=True)))
        alike = [index for index in self._may_join(new, amount) if _are_alike(lines[index], new)]
        if amount >= 0:  # a correction goes by a line's time, so no line goes on past an edit of the rules
            alike = [index for index in alike if lines[index].at in use.between_edits]
        if not alike and use.was_stale and amount < 0:  # its charge was written before the edit had committed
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
        lines.sort(key=_in_order)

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


Accounts = dict[tuple[str, str], Account]  # by their `id`


def add_up(parts: Iterable[Iterable[Sequence[int]]]) -> Spent:
    """Each part has pairs of a grant's pk and an amount."""
    total: Counter[int] = Counter()
    for pk, amount in (pair for part in parts for pair in part):
        total[pk] += amount
    return dict(total)


def account_columns(rows: Any) -> Any:
    return rows.values_list(
        "pk", "tag", "limit_key", "subject", "payer", "stated_until", "allowance", "total"
    )


def accounts_of(rows: Any) -> list[Account]:
    """From a query, or from the values of its account_columns(). Their lines and grants are not read."""
    values = rows if isinstance(rows, list) else account_columns(rows)
    return [Account(*row, total and Total(*json.loads(total))) for *row, total in values]  # type: ignore[call-arg]


def read_lines(
    accounts: Sequence[Account],
    since: Mapping[int | None, int],
    *,
    lock: bool = False,
    until: int = MAX_VALUE,
) -> None:
    """Reads each account's lines from its last checkpoint up to the time in `since`.

    A read with `lock` is current even in a transaction that otherwise sees an old snapshot.
    """
    by_pk = {account.pk: account for account in accounts if account.pk}
    checkpoints = _rows(Checkpoint, lock).filter(account__in=by_pk)
    for pk, end, spent in checkpoints.values_list("account", "end", "credits_spent") if by_pk else ():
        if by_pk[pk].read_from <= end <= since[pk]:
            by_pk[pk].read_from, by_pk[pk].credits_spent = end, dict(spent)
    read_from_start(list(by_pk.values()), lock=lock, until=until)


def read_from_start(accounts: Sequence[Account], *, lock: bool = False, until: int = MAX_VALUE) -> None:
    """Reads each account's lines from its `read_from` on."""
    if not accounts:
        return
    by_pk = {account.pk: account for account in accounts}
    wanted = by_account({pk: account.read_from for pk, account in by_pk.items()}, "at__gte")
    lines = _rows(UsageLine, lock).filter(wanted, at__lt=until).order_by("pk")
    for pk, at, sequence, counts_from, counter, *rest in lines.values_list(
        "account", *_LINE_COLUMNS, *Terms._fields
    ):
        terms = Terms(*rest[-len(Terms._fields) :])
        by_pk[pk].lines.append(Line(at, sequence, counts_from, counter, terms, *rest[: -len(Terms._fields)]))
    for account in accounts:
        account.lines.sort(key=_in_order)


def by_account(times: Mapping[Any, int], lookup: str) -> Q:
    """For one statement that compares each account's rows with a time of its own, as by "at__gte"."""
    parts = (Q(account__in=pks, **{lookup: moment}) for moment, pks in group_by(times, times.get).items())
    return Q(Q(pk__in=[]), *parts, _connector=Q.OR)


def _rows(model: Any, lock: bool) -> Any:
    return primary(model).select_for_update() if lock else primary(model)


def read_grants(accounts: Sequence[Account]) -> None:
    """And the corrections, which is all else that a bill needs. The lines must have been read."""
    if starts := [account.lines[0].at for account in accounts if account.lines]:
        corrections = corrections_from(min(starts))
        for each in accounts:
            each.corrections = corrections
    # Credits are spent only on the counter that is the customer's alone.
    by_owner = {
        (each.subject, each.limit_key): each for each in accounts if each.tag == subject_tag(each.subject)
    }
    rows = primary(CreditGrant).filter(subject__in={subject for subject, _ in by_owner}).order_by("pk")
    columns = ("pk", "granted_at", "amount", "expires_at", "revoked_at")
    for subject, key, pk, granted_at, *rest in rows.values_list("subject", "limit_key", *columns):
        if account := by_owner.get((subject, key)):
            # Without USE_TZ, an hour comes twice in autumn. The later one cannot pay for earlier use.
            account.grants.append(Grant(pk, round(to_milliseconds(granted_at.replace(fold=1))), *rest))


def _are_alike(one: Line, other: Line) -> bool:
    return (one.cycle, one.terms, _from_entry(one)) == (other.cycle, other.terms, _from_entry(other))
