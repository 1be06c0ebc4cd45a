"""waive(): taking overage off what is invoiced. The usage, and the bill's split of it, stay as they are.

This module chooses which overage a waiver covers, and stores that. period_bills.py turns it into an
adjustment on the next statement.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from ..core import clock
from ..db.queries import write_transaction
from ..identity.caller import NamedCaller
from ..identity.named_caller import check_is_no_member
from ..models import UsageAccount, Waiver
from ..models.base import primary
from ..quotas.history import unwritten_usage
from ..quotas.ledger.ledgers import ledgers_of
from ..quotas.ledger.references import hash_of
from ..quotas.ledger.writing import update_accounts
from ..rules.names import check_name, key_of
from .period_bills import PeriodBill, WaivedPart, period_bills
from .statements import despite_deadlock, lock_and_read, write_pending


def waive(customer: NamedCaller, name: str, amount: int, reference: str, reason: str, author: str) -> bool:
    """Returns False if the reference has been used before."""
    return despite_deadlock(partial(_waive, customer, name, amount, reference, reason, author))


def _waive(customer: NamedCaller, name: str, amount: int, reference: str, reason: str, author: str) -> bool:
    subject_id, once = customer.named.id, hash_of(reference)
    owner = {"subject": subject_id, "limit_key": key_of(name)}
    write_pending(unwritten_usage(subject_id)[0], [subject_id])
    with write_transaction():
        # The locks make two waivers take turns, and a waiver and the closing of a period too.
        ledgers = lock_and_read(ledgers_of(primary(UsageAccount).filter(**owner)), since=0)
        if primary(Waiver).select_for_update().filter(**owner, once=once).exists():
            return False
        bills = [each for _, some in period_bills(ledgers, lock=True) for each in some]
        if amount > (most := sum(each.waivable.total() for each in bills)):
            if not ledgers:
                check_name(name)
                check_is_no_member(customer, "Only that can have overage.")
            raise ValueError(
                f"{subject_id} has {most:,} of overage on {name!r} that is not yet waived, "
                f"which is less than {amount:,}."
            )
        parts = _latest_overage(bills, amount)
        texts = {"reference": reference, "reason": reason, "author": author}
        primary(Waiver).create(**owner, **texts, once=once, at=clock.now(), amount=amount, parts=parts)
        # As after late usage, the next statements() then looks at these accounts.
        update_accounts(
            (each, {"stated_until": min(each.stated_until, parts[-1].moment)}) for each in ledgers
        )
    return True


def _latest_overage(bills: Sequence[PeriodBill], wanted: int) -> list[WaivedPart]:
    """The latest `wanted` of the overage that is not yet waived, the latest first."""
    parts = []
    for bill in reversed(bills):
        left, of_lines = bill.waivable, Counter[tuple[int, str]]()
        for moment, split in sorted(bill.splits, key=lambda each: each[1].line.order, reverse=True):
            of_lines[moment, split.line.plan] += split.overage
        for (moment, plan), overage in (of_lines - bill.waived).items():
            if amount := min(overage, left[plan], wanted):
                parts.append(WaivedPart(moment, plan, amount))
                left[plan], wanted = left[plan] - amount, wanted - amount
    return parts
