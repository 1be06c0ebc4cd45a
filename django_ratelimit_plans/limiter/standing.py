"""Where a customer stands against every limit."""

from dataclasses import dataclass
from datetime import UTC, datetime

from .. import stores
from ..core.operations import PEEK
from ..identity.caller import Caller, NamedCaller
from ..models import Limit
from ..models.base import primary
from ..policy.cache import policy_cache
from ..policy.precedence import CodeRule
from ..policy.rule import Rule
from .check import Check
from .counting import run_checks
from .evaluation import EVERYWHERE, Evaluation, Target, evaluate
from .registry import named_rules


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


class Standing:
    """The limits that a caller would meet on any endpoint."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.evaluation = evaluate_everywhere(caller)
        self.lifted = self.evaluation.lifted_rules()
        self.rules = [*self.evaluation.limit_set.rules, *self.lifted]

    def read_counters(self) -> dict[Rule, Check]:
        """For each limit whose counter is the caller's own. Raises StoreError if Redis cannot be reached."""
        return {check.rule: check for check in peek(self.own_checks())}

    def own_checks(self) -> list[Check]:
        own = [limit for limit in self.evaluation.limit_set.limits if self.caller.owns(limit.rule.per.text)]
        return [check.with_action(PEEK, 0) for check in self.evaluation.checks(own)]

    def next_request(self) -> dict[Rule, Check]:
        """As read_counters(), but as the next request would find them, site-wide counters included."""
        limits = self.evaluation.limit_set.limits
        known = [
            each for each in limits if self.caller.owns(each.rule.per.text) or each.rule.per.text == "global"
        ]
        checks = [each.with_action(PEEK, self._cost_for(each.rule)) for each in self.evaluation.checks(known)]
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
    start, end = (datetime.fromtimestamp(each / 1000, UTC) for each in check.terms[:2])
    figures = (check.used, remaining, decision.reset, check.credits_left, *owing)
    return Usage(name, limit, *figures, check.terms.is_soft, start, end)


def peek(checks: list[Check]) -> list[Check]:
    """Fills in their results, and the balances of those on quotas. Raises StoreError if it cannot."""
    for check in checks:
        check.wants_balance = True
    if checks:
        run_checks(checks, stores.run_without_fallback)
    return checks


def limit_names() -> list[str]:
    return sorted({*primary(Limit).values_list("name", flat=True), *(rule.name for rule in named_rules())})


def check_name(name: str) -> None:
    is_in_force = name in policy_cache.rulebook().stored.by_name  # then no query is needed
    if not is_in_force and name not in (names := limit_names()):
        raise ValueError(f"There is no limit named {name!r}. The names are: {', '.join(names) or 'none'}.")


def evaluate_everywhere(caller: Caller, *, with_plans: bool = True, at: int = 0) -> Evaluation:
    in_code = tuple(CodeRule(rule) for rule in named_rules())
    return evaluate(caller, Target(EVERYWHERE, in_code=in_code, needs_policy=True, with_plans=with_plans), at)


def plan_is_unknown(caller: NamedCaller, evaluation: Evaluation) -> bool:
    return caller.is_guess and evaluation.plan().reason in ("default", "resolver")
