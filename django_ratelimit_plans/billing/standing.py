"""Where a customer stands against every limit."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from ..core.operations import PEEK
from ..db.times import to_aware
from ..identity.caller import Caller
from ..limiter.check import Check
from ..limiter.rule import Rule
from ..rules.everywhere import evaluate_everywhere
from ..rules.selection import lifted_rules
from .recording import peek


@dataclass(frozen=True, slots=True)
class Usage:
    name: str
    limit: int | None  # None when unlimited, as is `remaining`
    used: int
    remaining: int | None
    reset: int
    credits: int = 0  # left
    overage: int = 0
    owed: int = 0
    soft: bool = False
    period_start: datetime | None = None  # of a quota, as is `period_end`
    period_end: datetime | None = None
    max_overage: int | None = None  # the lower of the limit's cap and the customer's


class Standing:
    """The limits that a caller would meet on any endpoint."""

    def __init__(self, caller: Caller, only: str = "") -> None:
        self.caller = caller
        self.evaluation = evaluate_everywhere(caller, only)
        self.lifted = lifted_rules(self.evaluation)
        self.rules = [*self.evaluation.rules(), *self.lifted]

    def read_counters(self) -> dict[Rule, Check]:
        """For each limit whose counter is the caller's own. Raises StoreError if Redis cannot be reached."""
        return {check.rule: check for check in peek(self.own_checks())}

    def own_checks(self) -> list[Check]:
        own = [limit for limit in self.evaluation.limit_set.limits if self.caller.owns(limit.rule.per.text)]
        return [check.with_action(PEEK, 0) for check in self.evaluation.checks(own)]

    def next_request(self, costs: Mapping[str, int]) -> dict[Rule, Check]:
        """As read_counters(), but as the next request would find them, site-wide counters included.

        `costs` has what it is known to ask of some limits, by their names.
        """
        limits = self.evaluation.limit_set.limits
        known = [
            each for each in limits if self.caller.owns(each.rule.per.text) or each.rule.per.text == "global"
        ]
        checks = [
            each.with_action(PEEK, costs.get(each.rule.name) or self._cost_for(each.rule))
            for each in self.evaluation.checks(known)
        ]
        return {check.rule: check for check in peek(checks)}

    def _cost_for(self, rule: Rule) -> int:
        endpoint = self.evaluation.book.endpoint(rule.endpoint)
        return endpoint.cost if endpoint and rule.counts == "cost" else 1

    def usage(self) -> list[Usage]:
        """A lifted limit reads as unlimited. A limit in code is listed only while some of it is used."""
        checks, listed = self.read_counters(), []
        meters = {rule.name: check for rule, check in checks.items() if rule.is_meter}
        for rule in self.rules:
            if rule.shadow or not self.caller.owns(rule.per.text):
                continue
            item = _usage(rule.name, checks.get(rule) or meters.get(rule.name))
            if item.used or item.credits or item.owed or rule.source != "code":
                listed.append(item)
        # The plan has no limit at all of these names.
        unnamed = sorted(meters.keys() - {rule.name for rule in self.rules if not rule.shadow})
        metered = [_usage(name, meters[name]) for name in unnamed]
        return listed + [item for item in metered if item.used or item.credits or item.owed]


def _usage(name: str, check: Check | None) -> Usage:
    if check is None:
        return Usage(name, None, 0, None, 0)
    decision = check.decision()
    limit, remaining = (None, None) if check.rule.is_meter else (decision.limit, decision.remaining)
    if check.terms is None:
        return Usage(name, limit, check.used, remaining, decision.reset)
    owing = (check.balance.overage, check.balance.owed) if check.balance else (0, 0)
    start, end = map(to_aware, check.terms[:2])
    figures = (check.used, remaining, decision.reset, check.credits_left, *owing)
    return Usage(name, limit, *figures, check.terms.is_soft, start, end, check.terms.max_overage)
