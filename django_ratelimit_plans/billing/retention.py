"""Deleting old usage lines. What they spent of credits is kept, so that no balance changes."""

from django.db.models import Exists, OuterRef

from ..core import clock
from ..core.rates import DAY
from ..db.queries import write_transaction
from ..db.retention import USAGE_DAYS
from ..db.rows import BATCH_SIZE
from ..models import Checkpoint, UsageAccount, UsageLine
from ..models.base import primary
from .accounts import accounts_of, read_grants, read_lines


def prune_lines() -> int:
    """Only whole periods go. Returns how many lines were deleted."""
    cutoff, deleted, last = clock.now() - USAGE_DAYS * DAY * 1000, 0, 0
    old_lines = primary(UsageLine).filter(account=OuterRef("pk"), at__lt=cutoff, period_end__lte=cutoff)
    due = primary(UsageAccount).filter(Exists(old_lines)).order_by("pk").values_list("pk", flat=True)
    while pks := list(due.filter(pk__gt=last)[: BATCH_SIZE // 4]):
        with write_transaction():
            deleted += _prune(pks, cutoff)
        last = pks[-1]
    return deleted


def _prune(pks: list[int], cutoff: int) -> int:
    rows = primary(UsageAccount).select_for_update().filter(pk__in=pks).order_by("tag", "name")
    accounts, deleted = accounts_of(rows), 0
    read_lines(accounts, dict.fromkeys(pks, 0))
    read_grants(accounts)
    for account in accounts:
        if checkpoint := account.checkpoint(cutoff):
            end, credits_spent = checkpoint
            deleted += primary(UsageLine).filter(account=account.pk, at__lt=end).delete()[0]
            primary(Checkpoint).filter(account=account.pk, end__lte=end).delete()
            if credits_spent:
                primary(Checkpoint).create(
                    account_id=account.pk, end=0, credits_spent=[*credits_spent.items()]
                )
            elif account.lines[-1].at < end:
                primary(UsageAccount).filter(pk=account.pk).delete()
    return deleted
