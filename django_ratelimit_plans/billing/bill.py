"""bill(): who pays for the usage on each line. It is pure, and nothing else decides that.

For example, a soft quota has an amount of 100 and a cap of 20 on overage, and the customer has 30 credits.
A line that used 160 is split into 100 included, 30 of credits, 20 of overage and 10 owed. A later grant or
a larger amount can still pay what is owed.
"""

from bisect import insort
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from ..core.algorithms import MAX_VALUE
from ..core.terms import NO_OWN_TERMS, OwnTerms, QuotaBalance, Terms, grant_has_ended

# Credits spent, by the grant's pk.
Spent = Mapping[int, int]
ANY_GRANT = 0  # in place of a pk, since version 0.2.0 did not say which grant it spent
LONGEST_DAY = 25 * 3_600_000  # in milliseconds, on the day that summer time ends


class Grant(NamedTuple):
    """A CreditGrant row, as bill() needs it. Times are in milliseconds."""

    pk: int
    at: int
    amount: int
    expires_at: int | None = None
    revoked_at: int | None = None

    @property
    def ends_at(self) -> int | None:
        """When the grant ends, if ever. A revocation wins, since only an unexpired grant can be revoked."""
        return self.revoked_at or self.expires_at


class CreditPool:
    """What is left of each grant, as bill() goes through the lines."""

    def __init__(self, spent_before: Spent) -> None:
        self._spent_before = spent_before
        self._order: list[tuple[int, int]] = []  # the expiry and pk of each that can be spent, soonest first
        self._shortfall = 0
        self.unspent: dict[int, int] = {}  # by pk, of grants that have ended too
        self.left = 0
        self.take_from_any(spent_before.get(ANY_GRANT, 0))

    def add(self, grant: Grant) -> None:
        self._add(grant.pk, grant.amount - self._spent_before.get(grant.pk, 0), grant.expires_at)

    def end(self, grant: Grant) -> None:
        if (place := (grant.expires_at or MAX_VALUE, grant.pk)) in self._order:
            self._order.remove(place)
            self.left -= self.unspent[grant.pk]

    def take(self, wanted: int) -> dict[int, int]:
        """Spends up to `wanted`, from the grants that expire soonest. Returns the amounts by grant pk."""
        taken = {}
        while wanted and self._order:
            _, pk = self._order[0]
            taken[pk] = amount = min(wanted, self.unspent[pk])
            self.unspent[pk] -= amount
            self.left, wanted = self.left - amount, wanted - amount
            if not self.unspent[pk]:
                del self._order[0]
        return taken

    def take_from_any(self, amount: int) -> None:
        """Spends credits that version 0.2.0 has billed, without saying from which grant.

        That version could overspend. The shortfall is taken from the next grant.
        """
        owing, self._shortfall = self._shortfall + amount, 0
        if owing < 0:  # a refund
            self._add(ANY_GRANT, -owing, None)
        elif owing:
            self._shortfall = owing - sum(self.take(owing).values())

    def _add(self, pk: int, amount: int, expires_at: int | None) -> None:
        if amount > 0 and not self.unspent.get(pk):
            insort(self._order, (expires_at or MAX_VALUE, pk))
        self.unspent[pk] = self.unspent.get(pk, 0) + max(amount, 0)
        self.left += max(amount, 0)
        if self._shortfall:
            self.take_from_any(0)


class UsageLine(NamedTuple):
    """A stretch of usage of one counter on one day, under one set of terms. models.UsageLine stores it."""

    at: int
    sequence: int  # orders the lines that one worker began in one millisecond
    # The counter's last reset before the line. A time before the period's start means that there was none.
    last_reset_at: int
    counter: str
    terms: Terms
    used: int = 0  # less refunds; it is below 0 while a refund waits for its charge to be written
    refunded: int = 0
    paid_by: str = ""  # "included", "credits" or "overage", where version 0.2.0 has billed it already
    day: date = date.min
    pk: int = 0  # it is negative for a line that is only in memory
    plan: str = ""  # the customer's, by which a statement's overage is priced
    payer: str = ""  # whose billing periods it follows, if not its subject's: a member has the organisation's
    own: OwnTerms = NO_OWN_TERMS  # only corrections.py reads this

    @property
    def position(self) -> tuple[int, int]:
        return self.at, self.sequence

    @property
    def order(self) -> tuple[int, int, int]:
        """The key that sorts lines. One note may give two lines, one before a reset and one after it."""
        return self.at, self.sequence, self.last_reset_at

    @property
    def cycle(self) -> tuple[str, int, int, int]:
        """Lines of one cycle draw on one amount. A new period or a reset begins a new cycle."""
        start, end = self.terms.period_start, self.terms.period_end
        return self.counter, start, end, max(self.last_reset_at, start)

    def is_within(self, terms: Terms) -> bool:
        """Whether the line is inside the terms' period.

        After a change of the billing day, a line from the old period may lie inside the new one.
        """
        is_before = terms.is_anchored and self.is_just_before(terms.period_start)
        return terms.period_start <= self.at < terms.period_end and not is_before

    def is_just_before(self, anchor: int) -> bool:
        """Whether the line began in the very millisecond of a new anchor, but before the anchor was set."""
        return self.at == anchor > self.terms.period_start

    def counts_towards(self, other: "UsageLine") -> bool:
        """Whether this line draws on the amount of the other line's cycle."""
        start = other.terms.period_start
        is_same_count = max(self.last_reset_at, start) == max(other.last_reset_at, start)
        return self.counter == other.counter and is_same_count and self.is_within(other.terms)


@dataclass(slots=True)
class Split:
    """Who pays for a line. The four parts add up to what it used."""

    line: UsageLine
    included: int = 0
    credits: int = 0
    overage: int = 0
    owed: int = 0
    drawn: int = 0  # from its cycle's amount, for itself and for what earlier lines owed
    spent: tuple[tuple[int, int], ...] = ()  # its credits, as pairs of a grant's pk and an amount

    def pay_with(self, credits: CreditPool, wanted: int) -> int:
        """Returns how much the credits have paid."""
        taken = credits.take(wanted)
        self.spent += tuple(taken.items())
        self.credits += (paid := sum(taken.values()))
        return paid


class Bill(NamedTuple):
    splits: list[Split]
    credits: int  # left
    owed: int  # and not forgiven
    unspent: dict[int, int]  # of each grant, by its pk, whether or not it has ended


def bill(lines: Iterable[UsageLine], grants: Sequence[Grant], spent_before: Spent) -> Bill:
    """Splits each line: first the amount pays, then credits, then overage up to the cap. The rest is owed.

    Lines and grants must be in order of time. `spent_before` has the credits spent before the first line.
    """
    splits: list[Split] = []
    debts: list[Split] = []
    credits, ending = CreditPool(spent_before), _in_order_of_ending(grants)
    granted = ended = 0
    cycle, drawn, overage, last_reset = None, 0, 0, 0
    for line in (*lines, None):  # the last pass adds the grants that came after every line
        # Each grant made before this line joins the pool, and first pays what earlier lines owe.
        while granted < len(grants) and (
            line is None or _came_before(grants[granted].at, line, granted < line.terms.grants)
        ):
            credits.add(grants[granted])
            debts = [debt for debt in debts if _is_due(debt.line, grants[granted].at)]
            for debt in debts:
                debt.owed -= debt.pay_with(credits, debt.owed)
            granted += 1
        if line is None:
            break
        while ended < len(ending) and _came_before(ending[ended][0], line, ended < line.terms.ended_grants):
            credits.end(ending[ended][1])
            ended += 1

        if line.cycle != cycle:  # find how much of this cycle's amount and of its period's cap is gone
            cycle, earlier = line.cycle, _in_period(splits, line.terms)
            drawn = sum(each.drawn for each in earlier if each.line.counts_towards(line))
            overage = sum(each.overage for each in earlier)  # a reset does not renew the cap
            if line.last_reset_at > line.terms.period_start:
                last_reset = max(last_reset, line.last_reset_at)
        split = Split(line)
        splits.append(split)
        if line.paid_by:  # who pays is settled already
            setattr(split, line.paid_by, line.used)
            split.drawn = split.included
            if split.credits:
                split.spent = ((ANY_GRANT, split.credits),)
                credits.take_from_any(split.credits)
        else:
            used, left = max(line.used, 0), max(line.terms.amount - drawn, 0)
            if debts:
                debts = [debt for debt in debts if debt.owed and _outlasts(debt.line, line, last_reset)]
                split.drawn = 0 if line.terms.is_lifted else _pay_from_amount(debts, left)
            split.included = min(used, left - split.drawn)
            split.drawn += split.included
            if rest := used - split.included:
                rest -= split.pay_with(credits, rest)
                split.overage = rest if line.terms.never_refuses else min(rest, _under_cap(line, overage))
                split.owed = rest - split.overage
                debts += [split] if split.owed else []
        drawn, overage = drawn + split.drawn, overage + split.overage
    return Bill(splits, credits.left, sum(debt.owed for debt in debts), credits.unspent)


def balance(
    lines: Sequence[UsageLine], grants: Sequence[Grant], spent_before: Spent, present: UsageLine
) -> QuotaBalance:
    """Where a counter stands after the lines. `present` has this moment's terms, and any usage they lack."""
    seen, present = present.terms, with_every_grant(present, grants)
    splits, credits, owed, _ = bill([*lines, present], grants, spent_before)
    of_period = _in_period(splits, present.terms)
    own = [each for each in of_period if each.line.counts_towards(present)]
    # A higher cap pays no debt, so only a debt under these very terms keeps room from the counter.
    overdrawn = sum(each.owed for each in own if each.line.terms == seen or each.line is present)
    return QuotaBalance(
        amount=present.terms.amount,
        used=sum(each.line.used for each in own),
        drawn=sum(each.drawn for each in own),
        credits=credits,
        credits_spent=sum(each.credits for each in own),
        overage=sum(each.overage for each in own),
        owed=owed,
        overdrawn=overdrawn if seen.is_soft else owed,
        overage_left=_under_cap(present, sum(each.overage for each in of_period)),
    )


def with_every_grant(present: UsageLine, grants: Sequence[Grant]) -> UsageLine:
    """The line as if its request had seen every one of the grants, and each that has ended."""
    ended = sum(grant_has_ended(grant, present.at) for grant in grants)
    return present._replace(terms=present.terms._replace(grants=len(grants), ended_grants=ended))


def _in_order_of_ending(grants: Sequence[Grant]) -> list[tuple[int, Grant]]:
    """The grants that end, each with its time, soonest first.

    Within one millisecond an expiry comes before a revocation, since all usage in it has seen the expiry.
    """
    ending = [(grant.ends_at, grant) for grant in grants if grant.ends_at]
    return sorted(ending, key=lambda each: (each[0], bool(each[1].revoked_at)))


def _came_before(moment: int, line: UsageLine, is_counted: bool) -> bool:
    """Whether a grant was made, or ended, before the line.

    Workers' clocks differ, so an event with a later time also counts if the line's request had seen it
    (`is_counted`). The request's count may include a grant that was rolled back, so this reaches only a
    day ahead.
    """
    return moment < line.at or (is_counted and moment < line.at + LONGEST_DAY)


def _in_period(splits: Sequence[Split], terms: Terms) -> list[Split]:
    found = []
    for split in reversed(splits):
        if split.line.at < terms.period_start:
            break
        if split.line.is_within(terms):
            found.append(split)
    return found


def _under_cap(line: UsageLine, overage_so_far: int) -> int:
    return max((line.terms.max_overage or 0) - overage_so_far, 0)


def _is_due(debt: UsageLine, moment: int) -> bool:
    """Whether a debt still stands at that moment.

    A new period forgives a debt, unless the amount was 0: a prepaid plan sells nothing by the period.
    """
    return moment < debt.terms.period_end or not debt.terms.amount


def _outlasts(debt: UsageLine, line: UsageLine, last_reset: int) -> bool:
    """Whether a debt still stands when a later line is billed. A reset forgives any."""
    if max(debt.last_reset_at, debt.terms.period_start) < last_reset and debt.at <= last_reset:
        return False
    is_cut_short = debt.counter == line.counter and not debt.is_within(line.terms)  # by a new billing day
    return _is_due(debt, debt.terms.period_end if is_cut_short else line.at)


def _pay_from_amount(debts: Iterable[Split], left: int) -> int:
    """Pays debts from what is `left` of the amount, the oldest first. Returns how much has been paid."""
    paid = 0
    for debt in debts:
        amount = min(debt.owed, left - paid)
        debt.included, debt.owed, paid = debt.included + amount, debt.owed - amount, paid + amount
    return paid


@dataclass(slots=True)
class Totals:
    """The sum of several splits, as for a day or a billing period."""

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
