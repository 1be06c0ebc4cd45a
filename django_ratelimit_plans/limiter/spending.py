"""Spending a quota in parts: the period's amount first, then credits, and then overage if it is soft.

A charge first asks for all of it from the period's amount. If the store refuses that, its answer says what is
left of each part, and the charge is divided and sent again. Every try is one atomic call with the request's
other limits, so a charge that loses a race takes nothing, and is divided anew.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .. import stores
from ..conf import conf
from ..core.errors import StoreError
from ..core.operations import CONSUME, FORCE, PEEK
from ..metering.events import QuotaEvent
from ..metering.thresholds import thresholds
from .check import Check
from .quota_parts import (
    ALLOWANCE,
    BALANCE,
    CREDITS,
    MAX_TRIES,
    OVERAGE,
    only_if_used,
    parts_of,
    room_in,
    used_of,
)
from .store_call import run_as_given


class Division(NamedTuple):
    allowance: int
    credits: int = 0
    excess: int = 0  # overage on a soft quota; on another, what charge() adds past the amount


def is_spent_in_parts(check: Check) -> bool:
    action, cost = check.operation.action, check.operation.cost
    has_parts = check.credits is not None or check.rule.soft or check.reads_all_parts
    return has_parts and (action in (CONSUME, PEEK) or (action == FORCE and cost > 0))


def run_in_parts(checks: Sequence[Check], run: stores.Run) -> bool:
    whole = [check for check in checks if not (check.quota and is_spent_in_parts(check))]
    charges = [_Charge(check) for check in checks if check not in whole]
    try:
        admitted = _try_until_decided(whole, charges, run)
    except StoreError:
        for charge in charges:
            _record_in_outage(charge.check)
        raise
    for charge in charges:
        charge.finish()
    return admitted


def watch_thresholds(check: Check, used: int) -> None:
    """The amount to run out of is the period's, and the credits that there have been in the period."""
    amount = check.operation.spec.amount + check.credits_spent + check.credits_left
    if check.quota and amount and not check.from_fallback:
        operation = check.operation._replace(spec=check.operation.spec._replace(amount=amount))
        thresholds.watch(QuotaEvent(check.quota, operation, check.result._replace(used=used)))


def _try_until_decided(whole: list[Check], charges: list["_Charge"], run: stores.Run) -> bool:
    for tries_left in reversed(range(MAX_TRIES)):
        parts = [part for charge in charges for part in charge.next_try(is_last=not tries_left)]
        if run_as_given([*whole, *parts], run):
            return True
        are_affordable = [charge.divide() for charge in charges]
        is_refused = any(check.result.wait and check.operation.action == CONSUME for check in whole)
        if is_refused or not all(are_affordable):
            return False
    for charge in charges:
        charge.has_lost_every_race = True
    return False


def _record_in_outage(check: Check) -> None:
    """Usage that goes ahead all the same is divided by this worker alone, from the ledger's totals."""
    action, cost = check.operation.action, check.operation.cost
    if cost and (action == FORCE or (action == CONSUME and conf().on_store_failure == "allow")):
        alone = check.with_action(FORCE, cost)
        run_in_parts([alone], stores.run_on_fallback)
        check.parts, check.charged, check.from_fallback = alone.parts, alone.charged, True


class _Charge:
    """One check, on its way through the tries."""

    has_lost_every_race = False

    def __init__(self, check: Check) -> None:
        self.check = check
        self._division = Division(check.operation.cost)
        self._parts: dict[str, Check] = {}
        self._always_fits = check.rule.soft or check.operation.action == FORCE
        self._is_affordable = True
        # A cost of 0 asks whether anything at all is left. This is the part that is thought to have some.
        self._part_with_room = ALLOWANCE

    def next_try(self, is_last: bool) -> list[Check]:
        operation, (allowance, credits, excess) = self.check.operation, self._division
        debt = 0 if self.check.rule.soft else excess
        amounts = {ALLOWANCE: allowance + debt, CREDITS: credits, BALANCE: credits, OVERAGE: excess - debt}
        # A later part may be used only if no refund has made room in an earlier one meanwhile.
        must_end_full = {ALLOWANCE: credits or excess, BALANCE: excess}
        cannot_wait = is_last and self._always_fits

        self._parts = {}
        for name, blank in parts_of(self.check).items():
            amount = amounts[name]
            asks_for_room = not operation.cost and not self._always_fits and name == self._part_with_room
            if operation.action == PEEK or not (amount or asks_for_room):
                part = blank.with_action(PEEK, 0)
            else:
                is_bounded = name == BALANCE or (name == ALLOWANCE and not debt)
                part = blank.with_action(CONSUME if is_bounded and not cannot_wait else FORCE, amount)
            least = 0
            if must_end_full.get(name) and not cannot_wait:
                least = max(part.operation.spec.amount - (credits if name == BALANCE else allowance), 0)
            self._parts[name] = only_if_used(part, least)
        return list(self._parts.values())

    def divide(self) -> bool:
        """Divides the cost by what the last try has found. Returns whether there is enough."""
        cost = self.check.operation.cost
        left, credits_left = room_in(self._parts[ALLOWANCE]), room_in(self._parts.get(BALANCE))
        allowance = min(cost, left)
        credits = min(cost - allowance, credits_left)
        self._division = Division(allowance, credits, cost - allowance - credits)
        self._part_with_room = BALANCE if credits_left and not left else ALLOWANCE
        self._is_affordable = self._always_fits or left + credits_left >= max(cost, 1)
        return self._is_affordable

    def finish(self) -> None:
        """Gives the check the outcome of its parts."""
        check, parts = self.check, self._parts
        if check.operation.action == PEEK:
            self.divide()
        allowance = parts[ALLOWANCE]
        wait = int(self.has_lost_every_race) if self._is_affordable else allowance.result.reset
        check.result = allowance.result._replace(wait=wait)
        check.from_fallback = allowance.from_fallback
        check.credits_left = room_in(parts.get(BALANCE))
        check.credits_spent = used_of(parts.get(CREDITS))
        check.overage = used_of(parts.get(OVERAGE))
        check.charged = sum(part.charged for name, part in parts.items() if name != BALANCE)
        if check.charged:
            check.parts = parts
            watch_thresholds(check, check.used)
