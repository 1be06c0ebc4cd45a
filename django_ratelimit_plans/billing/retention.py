"""Deleting old usage lines. What they spent of credits is kept, so that no balance changes."""

from django.db.models import Exists, OuterRef

from ..core import clock
from ..core.rates import DAY
from ..db.queries import write_transaction
from ..db.retention import USAGE_DAYS
from ..db.rows import BATCH_SIZE
from ..models import Checkpoint, UsageAccount, UsageLine
from ..models.base import primary
from .accounts import accounts_of, by_account, read_grants, read_lines
from .ledger import save_checkpoints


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
    """It goes by the lines and grants from before the cutoff. A debt that was open then keeps its lines."""
    accounts = accounts_of(
        primary(UsageAccount).select_for_update().filter(pk__in=pks).order_by("tag", "limit_key")
    )
    read_lines(accounts, dict.fromkeys(pks, 0), until=cutoff)
    read_grants(accounts)
    for account in accounts:
        account.grants = [grant for grant in account.grants if grant.at < cutoff]
    checkpoints = {each.pk: checkpoint for each in accounts if (checkpoint := each.checkpoint(cutoff))}
    ends = {pk: end for pk, (end, _) in checkpoints.items()}
    deleted: int = primary(UsageLine).filter(by_account(ends, "at__lt")).delete()[0]
    primary(Checkpoint).filter(by_account(ends, "end__lte")).delete()
    save_checkpoints((pk, 0, spent) for pk, (_, spent) in checkpoints.items() if spent)
    without_credits = [pk for pk, (_, spent) in checkpoints.items() if not spent]
    primary(UsageAccount).filter(pk__in=without_credits, usageline=None).delete()
    return deleted
