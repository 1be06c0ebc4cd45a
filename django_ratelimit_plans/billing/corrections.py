"""Corrections: usage that was recorded under a wrong quota is billed under the right one.

A line never changes. A correction is a row of its own, which is applied each time that the bill is worked
out. So it also reaches usage that is written later, and it can be withdrawn.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from django.db.models.signals import post_delete, post_save

from ..core import clock
from ..core.algorithms import MAX_VALUE
from ..core.rates import MAX_AMOUNT
from ..core.terms import NEVER_SOFT, Terms
from ..models import Limit, Plan, UsageCorrection
from ..models.base import primary
from .bill import UsageLine


class Quota(NamedTuple):
    """The part of the terms that comes from a stored limit. `Quota()` stands for having no quota at all."""

    amount: int = MAX_VALUE
    per_seat: bool = False
    is_soft: bool = False
    max_overage: int | None = None

    def terms_for(self, line: UsageLine) -> Terms:
        """Returns the line's terms under this quota, keeping its own seats, override, cap and trial."""
        amount = min(self.amount * line.own.seats, MAX_AMOUNT) if self.per_seat else self.amount
        amount = line.terms.amount if line.own.has_override else max(amount, line.own.raised_to)
        is_soft = self.is_soft and line.own.own_cap != NEVER_SOFT
        caps = [cap for cap in (self.max_overage, line.own.own_cap) if cap is not None and is_soft]
        return line.terms._replace(amount=amount, is_soft=is_soft, max_overage=min(caps, default=None))


def connect() -> None:
    for model in (Plan, Limit):
        post_save.connect(_end_corrections, model)
        post_delete.connect(_end_corrections, model)


def _end_corrections(using: str, raw: bool = False, **kwargs: object) -> None:
    """Ends the corrections that reach into the future when a plan or a limit is edited.

    A correction runs a little past its undo, for workers that still have the wrong rules, but this edit may
    set the same terms on purpose.
    """
    if not raw:
        UsageCorrection.objects.using(using).filter(until__gt=clock.now()).update(until=clock.now())


def corrections_from(moment: int) -> list[UsageCorrection]:
    """Returns the corrections that may apply to usage at that time or later, the oldest first."""
    return list(primary(UsageCorrection).filter(until__gte=moment).order_by("pk"))


def corrected(lines: Collection[UsageLine], corrections: Sequence[UsageCorrection]) -> list[UsageLine]:
    """Returns the lines with their right terms. If several corrections fit a line, the latest one wins."""
    return [_corrected(line, corrections) for line in lines] if corrections else list(lines)


def _corrected(line: UsageLine, corrections: Sequence[UsageCorrection]) -> UsageLine:
    for each in () if line.paid_by or line.terms.is_lifted else reversed(corrections):
        is_same_quota = (line.counter, line.plan) == (each.counter, each.plan)
        is_covered = is_same_quota and each.since <= line.at <= each.until
        if is_covered and line.terms == Quota(*each.wrong).terms_for(line):
            right = Quota(*each.right)  # with no quota to replace, an override has no effect
            own = line.own._replace(has_override=line.own.has_override and right != Quota())
            return line._replace(terms=right.terms_for(line._replace(own=own)))
    return line
