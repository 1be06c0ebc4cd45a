"""An account's usage in memory, and the queries that read it.

- UsageLedger is the lines and grants of one account, which are billed together.
- Total is the running sum that the account's row keeps, so that most writes need not read earlier days.
- RecordedUsage is what a ledger says of one counter in the store, from which that counter is loaded.
"""

import json
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, groupby, takewhile
from operator import attrgetter
from typing import Any, NamedTuple

from django.db.models import Q
from django.utils import timezone

from ... import models
from ...billing.bill import Bill, Grant, Spent, UsageLine, balance, bill, with_every_grant
from ...billing.corrections import corrected, corrections_from
from ...core.algorithms import MAX_VALUE
from ...core.operations import CounterResult, LedgerTotal, Operation
from ...core.periods import period_at
from ...core.rates import DAY, MONTH
from ...core.terms import OwnTerms, QuotaBalance, Terms
from ...db.rows import group_by
from ...db.times import local_day, start_of_day, to_milliseconds
from ...identity.keys import subject_tag
from ...models import Checkpoint, CreditGrant, UsageCorrection
from ...models.base import primary
from .groups import Groups
from .pending import MAX_LINES, PendingUsage

CHECKPOINTS_APART = 27 * DAY * 1000  # so a daily quota gets about one a month
MAX_SUMMARY = 100  # lines; each read of an account loads the summaries of all its checkpoints
# The columns of a line, but for those of its two tuples of terms.
_LINE_COLUMNS = [name for name in UsageLine._fields if name not in ("terms", "own")]
# A line of a summary has no day, so no usage joins it, and history does not list it.
_SUMMARY_FIELDS = [name for name in UsageLine._fields if name not in ("day", "pk")]
# Usage continues a line only if they have all of these in common.
_kind_of_line = attrgetter("cycle", "terms", "paid_by", "plan", "payer", "own")
_in_order = attrgetter("order")
_unsaved_pks = count(-1, -1)


class Total(NamedTuple):
    """What an account has used in its latest cycle. UsageAccount.total stores it as JSON.

    While the terms stay the same, a write only adds to the total. The total also loads a new counter in
    the store, and corrects one that is behind.
    """

    counter: str = ""
    terms_id: int = 0  # of the latest line
    last_reset_at: int = 0
    used: int = 0
    refunded: int = 0
    ends_at: int = 0  # after this time, none of the lines so far affects the bill
    # The time of the latest line when the lines last had to be read, as after a new plan or a reset. It is 0
    # if the whole period has had the same terms, and no credits.
    changed_at: int = 0
    # In a long period, the summary_time() of the latest line. Usage with another one has the lines read.
    summed_until: int = 0

    def plus(self, usage: PendingUsage) -> "Total | None":
        """The total with the usage added, or None if the lines must be read to tell.

        They must be read if the usage has other terms or another cycle, or comes before a change.
        """
        terms = usage.terms
        total = self.under(usage.counter, terms)
        if not total or usage.at <= total.changed_at or usage.paid_by or usage.may_be_corrected:
            return None
        if max(usage.last_reset_at, terms.period_start) != total.last_reset_at:
            return None
        return total._replace(
            used=total.used + usage.amount, refunded=total.refunded - usage.amount * usage.is_refund
        )

    def under(self, counter: str, terms: Terms) -> "Total | None":
        """This total if it is for those terms, or an empty one for a period that inherits nothing."""
        if (self.counter, self.terms_id) == (counter, terms.id):
            return self
        # Credits outlast a period, and so does what is owed where the amount is 0.
        if self.ends_at <= terms.period_start and terms.amount and not terms.grants:
            return Total(counter, terms.id, terms.period_start, 0, 0, terms.period_end)
        return None


@dataclass(slots=True)
class UsageLedger:
    """One account: its row, and those of its lines, grants and corrections that have been read.

    ledgers_of() reads the row, read_lines() the lines, and read_grants() the rest. bill() needs all three.
    """

    pk: int | None  # None if it has no row yet
    tag: str
    limit_key: str
    subject: str
    # UsageAccount describes these four.
    payer: str = ""
    stated_until: int = 0
    allowance: int | None = None
    total: Total | None = None
    name: str = ""  # of its limit; only history.py fills it in
    had_stale_terms: bool = False  # some usage in this write had its terms replaced
    read_from: int = 0  # the lines from before this have not been read, though a summary may stand for some
    credits_spent: Spent = field(default_factory=dict)  # before the first of `lines`
    lines: list[UsageLine] = field(default_factory=list)
    grants: list[Grant] = field(default_factory=list)
    corrections: Sequence[UsageCorrection] = ()
    groups: Groups | None = None  # only for a breakdown, or a write of usage that has a group

    @property
    def id(self) -> tuple[str, str]:
        return self.tag, self.limit_key

    @property
    def payer_id(self) -> str:
        return self.payer or self.subject

    def bill(self) -> Bill:
        return bill(corrected(self.lines, self.corrections), self.grants, self.credits_spent)

    def balance(self, present: UsageLine) -> QuotaBalance:
        """The balance after `present`, a last line that has this moment's terms and any unrecorded usage.

        A negative `present.used` is a refund that has yet to be written. It comes off the latest lines.
        """
        lines, refund = corrected(self.lines, self.corrections), max(-present.used, 0)
        for index in reversed(range(len(lines) if refund else 0)):
            if lines[index].counts_towards(present) and (amount := min(refund, lines[index].used)) > 0:
                lines[index], refund = lines[index]._replace(used=lines[index].used - amount), refund - amount
        return balance(lines, self.grants, self.credits_spent, present._replace(used=max(present.used, 0)))

    def add(self, usage: PendingUsage) -> None:
        """Puts the usage in the line that it continues, or in a new one. This changes only memory."""
        lines, amount = self.lines, usage.amount
        if not usage.paid_by and (not lines or usage.at >= lines[-1].at):
            self.payer = usage.payer
        new = UsageLine(
            at=usage.at,
            sequence=usage.sequence,
            last_reset_at=self._last_reset(usage),
            counter=usage.counter,
            terms=usage.terms,
            paid_by=usage.paid_by,
            day=local_day(usage.at),
            pk=next(_unsaved_pks),
            plan=usage.plan,
            payer=usage.payer,
            own=usage.own,
        )
        alike = [
            index
            for index in self._may_join(new, amount)
            if _kind_of_line(lines[index]) == _kind_of_line(new)
        ]
        if amount >= 0:  # a correction goes by a line's time, so no line goes on past an edit of the rules
            alike = [index for index in alike if lines[index].at in usage.between_edits]
        if (
            not alike and usage.was_stale and amount < 0
        ):  # its charge was written before the edit had committed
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
            refunded = line.refunded - change * usage.is_refund
            lines[index] = line._replace(at=at, sequence=sequence, used=line.used + change, refunded=refunded)
            amount -= change
            if self.groups:
                self.groups.add(line, usage.group, change)
        lines.sort(key=_in_order)

    def _last_reset(self, usage: PendingUsage) -> int:
        """The last reset before the usage. The lines may know of one that the store lost, as in an outage."""
        earlier = [line for line in self.lines if line.counter == usage.counter and line.at <= usage.at]
        if usage.last_reset_at:
            earlier = [line for line in earlier if line.terms.period_start < line.last_reset_at < usage.at]
        return max([usage.last_reset_at, *(line.last_reset_at for line in earlier)])

    def _may_join(self, new: UsageLine, amount: int) -> list[int]:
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
        # The day has so many lines that usage may join an earlier one. MAX_LINES says how far back it may go.
        return [*takewhile(lambda index: lines[index].terms.amount >= new.terms.amount, before), *after[:1]]

    def checkpoint(self, moment: int) -> tuple[int, Spent] | None:
        """The latest time up to `moment` from which the bill can start, and the credits spent before it."""
        end = min(
            [moment, *(line.terms.period_start for line in self.lines if line.terms.period_end > moment)]
        )
        later = [line for line in self.lines if line.at >= end]
        earlier = len(self.lines) - len(later)
        if not earlier or any(line.terms.period_start < end for line in later):
            return None
        whole = self.bill()
        spent = add_up([self.credits_spent.items(), *(split.spent for split in whole.splits[:earlier])])
        # No checkpoint follows a debt that is carried over, since a grant will change its bill.
        is_in_debt = any(split.owed and not split.line.terms.amount for split in whole.splits) and whole.owed
        is_same = bill(corrected(later, self.corrections), self.grants, spent)[:2] == (
            whole.splits[earlier:],
            whole.credits,
        )
        return (end, spent) if is_same and not is_in_debt else None

    def summary(self, moment: int) -> tuple[Spent, dict[str, Any]] | None:
        """What lets the bill start at a moment inside a long period: the credits spent, and a summary.

        The summary has the earlier `lines` that still affect the bill, with each run of like ones added up
        into one. So a year under the same terms is one line, and bill() takes it as it would any other. A run
        cannot be divided again, so the summary serves only periods that begin at one of its `starts`, or
        after the moment. Returns None if the summary would be large, or would change the bill.
        """
        start, spent = self.checkpoint(moment) or (0, self.credits_spent)
        lines = [line for line in self.lines if line.at >= start]
        edges = sorted({edge for line in lines for edge in line.terms[:2]})

        def run_of(line: UsageLine) -> object:
            place = bisect_left(edges, line.at), bisect_right(edges, line.at)
            return _kind_of_line(line), corrected([line], self.corrections)[0].terms, place, line.used < 0

        runs = [list(run) for _, run in groupby((line for line in lines if line.at < moment), run_of)]
        sums = [
            run[0]._replace(used=sum(each.used for each in run), refunded=sum(each.refunded for each in run))
            for run in runs
        ]
        short = replace(self, lines=sums + [line for line in lines if line.at >= moment], credits_spent=spent)
        if len(sums) > MAX_SUMMARY or short.bill()[1:] != self.bill()[1:]:
            return None
        rows = [{name: getattr(line, name) for name in _SUMMARY_FIELDS} for line in sums]
        return spent, {"starts": sorted({line.terms.period_start for line in lines}), "lines": rows}


Ledgers = dict[tuple[str, str], UsageLedger]  # by their `id`


def needed_from(terms: Terms, at: int) -> int:
    """The time from which lines must be read in order to add or bill usage at that time.

    It is the start of the period. In a long one it is the start of the day, as a summary can give the rest.
    """
    return max(terms.period_start, start_of_day(local_day(at))) if terms.is_long else terms.period_start


def summary_time(terms: Terms, at: int) -> int:
    """Where a summary may end, given the latest usage. It moves on with each calendar month."""
    return period_at(needed_from(terms, at), MONTH * 1000, timezone.get_default_timezone()).start


def add_up(parts: Iterable[Iterable[Sequence[int]]]) -> Spent:
    """Sums the credits spent of each grant. Each part has pairs of a grant's pk and an amount."""
    total: Counter[int] = Counter()
    for pk, amount in (pair for part in parts for pair in part):
        total[pk] += amount
    return dict(total)


def account_columns(rows: Any) -> Any:
    return rows.values_list(
        "pk", "tag", "limit_key", "subject", "payer", "stated_until", "allowance", "total"
    )


def ledgers_of(rows: Any) -> list[UsageLedger]:
    """Makes a ledger of each account, without reading its lines or grants.

    `rows` is a query of UsageAccount, or a list of the values of account_columns().
    """
    values = rows if isinstance(rows, list) else account_columns(rows)
    return [UsageLedger(*row, total and Total(*json.loads(total))) for *row, total in values]  # type: ignore[call-arg]


def read_lines(
    ledgers: Sequence[UsageLedger],
    since: Mapping[int | None, int],
    periods: Mapping[int | None, Collection[int]] = {},
    *,
    lock: bool = False,
    until: int = MAX_VALUE,
) -> None:
    """Fills in each ledger's lines, starting at its last checkpoint that is not after its time in `since`.

    `since` and `periods` are by the account's pk. `periods` has the starts of those that the caller will add
    usage to or ask about. A read with `lock` is current even in a transaction that otherwise sees an old
    snapshot.
    """
    by_pk = {ledger.pk: ledger for ledger in ledgers if ledger.pk}
    checkpoints = rows_of(Checkpoint, lock).values_list("account", "end", "credits_spent", "summary")
    summed: dict[int, list[dict[str, Any]]] = {}
    for pk, end, spent, summary in checkpoints.filter(account__in=by_pk) if by_pk else ():
        starts, rows = (summary["starts"], summary["lines"]) if summary else ((), [])
        is_enough = all(start >= end or start in starts for start in periods.get(pk, ()))
        if by_pk[pk].read_from <= end <= since[pk] and is_enough:
            by_pk[pk].read_from, by_pk[pk].credits_spent, summed[pk] = end, dict(spent), rows
    for pk, rows in summed.items():
        for row in rows:
            row.update(terms=Terms(*row["terms"]), own=OwnTerms(*row["own"]))
            by_pk[pk].lines.append(UsageLine(**row))
    load_lines(list(by_pk.values()), lock=lock, until=until)


def load_lines(ledgers: Sequence[UsageLedger], *, lock: bool = False, until: int = MAX_VALUE) -> None:
    """Fills in each ledger's lines from its `read_from` on. read_lines() first sets that to a checkpoint."""
    if not ledgers:
        return
    by_pk = {ledger.pk: ledger for ledger in ledgers}
    wanted = by_account({pk: ledger.read_from for pk, ledger in by_pk.items()}, "at__gte")
    lines = rows_of(models.UsageLine, lock).filter(wanted, at__lt=until).order_by("pk")
    own_at, terms_at = -len(OwnTerms._fields), -len(Terms._fields + OwnTerms._fields)
    for pk, at, sequence, last_reset_at, counter, *rest in lines.values_list(
        "account", *_LINE_COLUMNS, *Terms._fields, *OwnTerms._fields
    ):
        values, terms, own = rest[:terms_at], Terms(*rest[terms_at:own_at]), OwnTerms(*rest[own_at:])
        by_pk[pk].lines.append(UsageLine._make((at, sequence, last_reset_at, counter, terms, *values, own)))
    for ledger in ledgers:
        ledger.lines.sort(key=_in_order)


def by_account(times: Mapping[Any, int], lookup: str) -> Q:
    """A filter that compares each account's rows with a time of its own, so that one query serves all.

    For example, `by_account({7: 1000}, "at__gte")` finds account 7's rows with `at >= 1000`.
    """
    parts = (Q(account__in=pks, **{lookup: moment}) for moment, pks in group_by(times, times.get).items())
    return Q(Q(pk__in=[]), *parts, _connector=Q.OR)


def rows_of(model: Any, lock: bool) -> Any:
    return primary(model).select_for_update() if lock else primary(model)


def read_grants(ledgers: Sequence[UsageLedger]) -> None:
    """Fills in each ledger's grants and corrections. Its lines must have been read first."""
    if starts := [ledger.lines[0].at for ledger in ledgers if ledger.lines]:
        corrections = corrections_from(min(starts))
        for each in ledgers:
            each.corrections = corrections
    # Credits are spent only on the counter that is the customer's alone.
    by_owner = {
        (each.subject, each.limit_key): each for each in ledgers if each.tag == subject_tag(each.subject)
    }
    rows = primary(CreditGrant).filter(subject__in={subject for subject, _ in by_owner}).order_by("pk")
    columns = ("pk", "granted_at", "amount", "expires_at", "revoked_at")
    for subject, key, pk, granted_at, *rest in rows.values_list("subject", "limit_key", *columns):
        if ledger := by_owner.get((subject, key)):
            # Without USE_TZ, an hour comes twice in autumn. The later one cannot pay for earlier usage.
            ledger.grants.append(Grant(pk, round(to_milliseconds(granted_at.replace(fold=1))), *rest))


class RecordedUsage(NamedTuple):
    """What a ledger has on record for one counter, in the cycle that is current under some terms."""

    ledger: UsageLedger
    present: UsageLine  # an empty line that carries the time and the terms in question
    used: int  # it is below 0 while a refund waits for its charge to be written
    refunded: int

    @classmethod
    def of(cls, ledger: UsageLedger, present: UsageLine) -> "RecordedUsage":
        terms = present.terms
        lines = [line for line in ledger.lines if line.counter == present.counter and line.is_within(terms)]
        present = present._replace(
            last_reset_at=max([terms.period_start, *(each.last_reset_at for each in lines)])
        )
        counted = [line for line in lines if line.counts_towards(present)]
        return cls(
            ledger, present, sum(each.used for each in counted), sum(each.refunded for each in counted)
        )

    def with_totals(self, operation: Operation) -> Operation:
        """The operation, with the totals and ceiling that the store loads into the counter first."""
        ceiling = self.present.terms.amount
        if operation.quota.terms_id:
            balance = self.balance()
            # A soft quota with no cap has a ceiling only to tell a request that it has passed a threshold.
            ceiling = balance.allowance if self.present.terms.never_refuses else balance.ceiling
        total = LedgerTotal(max(self.used, 0), self.refunded, self.present.last_reset_at, ceiling)
        return operation._replace(quota=operation.quota._replace(ledger=total))

    @property
    def lacks_grants(self) -> bool:
        """Whether the request saw an uncommitted grant or revocation, which this read could not see."""
        seen, read = self.present.terms, with_every_grant(self.present, self.ledger.grants).terms
        return bool(self.ledger.subject) and (
            read.grants < seen.grants or read.ended_grants < seen.ended_grants
        )

    @property
    def is_outdated(self) -> bool:
        """Whether the counter has been used under other terms since."""
        later = (line for line in reversed(self.ledger.lines) if line.at > self.present.at)
        latest = next((line for line in later if line.counter == self.present.counter), self.present)
        return latest.terms != self.present.terms

    def balance(self, result: CounterResult | None = None) -> QuotaBalance:
        """The counter's balance by the ledger, or by both the ledger and the store's `result`.

        The store also counts what other workers have yet to write. That usage is given the present terms.
        """
        if result is None:
            return self.ledger.balance(self.present)
        present = self.present._replace(last_reset_at=result.last_reset_at)
        recorded = sum(line.used for line in self.ledger.lines if line.counts_towards(present))
        return self.ledger.balance(present._replace(used=result.used - result.held - recorded))
