"""bill(): who pays for what has been used. It is pure, and nothing else decides that."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from ..core.terms import Balance, Terms

LONGEST_DAY = 25 * 3_600_000


class Line(NamedTuple):
    """Consecutive use of one counter on one day, under one set of terms."""

    at: int
    sequence: int  # orders the lines that one worker began in one millisecond
    counts_from: int  # the counter's last reset before it; an earlier time than the period's start means none
    counter: str
    terms: Terms
    used: int = 0  # less refunds; it is below 0 while a refund waits for its charge to be written
    refunded: int = 0
    paid_by: str = ""  # "included", "credits" or "overage", where version 0.2.0 has billed it already
    day: date = date.min
    pk: int | None = None

    @property
    def position(self) -> tuple[int, int]:
        return self.at, self.sequence

    @property
    def order(self) -> tuple[int, int, int]:
        """One entry may have use from before a reset and from after it."""
        return self.at, self.sequence, self.counts_from

    @property
    def cycle(self) -> tuple[str, int, int, int]:
        """Lines of one cycle draw on one amount. A new period or a reset begins a new cycle."""
        start, end = self.terms.period_start, self.terms.period_end
        return self.counter, start, end, max(self.counts_from, start)

    def counts_towards(self, cycle: tuple[str, int, int, int]) -> bool:
        """After a change of the billing day, a line from the old period may lie inside the new one."""
        counter, start, end, counts_from = cycle
        is_inside = self.counter == counter and start <= self.at < end
        return is_inside and max(self.counts_from, start) == counts_from


class Grant(NamedTuple):
    at: int
    amount: int


@dataclass(slots=True)
class Split:
    """Who pays for a line. The four parts add up to what it used."""

    line: Line
    included: int = 0
    credits: int = 0
    overage: int = 0
    owed: int = 0
    drawn: int = 0  # from its cycle's amount, for itself and for what earlier lines owed


class Bill(NamedTuple):
    splits: list[Split]
    credits: int  # left
    owed: int  # and not forgiven


def bill(lines: Iterable[Line], grants: Sequence[Grant], credits_spent: int = 0) -> Bill:
    """Each line takes from the amount, then from credits, and the rest is overage or else is owed.

    Lines and grants come in order. `credits_spent` is what was spent before the first line.
    """
    splits: list[Split] = []
    debts: list[Split] = []
    credits, granted = -credits_spent, 0
    cycle, drawn, last_reset = None, 0, 0
    for line in (*lines, None):
        while granted < len(grants) and (line is None or _came_before(grants[granted], granted, line)):
            debts = [debt for debt in debts if _is_due(debt.line, grants[granted].at)]
            credits += grants[granted].amount
            credits -= _pay(debts, credits, "credits")
            granted += 1
        if line is None:
            break

        if line.cycle != cycle:
            cycle = line.cycle
            drawn = sum(each.drawn for each in _in_cycle(splits, cycle))
            if line.counts_from > line.terms.period_start:
                last_reset = max(last_reset, line.counts_from)
        split = Split(line)
        splits.append(split)
        if line.paid_by:
            setattr(split, line.paid_by, line.used)
            split.drawn = split.included
        else:
            used, left = max(line.used, 0), max(line.terms.amount - drawn, 0)
            if debts:
                debts = [debt for debt in debts if debt.owed and _outlasts(debt.line, line, last_reset)]
                split.drawn = 0 if line.terms.is_lifted else _pay(debts, left, "included")
            split.included = min(used, left - split.drawn)
            split.drawn += split.included
            split.credits = min(used - split.included, max(credits, 0))
            if rest := used - split.included - split.credits:
                split.overage, split.owed = (rest, 0) if line.terms.is_soft else (0, rest)
                debts += [split] if split.owed else []
        drawn += split.drawn
        credits -= split.credits
    return Bill(splits, max(credits, 0), sum(debt.owed for debt in debts))


def balance(lines: Sequence[Line], grants: Sequence[Grant], credits_spent: int, present: Line) -> Balance:
    """`present` has the terms of this moment, and any use that the lines lack."""
    present = present._replace(terms=present.terms._replace(grants=len(grants)))
    splits, credits, owed = bill([*lines, present], grants, credits_spent)
    own = _in_cycle(splits, present.cycle)
    return Balance(
        amount=present.terms.amount,
        used=sum(each.line.used for each in own),
        drawn=sum(each.drawn for each in own),
        credits=credits,
        credits_spent=sum(each.credits for each in own),
        overage=sum(each.overage for each in own),
        owed=owed,
    )


def _came_before(grant: Grant, index: int, line: Line) -> bool:
    """The line's count of grants settles it where clocks cannot.

    That count may include one that was rolled back, so it does not reach a grant from a later day.
    """
    return grant.at < line.at or (index < line.terms.grants and grant.at < line.at + LONGEST_DAY)


def _in_cycle(splits: Sequence[Split], cycle: tuple[str, int, int, int]) -> list[Split]:
    found, (_, start, _, _) = [], cycle
    for split in reversed(splits):
        if split.line.at < start:
            break
        if split.line.counts_towards(cycle):
            found.append(split)
    return found


def _is_due(debt: Line, moment: int) -> bool:
    """A new period forgives a debt, unless the amount was 0, since a prepaid plan sells nothing by period."""
    return moment < debt.terms.period_end or not debt.terms.amount


def _outlasts(debt: Line, line: Line, last_reset: int) -> bool:
    """Whether a debt still stands when a later line is billed. A reset forgives any."""
    if max(debt.counts_from, debt.terms.period_start) < last_reset and debt.at <= last_reset:
        return False
    is_cut_short = debt.counter == line.counter and debt.at < line.terms.period_start  # by a new billing day
    return _is_due(debt, debt.terms.period_end if is_cut_short else line.at)


def _pay(debts: Iterable[Split], funds: int, part: str) -> int:
    """Moves what is owed to that part, the oldest debt first. Returns how much it has moved."""
    paid = 0
    for debt in debts:
        amount = max(min(debt.owed, funds - paid), 0)
        setattr(debt, part, getattr(debt, part) + amount)
        debt.owed, paid = debt.owed - amount, paid + amount
    return paid
