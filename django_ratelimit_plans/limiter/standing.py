"""Where a customer stands against every limit."""

from dataclasses import dataclass

from .. import stores
from ..core.operations import PEEK
from ..identity.caller import Caller
from ..models import Limit
from ..models.base import primary
from ..policy.precedence import CodeRule
from ..policy.rule import Rule
from .counting import Check, run_checks
from .evaluation import EVERYWHERE, Evaluation, Target, evaluate
from .registry import named_rules


@dataclass(frozen=True, slots=True)
class Usage:
    name: str
    limit: int | None  # None when unlimited, as is `remaining`
    used: int
    remaining: int | None
    reset: int


class Standing:
    """The limits that a caller would meet on any endpoint."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.evaluation = evaluate_everywhere(caller)
        self.lifted = self.evaluation.lifted_rules()
        self.rules = [*self.evaluation.limit_set.rules, *self.lifted]

    def read_counters(self) -> dict[Rule, Check]:
        """For each limit whose counter is the caller's own. Raises StoreError if Redis cannot be reached."""
        own = [limit for limit in self.evaluation.limit_set.limits if self.caller.owns(limit.rule.per.text)]
        return _peek([check.with_action(PEEK, 0) for check in self.evaluation.checks(own)])

    def next_request(self) -> dict[Rule, Check]:
        """As read_counters(), but as the next request would find them, site-wide counters included."""
        limits = self.evaluation.limit_set.limits
        known = [
            each for each in limits if self.caller.owns(each.rule.per.text) or each.rule.per.text == "global"
        ]
        return _peek(
            [each.with_action(PEEK, self._cost_for(each.rule)) for each in self.evaluation.checks(known)]
        )

    def _cost_for(self, rule: Rule) -> int:
        endpoint = self.evaluation.book.endpoint(rule.endpoint)
        return endpoint.cost if endpoint and rule.counts == "cost" else 1

    def usage(self) -> list[Usage]:
        """A lifted limit reads as unlimited. A limit in code is listed only while some of it is used."""
        checks, listed = self.read_counters(), []
        for rule in self.rules:
            if rule.shadow or not self.caller.owns(rule.per.text):
                continue
            if check := checks.get(rule):
                decision = check.decision()
                item = Usage(rule.name, decision.limit, check.result.used, decision.remaining, decision.reset)
            else:
                item = Usage(rule.name, None, 0, None, 0)
            if item.used or rule.source != "code":
                listed.append(item)
        return listed


def _peek(checks: list[Check]) -> dict[Rule, Check]:
    if checks:
        run_checks(checks, stores.run_without_fallback)
    return {check.rule: check for check in checks}


def limit_names() -> list[str]:
    return sorted({*primary(Limit).values_list("name", flat=True), *(rule.name for rule in named_rules())})


def evaluate_everywhere(caller: Caller) -> Evaluation:
    in_code = tuple(CodeRule(rule) for rule in named_rules())
    return evaluate(caller, Target(EVERYWHERE, in_code=in_code, needs_policy=True))
