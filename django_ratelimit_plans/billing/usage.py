"""What usage() and the usage endpoint answer: a caller's counters, and their billing period's overage."""

from dataclasses import asdict
from typing import Any

from ..core import clock
from ..core.rates import DAY, MONTH
from ..db.times import local_day
from ..identity.caller import Caller
from ..limiter.check import Check
from ..limiter.state import state_of
from ..quotas.customer_limits import CustomerLimits, Usage
from ..quotas.history import HistoryQuery, current_ledgers
from .period_bills import bills_of


def usage_of(customer_limits: CustomerLimits) -> list[Usage]:
    """The ledger is read only for a quota that is soft on some plan, so other sites pay nothing for it.

    It need not be soft on the caller's, who may have changed plans since they ran up overage.
    """
    by_name = customer_limits.evaluation.book.stored.by_name

    def period_overage(check: Check) -> int | None:
        rules = check.rule, *by_name.get(check.rule.name, ())
        return _overage_so_far(check) if any(rule.soft for rule in rules) else None

    return customer_limits.usage(period_overage)


def _overage_so_far(check: Check) -> int:
    """A counter knows only the overage since it last renewed or was reset, but all of it is invoiced."""
    if check.owner is None:  # a counter that is no customer's own is not billed
        return 0
    earliest_start = local_day(clock.now() - (MONTH + DAY) * 1000)
    query = HistoryQuery(check.owner.id, check.limit.limit_key, earliest_start)
    return sum(each.total.overage for each in bills_of(current_ledgers(query)) if each.is_current)


def usage_report(request: Any) -> dict[str, Any]:
    """The body of the usage endpoint's response. Raises StoreError while the store is down."""
    customer_limits = CustomerLimits(Caller(request, state_of(request)))
    return {
        "plan": customer_limits.evaluation.plan().slug,
        "limits": [asdict(item) for item in usage_of(customer_limits)],
    }
