"""Corrections: use that was recorded under a wrong quota gets the terms of the right one.

A correction is a stored fact. It changes the lines that the ledger has, and those that come later: from a
journal, from a worker that still had the wrong rules, or as a refund or a settlement. It is safe to repeat.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from django.db.models import Q
from django.db.models.signals import post_delete, post_save

from ..core import clock
from ..core.algorithms import MAX_VALUE
from ..core.rates import MAX_AMOUNT
from ..db.queries import write_transaction
from ..db.rows import BATCH_SIZE, replace_rows
from ..models import Checkpoint, Limit, Plan, UsageAccount, UsageCorrection, UsageLine
from ..models.base import primary
from .bill import Line
from .entries import Entry

Recorded = TypeVar("Recorded", Line, Entry, UsageLine)
_CORRECTED = ("amount", "is_soft", "max_overage")


class Quota(NamedTuple):
    """What a stored limit puts into the terms. With no values, it is no quota at all."""

    amount: int = MAX_VALUE
    per_seat: bool = False
    is_soft: bool = False
    max_overage: int | None = None

    def terms_for(self, use: Recorded, recorded_amount: int) -> tuple[int, bool, int | None]:
        """The amount, whether it is soft, and the cap, given what was the customer's own at that time."""
        amount = min(self.amount * use.seats, MAX_AMOUNT) if self.per_seat else self.amount
        caps = [cap for cap in (self.max_overage, use.own_cap) if cap is not None and self.is_soft]
        return recorded_amount if use.has_override else amount, self.is_soft, min(caps, default=None)


def connect() -> None:
    for model in (Plan, Limit):
        post_save.connect(_end_corrections, model)
        post_delete.connect(_end_corrections, model)


def _end_corrections(using: str, **kwargs: object) -> None:
    """The latest reaches a little into the future, but not past an edit that may mean those very terms."""
    UsageCorrection.objects.using(using).filter(until__gt=clock.now()).update(until=clock.now())


def corrections_from(moment: int) -> list[UsageCorrection]:
    """Those that may apply to use at that time or later."""
    return list(primary(UsageCorrection).filter(until__gte=moment).order_by("pk"))


def corrected(use: Recorded, corrections: Iterable[UsageCorrection]) -> dict[str, Any]:
    """The terms that change, if any do."""
    recorded: Any = getattr(use, "terms", use)
    terms = found = tuple(getattr(recorded, name) for name in _CORRECTED)
    for each in () if use.paid_by or recorded.is_lifted else corrections:
        is_covered = (use.counter, use.plan) == (
            each.counter,
            each.plan,
        ) and each.since <= use.at <= each.until
        if is_covered and terms == Quota(*each.wrong).terms_for(use, terms[0]):
            terms = Quota(*each.right).terms_for(use, terms[0])
    return {} if terms == found else dict(zip(_CORRECTED, terms, strict=True))


def lines_under(corrections: Sequence[UsageCorrection]) -> Any:
    """The stored lines that they may change."""
    quotas = {(each.counter, each.plan) for each in corrections}
    any_of = Q(*(Q(counter=counter, plan=plan) for counter, plan in quotas), _connector=Q.OR)
    span = min(each.since for each in corrections), max(each.until for each in corrections)
    return primary(UsageLine).filter(any_of, at__range=span)


def correct_stored_lines(corrections: Sequence[UsageCorrection], tags: Collection[str] | None = None) -> None:
    """A few accounts at a time, so that workers can go on writing."""
    lines = lines_under(corrections)
    own = lines if tags is None else lines.filter(account__tag__in=tags)
    for pks in in_batches(sorted(own.values_list("account", flat=True).distinct())):
        with write_transaction():
            accounts = primary(UsageAccount).filter(pk__in=pks)
            list(accounts.select_for_update().order_by("tag", "name").values_list("pk"))
            changed = []
            for line in lines.filter(account__in=pks):
                if terms := corrected(line, corrections):
                    vars(line).update(terms)
                    changed.append(line)
            if changed:
                replace_rows(changed, ["id"], _CORRECTED)
                # As for use that comes late, the bill and its statements are worked out again from there.
                start, owners = (
                    min(each.period_start for each in changed),
                    {each.account_id for each in changed},
                )
                primary(Checkpoint).filter(account__in=owners, end__gt=start).delete()
                accounts.filter(pk__in=owners, stated_until__gt=start).update(stated_until=start)


def in_batches(items: Iterable[Any]) -> Iterator[list[Any]]:
    rest = iter(items)
    while some := list(islice(rest, BATCH_SIZE // 4)):
        yield some
