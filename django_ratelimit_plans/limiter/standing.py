"""Where a customer stands against every limit, and acting on their counters without a request."""

from collections.abc import Callable
from dataclasses import dataclass

from .. import stores
from ..core.operations import CLEAR, PEEK
from ..core.subjects import Subject
from ..identity.caller import Caller, NamedCaller, is_key_of
from ..models import Limit
from ..models.base import primary
from ..policy.compiled import compile_limit
from ..policy.precedence import CodeRule
from ..policy.rule import Rule
from .code_limits import named_rules
from .counting import Check, count, one_per_counter
from .evaluation import EVERYWHERE, Evaluation, Target, evaluate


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
        self.evaluation = _evaluate_everywhere(caller)
        self.lifted = self.evaluation.lifted_rules()
        self.rules = [*self.evaluation.limit_set.rules, *self.lifted]

    def read_counters(self) -> dict[Rule, Check]:
        """For each limit whose counter is the caller's own. Raises StoreError if Redis cannot be reached."""
        own = [limit for limit in self.evaluation.limit_set.limits if self.caller.owns(limit.rule.per.text)]
        checks = [check.then(PEEK, 0) for check in self.evaluation.checks(own)]
        if checks:
            count(checks, stores.run_without_fallback)
        return {check.rule: check for check in checks}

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


def limit_names() -> list[str]:
    return sorted({*primary(Limit).values_list("name", flat=True), *(rule.name for rule in named_rules())})


def clear_counters(subject: Subject, name: str | None) -> None:
    act_on_own_counters(subject, CLEAR, lambda rule: name in (None, rule.name))


def act_on_own_counters(
    subject: Subject, action: int, include: Callable[[Rule], bool], quota_day: int | None = None
) -> None:
    """Also reaches the counters of other plans, which the subject may have been on. Raises StoreError."""
    caller = NamedCaller(subject)
    evaluation = _evaluate_everywhere(caller)
    stored = [rule for same_name in evaluation.book.stored.by_name.values() for rule in same_name]
    checks = one_per_counter(
        Check(compile_limit(rule, action, 0, evaluation.now, quota_day), rule.per.tag(caller), caller)
        for rule in (*evaluation.limit_set.rules, *evaluation.lifted_rules(), *stored, *named_rules())
        if rule.spec and is_key_of(rule.per.text, subject) and include(rule)
    )
    if checks:
        count(checks, stores.run_without_fallback)


def _evaluate_everywhere(caller: Caller) -> Evaluation:
    in_code = tuple(CodeRule(rule) for rule in named_rules())
    return evaluate(caller, Target(EVERYWHERE, in_code=in_code, needs_policy=True))
