"""The counters of a quota that is soft or has credits.

Each part is a quota counter of its own, so the ledger keeps and restores it like any other. What a subject
has used in a period is its allowance, its credits and its overage added up.
"""

from ..core.algorithms import MAX_VALUE
from ..core.operations import CREDITS_MARK, QUOTA, LimitSpec, Periods, counter_key
from ..core.rates import MONTH
from ..metering.events import NO_HISTORY
from .check import Check

ALLOWANCE = "allowance"  # what has been used of the period's amount
CREDITS = "credits"  # spent in the period
OVERAGE = "overage"  # in the period
BALANCE = "balance"  # the credits that have ever been spent, against all that were granted

# Parts are tried again only when another worker has just moved a boundary between them.
MAX_TRIES = 20

_KEY_ENDINGS = {CREDITS: "c", OVERAGE: "o"}
_FOREVER = Periods(0, 0, MAX_VALUE // 2, MAX_VALUE // 2)


def parts_of(check: Check) -> dict[str, Check]:
    """Those that the check needs, each with the check's own action and cost."""
    parts = {ALLOWANCE: _part(check, check.key, "")}
    if check.credits:
        parts |= {CREDITS: _period_part(check, CREDITS), BALANCE: _balance(check)}
    if check.rule.soft or check.reads_all_parts:
        parts[OVERAGE] = _period_part(check, OVERAGE)
    return parts


def period_parts(check: Check) -> list[Check]:
    """The counters that renew together with the check's own."""
    return [_period_part(check, name) for name in (CREDITS, OVERAGE)]


def only_if_used(part: Check, least: int = 0, most: int = MAX_VALUE) -> Check:
    part.operation = part.operation._replace(only_if_used=(least, most))
    return part


def room_in(part: Check | None) -> int:
    return max(part.operation.spec.amount - part.result.used, 0) if part else 0


def used_of(part: Check | None) -> int:
    return part.result.used if part else 0


def _period_part(check: Check, name: str) -> Check:
    return _part(check, check.key + _KEY_ENDINGS[name], name)


def _balance(check: Check) -> Check:
    """A quota with one endless period."""
    assert check.credits is not None
    granted, counter = check.credits
    part = _part(check, counter_key(check.tag, counter + CREDITS_MARK), NO_HISTORY)
    spec = LimitSpec(QUOTA, granted, MONTH * 1000, granted)
    part.operation = part.operation._replace(spec=spec, periods=_FOREVER)
    return part


def _part(check: Check, key: str, name_in_ledger: str) -> Check:
    assert check.quota is not None
    part = check.with_action(check.operation.action, check.operation.cost)
    former_key = check.quota.former_key if key == check.key else ""
    part.key = key
    part.quota = check.quota._replace(key=key, former_key=former_key, part=name_in_ledger, is_watched=False)
    return part
