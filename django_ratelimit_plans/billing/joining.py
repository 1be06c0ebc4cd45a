"""Joining two limits' billing records, as when a limit takes the name of a deleted one.

Billing's rows hold a limit's key, so a plain rename changes none of them. Only this module moves them.
"""

from ..models import (
    Checkpoint,
    CreditGrant,
    Limit,
    OverageCap,
    QuotaNotice,
    RenamedLimit,
    Statement,
    UsageAccount,
    UsageLine,
    Waiver,
)
from ..models.base import primary
from ..models.limits import spare_key, unused_keys
from ..quotas.ledger.ledgers import add_up
from ..quotas.ledger.writing import bill_again_from, save_checkpoints
from ..rules.names import NamesByKey


def follow_new_name(old: str, new: str) -> None:
    """After a rename, moves the records that are under an unused key of either name to the limit's key.

    The old name has a key of its own only if a decorator has that name, and keeps its counters.
    """
    for limit in primary(Limit).filter(name=new)[:1]:
        for key in (*unused_keys(old), *unused_keys(new)):
            _move(key, limit.key)


def _move(old: str, new: str) -> None:
    """Moves all billing records from one limit key to another."""
    # Saving each row tells the workers that have it cached.
    for grant in primary(CreditGrant).filter(limit_key=old):
        grant.limit_key = new
        grant.save()
    for cap in primary(OverageCap).filter(limit_key=old):
        if primary(OverageCap).filter(subject=cap.subject, limit_key=new).exists():
            cap.delete()
        else:
            cap.limit_key = new
            cap.save()
    accounts = primary(UsageAccount).exclude(subject="")
    for source in accounts.filter(limit_key=old, tag__in=accounts.filter(limit_key=new).values("tag")):
        _merge(source, accounts.select_for_update().get(tag=source.tag, limit_key=new))
    for rows in (accounts, primary(Statement), primary(Waiver), primary(QuotaNotice)):
        rows.filter(limit_key=old).update(limit_key=new)
    spare = spare_key(old, NamesByKey())
    if primary(RenamedLimit).filter(key=old).delete()[0]:  # a decorator of that name now has the name as key
        _move(spare, old)


def _merge(source: UsageAccount, target: UsageAccount) -> None:
    """Moves one account's lines to another, whose bill is then worked out again from the start."""
    primary(UsageLine).filter(account=source).update(account=target)
    checkpoints = primary(Checkpoint).filter(account__in=[source, target])
    pruned = add_up(checkpoints.filter(end=0).values_list("credits_spent", flat=True))
    checkpoints.delete()
    save_checkpoints([(target.pk, 0, pruned, None)])
    bill_again_from(0, [target.pk])
    source.delete()
