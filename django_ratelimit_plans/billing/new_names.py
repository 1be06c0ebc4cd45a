"""A limit's new name takes its accounts, grants, caps, statements and notices along."""

from functools import partial

from ..db.queries import after_commit, write_transaction
from ..models import (
    Checkpoint,
    CreditGrant,
    Limit,
    OverageCap,
    QuotaNotice,
    Statement,
    UsageAccount,
    UsageLine,
)
from ..models.base import primary
from ..rules import renaming
from .accounts import add_up


def connect() -> None:
    renaming.followers.append(_follow_new_name)


def _follow_new_name(old: str, new: str) -> None:
    for grant in primary(CreditGrant).filter(name=old):  # saving each tells the workers that have it cached
        grant.name = new
        grant.save()
    for cap in primary(OverageCap).filter(name=old):
        primary(OverageCap).filter(subject=cap.subject, name=new).delete()  # of an earlier limit of that name
        cap.name = new
        cap.save()
    primary(QuotaNotice).filter(name=old).update(name=new)
    rename_accounts(old, new)
    # Until the commit, workers may open accounts under the old name. ledger.py looks for those that they
    # open too late for this.
    after_commit(partial(_rename_stragglers, old, new))


def _rename_stragglers(old: str, new: str) -> None:
    if not primary(Limit).filter(name=old).exists():
        rename_accounts(old, new)


def rename_accounts(old: str, new: str) -> None:
    """A customer who has an account of the new name already gets the lines of both in that one."""
    if old == new:  # the limit has been renamed back
        return
    accounts = primary(UsageAccount).exclude(subject="")
    with write_transaction():
        for source in accounts.filter(name=old, tag__in=accounts.filter(name=new).values("tag")):
            both = accounts.select_for_update().filter(tag=source.tag, name__in=[old, new])
            target = next(each for each in both if each.name == new)
            primary(UsageLine).filter(account=source).update(account=target)
            checkpoints = primary(Checkpoint).filter(account__in=[source, target])
            pruned = add_up(checkpoints.filter(end=0).values_list("credits_spent", flat=True))
            checkpoints.delete()
            primary(Checkpoint).create(account=target, end=0, credits_spent=[*pruned.items()])
            both.update(stated_until=0)
            source.delete()
        accounts.filter(name=old).update(name=new)
        primary(Statement).filter(name=old).update(name=new)
