"""Giving back a charge that spending.py has made in parts.

While the charge stood, others may have been pushed past the period's amount by it. So a refund takes from
overage first and then from credits, whoever was charged those. Otherwise a customer would pay for them while
some of the amount was unused.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from .. import stores
from ..core.algorithms import MAX_VALUE
from ..core.errors import StoreError
from ..core.operations import PEEK
from ..db.queries import SafeQuery
from ..db.times import local_day
from ..metering.history import used_by_day
from .check import Check
from .quota_parts import ALLOWANCE, BALANCE, CREDITS, MAX_TRIES, OVERAGE, only_if_used, room_in, used_of
from .store_call import run_as_given

Parts = Mapping[str, Check]
Shares = dict[str, int]  # by the part's name

_query = SafeQuery("Cannot read the quota ledger, so a refund goes by its own charge alone.")


def refund_in_parts(check: Check, amount: int, run: stores.Run) -> list[Check]:
    """Returns the refunds that were made."""
    charged = check.parts
    own = _divide(amount, {name: part.charged for name, part in charged.items()})
    for name, part in charged.items():
        part.charged -= own[name]

    with suppress(StoreError):  # the ledger has the refund all the same
        seen = _read_in_same_period(charged, run)
        for _ in range(MAX_TRIES):
            if seen is None:
                break
            shares = _divide(amount, _refundable(charged, seen, own))
            refunds = _refunds(charged, shares, seen)
            if run_as_given(list(refunds.values()), run):
                check.credits_left += shares[CREDITS]
                return list(refunds.values())
            seen = refunds  # the refusal says what the counters hold now

        refunds = _refunds(charged, _divide(amount, _still_in_ledger(charged, own)), None)
        run_as_given(list(refunds.values()), run)
        return list(refunds.values())
    return []


def _divide(amount: int, most: Mapping[str, int]) -> Shares:
    overage = min(amount, most.get(OVERAGE, 0))
    credits = min(amount - overage, most.get(CREDITS, 0))
    return {OVERAGE: overage, CREDITS: credits, BALANCE: credits, ALLOWANCE: amount - overage - credits}


def _read_in_same_period(charged: Parts, run: stores.Run) -> Parts | None:
    """The counters as they are now. None if they no longer hold the charge, or cannot be read."""
    current = {name: only_if_used(part.with_action(PEEK, 0)) for name, part in charged.items()}
    try:
        run_as_given(list(current.values()), run)
    except StoreError:
        return None
    then, now = charged[ALLOWANCE].result, current[ALLOWANCE].result
    return current if (then.at + then.reset, then.reset_at) == (now.at + now.reset, now.reset_at) else None


def _refundable(charged: Parts, current: Parts, own: Shares) -> Shares:
    """What was spent before an upgrade stays spent, so others' shares are taken only if they are recent."""
    spent = {name: used_of(current.get(name)) for name in (OVERAGE, CREDITS)}
    others_have_moved = any(used != used_of(charged.get(name)) for name, used in spent.items())
    if others_have_moved and not room_in(current[ALLOWANCE]):
        return spent
    return {name: min(used, own[name]) for name, used in spent.items()}


def _still_in_ledger(charged: Parts, own: Shares) -> Shares:
    """For when the store cannot tell. Another refund may already have taken the charge's own shares."""
    allowance = charged[ALLOWANCE]
    start, end = map(local_day, allowance.operation.periods.around(allowance.result.at))
    keys = {name: charged[name].key for name in (OVERAGE, CREDITS) if own[name]}
    used = _query.read(partial(used_by_day, list(keys.values()), start)) if keys else None
    if used is None:
        return own
    held = {name: sum(amount for day, amount in used[key].items() if day < end) for name, key in keys.items()}
    return {name: min(own[name], max(amount, 0)) for name, amount in held.items()}


def _refunds(charged: Parts, shares: Shares, seen: Parts | None) -> Parts:
    """With `seen`, they hold only while the counters would still give the same shares."""
    refunds = {}
    for name, part in charged.items():
        refund = part.refund(shares[name]) if shares[name] else part.with_action(PEEK, 0)
        if seen and name in (OVERAGE, CREDITS):
            is_passed_over = shares[ALLOWANCE] or (name == OVERAGE and shares[CREDITS])
            most = used_of(seen[name]) if is_passed_over else MAX_VALUE
            refunds[name] = only_if_used(refund, shares[name], most)
        else:
            refunds[name] = only_if_used(refund)
    return refunds
