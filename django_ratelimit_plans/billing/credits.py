"""Granting prepaid credits. bill.py says how they are spent."""

import secrets
from contextlib import suppress
from hashlib import sha256

from django.db import IntegrityError
from django.db.models import Sum

from ..core import clock
from ..core.algorithms import MAX_VALUE
from ..core.errors import StoreError
from ..core.operations import FORCE
from ..core.subjects import is_user_id
from ..db.queries import write_transaction
from ..db.times import to_datetime
from ..db.writer import writer
from ..identity.caller import NamedCaller, is_key_of
from ..identity.subjects import find_user
from ..limiter.store_call import run_checks
from ..models import CreditGrant
from ..models.base import primary
from ..rules.everywhere import check_name, plan_is_unknown
from .standing import Standing

MAX_GRANTED = MAX_VALUE // 2  # to one subject on one quota, ever
MAX_REFERENCE = 255


def grant(customer: NamedCaller, name: str, amount: int, reference: str | None, author: str = "") -> bool:
    """Returns False if the reference has been used before."""
    if reference is not None and not (
        reference.strip() and reference.isprintable() and len(reference) <= MAX_REFERENCE
    ):
        raise ValueError("A reference is a line of 1 to 255 characters, such as the id of a payment.")
    once = sha256(reference.strip().encode()).hexdigest() if reference else secrets.token_hex(16)
    earlier = primary(CreditGrant).filter(subject=customer.named.id, name=name)
    if earlier.filter(once=once).exists():
        return False
    check_can_spend_credits(customer, name)
    if (earlier.aggregate(total=Sum("amount"))["total"] or 0) + amount > MAX_GRANTED:
        raise ValueError("With the earlier grants, that is too large to count exactly.")
    standing = Standing(customer)
    if not plan_is_unknown(customer, standing.evaluation):
        _note_terms(standing, name)
    row = CreditGrant(
        subject=customer.named.id,
        name=name,
        amount=amount,
        reference=(reference or "").strip(),
        once=once,
        author=author,
        granted_at=to_datetime(clock.now()),
    )
    try:
        with write_transaction():
            row.save()
    except IntegrityError:  # the same webhook has arrived twice at once
        return False
    finally:
        writer.write_after_commit()
    return True


def check_can_spend_credits(customer: NamedCaller, name: str) -> None:
    """Raises ValueError if the customer could never spend credits on that name."""
    check_name(name)
    standing, subject = Standing(customer), customer.named
    if is_user_id(subject.id) and not (customer.user or find_user(subject.id)):
        raise ValueError(f"There is no {subject.id}.")
    stored = standing.evaluation.book.stored
    own = [rule for rule in standing.rules if rule.name == name and rule.spec and not rule.shadow]
    rule = next(iter(own or stored.by_name.get(name, [])), None)
    if rule is None or not (rule.algorithm == "quota" if own else name in stored.quota_windows):
        raise ValueError(f"The limit {name!r} is not a quota for {subject.id}, and only a quota has credits.")
    if customer.subject.id != subject.id and not customer.has_own_allowance:
        raise ValueError(
            f"{subject.id} spends the allowance of {customer.subject.id}. Grant the credits to that."
        )
    if not is_key_of(rule.per.text, subject):
        raise ValueError(
            f"The quota {name!r} counts per {rule.per.text}, so {subject.id} has no counter on it."
        )


def _note_terms(standing: Standing, name: str) -> None:
    """Records the terms in force, so that a debt which an upgrade has paid is not taken from credits."""
    limits = [each for each in standing.evaluation.limit_set.limits if each.terms and each.rule.name == name]
    checks = [check.with_action(FORCE, 0) for check in standing.evaluation.checks(limits)]
    with suppress(StoreError):  # they are recorded all the same
        if checks:
            run_checks(checks)
