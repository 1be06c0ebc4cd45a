"""Spending a quota in parts: the period's amount first, then credits, and then overage if it is soft.

Each part is a quota counter of its own, so the ledger keeps and restores it like any other. What a subject
has used is their sum. A charge first asks for all of it from the period's amount. If the store refuses that,
its answer says what is left of each part, and the charge is divided and sent again. Every try is one atomic
call with the request's other limits, so a charge that loses a race takes nothing, and is divided anew.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from .. import stores
from ..core.algorithms import MAX_VALUE
from ..core.errors import StoreError
from ..core.operations import CONSUME, CREDITS_MARK, FORCE, PEEK, QUOTA, LimitSpec, Periods, counter_key
from ..core.rates import MONTH
from ..metering.events import NO_HISTORY, QuotaEvent
from ..metering.thresholds import thresholds
from .check import Check, run_as_given

# A part can run out only once, so a few tries are enough unless refunds keep refilling it.
MAX_TRIES = 20
_FOREVER = Periods(0, 0, MAX_VALUE // 2, MAX_VALUE // 2)


class Division(NamedTuple):
    allowance: int
    credits: int = 0
    overage: int = 0
    debt: int = 0  # what charge() records past the end of a quota that is not soft


def is_spent_in_parts(check: Check) -> bool:
    action, cost = check.operation.action, check.operation.cost
    has_parts = check.credits is not None or check.rule.soft or check.reads_all_parts
    return has_parts and (action in (CONSUME, PEEK) or (action == FORCE and cost > 0))


def run_in_parts(checks: Sequence[Check], run: stores.Run) -> bool:
    whole = [check for check in checks if not (check.quota and is_spent_in_parts(check))]
    charges = [_Charge(check) for check in checks if check not in whole]
    admitted = gave_up = False
    try:
        for _ in range(MAX_TRIES):
            admitted = run_as_given([*whole, *(part for each in charges for part in each.next_try())], run)
            if admitted:
                break
            are_affordable = [each.divide() for each in charges]
            if not all(are_affordable) or any(
                each.result.wait and each.operation.action == CONSUME for each in whole
            ):
                break
        else:
            gave_up = True
    except StoreError:
        for each in charges:
            each.go_ahead_uncounted(run)
        raise
    for each in charges:
        each.finish(gave_up)
    return admitted


def shares_of_refund(check: Check, amount: int) -> Iterator[tuple[Check, int]]:
    """What to give back to each counter. Overage goes first, and then credits."""
    if not check.parts:
        yield check, amount
    for part in check.parts:
        share = min(amount, part.charged)
        part.charged -= share
        if part.key.endswith(CREDITS_MARK):  # the next part counts the same credits, for the period
            check.credits_left += share
        else:
            amount -= share
        if share:
            yield part, share


def period_parts(check: Check) -> list[Check]:
    """The counters of the credits and the overage in a quota's period, with the same operation."""
    return [_part(check, f"{check.key}{name[0]}", name) for name in ("credits", "overage")]


class _Charge:
    """One check, on its way through the tries."""

    def __init__(self, check: Check) -> None:
        self._check = check
        self._division = Division(check.operation.cost)
        self._is_affordable = True
        self._parts: dict[str, Check] = {}
        # A cost of 0 asks whether anything at all is left, of the amount and then of the credits.
        self._asked_of = "allowance" if check.operation.action == CONSUME and not check.rule.soft else ""

    def next_try(self) -> list[Check]:
        check, division = self._check, self._division
        is_peek = check.operation.action == PEEK

        def taking(part: Check, amount: int, action: int, name: str = "-") -> Check:
            is_needed = not is_peek and (amount or (name == self._asked_of and not check.operation.cost))
            return part.with_action(action, amount) if is_needed else part.with_action(PEEK, 0)

        spent, overage = period_parts(check)
        parts = self._parts = {}
        if check.rule.soft or check.reads_all_parts:
            parts["overage"] = taking(overage, division.overage, FORCE)
        if check.credits:
            parts["balance"] = taking(_balance(check), division.credits, CONSUME, "balance")
            parts["credits"] = taking(spent, division.credits, FORCE)
        allowance, action = _part(check, check.key, ""), FORCE if division.debt else CONSUME
        parts["allowance"] = taking(allowance, division.allowance + division.debt, action, "allowance")
        return list(parts.values())

    def divide(self) -> bool:
        """Divides the cost by what the last try has found. Returns whether there is enough."""
        operation, is_soft = self._check.operation, self._check.rule.soft
        left, credits_left = self._left("allowance"), self._left("balance")
        allowance = min(operation.cost, left)
        credits = min(operation.cost - allowance, credits_left)
        rest = operation.cost - allowance - credits
        self._division = Division(allowance, credits, *((rest, 0) if is_soft else (0, rest)))
        if self._asked_of:
            self._asked_of = "allowance" if left or not credits_left else "balance"
        always_fits = is_soft or operation.action == FORCE
        self._is_affordable = always_fits or (not rest and bool(left or credits_left))
        return self._is_affordable

    def finish(self, gave_up: bool) -> None:
        check, parts = self._check, self._parts
        if check.operation.action == PEEK:
            self.divide()
        result = parts["allowance"].result
        wait = 0 if self._is_affordable else result.reset
        if gave_up and not wait:
            wait = 1
        check.result, check.from_fallback = result._replace(wait=wait), parts["allowance"].from_fallback
        check.credits_left = self._left("balance")
        check.credits_spent, check.overage = (
            parts[name].result.used if name in parts else 0 for name in ("credits", "overage")
        )
        self._note_charges()
        if check.charged and not check.from_fallback:
            _watch_thresholds(check)

    def go_ahead_uncounted(self, run: stores.Run) -> None:
        """The store has failed, so nothing says what is left. What goes ahead is put down to the amount."""
        self._note_charges()
        check = self._check
        if check.operation.action == FORCE and not check.charged:
            self._parts = {"allowance": _part(check, check.key, "")}
            with suppress(StoreError):  # it is recorded in the ledger all the same
                run_as_given(list(self._parts.values()), run)
            self._note_charges()

    def _note_charges(self) -> None:
        check = self._check
        check.parts = [part for part in self._parts.values() if part.charged]
        check.charged = sum(part.charged for part in check.parts if not part.key.endswith(CREDITS_MARK))

    def _left(self, name: str) -> int:
        part = self._parts.get(name)
        return max(part.operation.spec.amount - part.result.used, 0) if part else 0


def _part(check: Check, key: str, name: str) -> Check:
    assert check.quota is not None
    part = check.with_action(check.operation.action, check.operation.cost)
    former_key = check.quota.former_key if key == check.key else ""
    part.key, part.quota = (
        key,
        check.quota._replace(key=key, former_key=former_key, part=name, is_watched=False),
    )
    return part


def _balance(check: Check) -> Check:
    """A quota with one endless period: its amount is all that was granted, and it counts what is spent."""
    assert check.credits is not None
    granted, counter = check.credits
    part = _part(check, counter_key(check.tag, counter + CREDITS_MARK), NO_HISTORY)
    part.operation = part.operation._replace(
        spec=LimitSpec(QUOTA, granted, MONTH * 1000, granted), periods=_FOREVER
    )
    return part


def _watch_thresholds(check: Check) -> None:
    """The amount to run out of is the period's, and the credits that there have been in the period."""
    assert check.quota is not None
    amount = check.operation.spec.amount + check.credits_spent + check.credits_left
    operation = check.operation._replace(spec=check.operation.spec._replace(amount=amount))
    if amount:
        thresholds.watch(QuotaEvent(check.quota, operation, check.result._replace(used=check.used)))
