"""Granting and revoking prepaid credits, and setting a customer's own cap on overage.

This module only stores them. bill.py spends the credits and applies the cap.

A deleted user's grants stay, since past bills are worked out from them.
"""

import secrets
from collections.abc import Iterable
from contextlib import suppress

from django.db import IntegrityError
from django.db.models import Max, Sum

from ..core import clock
from ..core.algorithms import MAX_VALUE
from ..core.errors import StoreError
from ..core.operations import FORCE
from ..core.terms import grant_has_ended
from ..db.queries import write_despite_race, write_transaction
from ..db.times import local_day, to_aware, to_datetime
from ..db.writer import writer
from ..identity.caller import NamedCaller, is_key_of
from ..identity.named_caller import check_exists, check_is_no_member
from ..limiter.evaluation import Evaluation
from ..limiter.store_call import run_checks
from ..models import CreditGrant, Limit, OverageCap
from ..models.base import primary
from ..quotas.customer_limits import CustomerLimits
from ..quotas.history import HistoryQuery, current_ledgers
from ..quotas.ledger.ledgers import UsageLedger
from ..quotas.ledger.references import hash_of
from ..rules.names import check_name, evaluate_named, key_of, plan_is_unknown

MAX_GRANTED = MAX_VALUE // 2  # to one subject on one quota, ever


def grant(
    customer: NamedCaller,
    name: str,
    amount: int,
    reference: str | None,
    expires_at: int | None = None,
    author: str = "",
) -> bool:
    """Gives the customer credits on a quota. Returns False if the reference has been used before."""
    once = hash_of(reference) if reference else secrets.token_hex(16)
    key = key_of(name)
    earlier = primary(CreditGrant).filter(subject=customer.named.id, limit_key=key)
    if earlier.filter(once=once).exists():
        return False
    check_has_quota(customer, name, "credits")
    if expires_at is not None and expires_at <= clock.now():
        raise ValueError(f"These credits would have expired already, at {to_aware(expires_at)}.")
    if (earlier.aggregate(total=Sum("amount"))["total"] or 0) + amount > MAX_GRANTED:
        raise ValueError("With the earlier grants, that is too large to count exactly.")
    evaluation = evaluate_named(customer, name, can_retry=True)
    if not plan_is_unknown(customer, evaluation):
        _record_terms(evaluation)
    row = CreditGrant(
        subject=customer.named.id,
        limit_key=key,
        amount=amount,
        reference=reference or "",
        once=once,
        author=author,
        granted_at=to_datetime(clock.now()),
        expires_at=expires_at,
    )
    try:
        with write_transaction():
            row.save()
    except IntegrityError:  # the same webhook has arrived twice at once
        return False
    finally:
        writer.write_after_commit()
    return True


def find_grant(subject_id: str, name: str, reference: str) -> CreditGrant:
    grants = primary(CreditGrant).filter(subject=subject_id, limit_key=key_of(name))
    row: CreditGrant | None = grants.filter(once=hash_of(reference)).first()
    if row is None:
        check_name(name)
        raise ValueError(f"{subject_id} has no grant on {name!r} with the reference {reference!r}.")
    return row


def revoke(row: CreditGrant) -> int:
    """Ends the grant, and returns how much of it was unspent. That is 0 if it had ended already."""
    ledgers = current_ledgers(HistoryQuery(row.subject, row.limit_key, start=local_day(clock.now())))
    unspent = unspent_credits(ledgers).get(row.pk, row.amount)
    grants = primary(CreditGrant).filter(subject=row.subject, limit_key=row.limit_key)
    with write_transaction():
        row, now = grants.select_for_update().get(pk=row.pk), clock.now()
        if grant_has_ended(row, now):
            return 0
        # A request counts the grants that have ended, so revocations must have a clear order.
        row.revoked_at = max(now, grants.aggregate(last=Max("revoked_at", default=0))["last"] + 1)
        row.save()
    return unspent


def unspent_credits(ledgers: Iterable[UsageLedger]) -> dict[int, int]:
    """What is unspent of each grant, by its pk, whether or not it has ended.

    Grants on a quota that has had no usage are left out.
    """
    return {pk: left for ledger in ledgers for pk, left in ledger.bill().unspent.items()}


def _record_terms(evaluation: Evaluation) -> None:
    """Records the terms in force with a charge of 0, just before a grant.

    If an upgrade has paid a debt, the bill then sees that first, and does not take the debt from the new
    credits.
    """
    checks = [check.with_action(FORCE, 0) for check in evaluation.checks() if check.terms]
    with suppress(StoreError):  # the ledger gets the terms all the same
        if checks:
            run_checks(checks)


def check_has_quota(customer: NamedCaller, name: str, what: str) -> None:
    """Raises ValueError unless the customer has a counter of their own on a quota of that name.

    `what` names the feature that needs a quota, such as "credits", for the message.
    """
    check_name(name)
    check_exists(customer)
    customer_limits, subject = CustomerLimits(customer, name), customer.named
    stored = customer_limits.evaluation.book.stored
    own = [rule for rule in customer_limits.rules if rule.name == name and rule.spec and not rule.shadow]
    rule = next(iter(own or stored.by_name.get(name, [])), None)
    if rule is None or not (rule.algorithm == "quota" if own else name in stored.quota_windows):
        raise ValueError(f"The limit {name!r} is not a quota for {subject.id}, and only a quota has {what}.")
    check_is_no_member(customer, f"Only that can have {what}.")
    if not is_key_of(rule.per.text, subject):
        raise ValueError(
            f"The quota {name!r} counts per {rule.per.text}, so {subject.id} has no counter on it."
        )


def set_cap(customer: NamedCaller, name: str, amount: int | None) -> None:
    """Sets the customer's cap on overage, or removes it if `amount` is None.

    A cap is kept across plans, so a customer whose quota is hard at present can have one too.
    """
    key = key_of(name)
    rows = primary(OverageCap).filter(subject=customer.named.id, limit_key=key)
    if amount is None:
        if not rows.delete()[0]:  # its limit may have been deleted
            check_name(name)
        return
    check_has_quota(customer, name, "overage")
    if not primary(Limit).filter(name=name, mode="soft").exists():
        raise ValueError(f"The quota {name!r} is soft on no plan, so it has no overage to cap.")

    def write() -> None:
        row = rows.first() or OverageCap(subject=customer.named.id, limit_key=key)
        if row.amount != amount:
            row.amount = amount
            row.save()

    write_despite_race(write)
