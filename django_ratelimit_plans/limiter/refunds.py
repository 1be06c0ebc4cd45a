"""Giving back what checks took."""

from collections.abc import Sequence
from contextlib import suppress

from .. import stores
from ..core.errors import StoreError
from .check import Check
from .store_call import run_checks


def refund(checks: Sequence[Check], keep: int = 0) -> list[Check]:
    """Gives back what each check took, but for `keep`. Returns the refunds that were made.

    If the store has failed since a charge, that charge stays until it expires, unless it is a quota's.
    """
    owed, made = [], []
    for check in checks:
        if (amount := check.charged - keep) > 0:
            check.charged = keep
            owed.append(check.refund(amount))
    while owed:
        # One call goes to one store, and can name each counter only once.
        run = store_of(owed[0])
        batch = list({each.key: each for each in owed if store_of(each) is run}.values())
        owed = [each for each in owed if each not in batch]
        with suppress(StoreError):
            run_checks(batch, run)
            made += batch
    return made


def store_of(check: Check) -> stores.Run:
    return stores.run_on_fallback if check.from_fallback else stores.run_without_fallback
