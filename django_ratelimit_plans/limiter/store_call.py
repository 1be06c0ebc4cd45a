"""One call to the store, for some checks."""

from collections.abc import Sequence

from .. import stores
from ..core import clock
from ..core.errors import StoreError
from ..core.operations import CHARGING_ACTIONS, CounterResult, amount_charged
from ..metering.tracking import goes_ahead_uncounted, run_with_quotas
from .check import Check
from .observing import observe_change


def run_as_given(checks: Sequence[Check], run: stores.Run) -> bool:
    """Runs the checks in one call to the store and fills in their results. Returns whether they all pass."""
    operations, quotas = {}, {}
    for check in checks:
        operations[check.key] = check.operation
        if check.quota:
            quotas[check.key] = check.quota
    try:
        reply = run_with_quotas(quotas, operations, run) if quotas else run(operations, None)
    except StoreError:
        for check in checks:
            if check.quota and goes_ahead_uncounted(check.operation):  # then it may need a refund
                check.result = CounterResult(0, 0, 0, at=clock.now())
                check.charged = amount_charged(check.operation, check.result)
        raise
    admitted, results, from_fallback = reply
    for check, result in zip(checks, results):  # noqa: B905 (strict=True doubles the time of this loop)
        check.result, check.from_fallback = result, from_fallback
        if admitted and not result.wait and check.operation.action in CHARGING_ACTIONS:
            check.charged = check.operation.cost
        if admitted and check.limit.traffic:
            observe_change(check, check.limit.traffic)
    return admitted
