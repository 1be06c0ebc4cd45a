"""Changing a subject's own counters without a request."""

from collections.abc import Callable

from .. import stores
from ..core.operations import CLEAR
from ..core.subjects import Subject
from ..identity.caller import NamedCaller, is_key_of
from ..policy.compiled import compile_limit, counted_apart
from ..policy.rule import Rule
from .check import Check
from .counting import one_per_counter, run_checks
from .quota_parts import period_parts
from .registry import named_rules
from .standing import evaluate_everywhere


def clear_counters(subject: Subject, name: str | None) -> None:
    """Credits that have been spent stay spent."""
    if checks := own_counters(subject, CLEAR, lambda rule: name in (None, rule.name)):
        run_checks(checks, stores.run_without_fallback)


def own_counters(
    subject: Subject, action: int, include: Callable[[Rule], bool], quota_day: int | None = None
) -> list[Check]:
    """Also reaches the counters of other plans, which the subject may have been on."""
    caller = NamedCaller(subject)
    evaluation = evaluate_everywhere(caller)
    in_force = [limit.rule for limit in evaluation.limit_set.limits]
    limits = [
        compile_limit(rule, action, 0, evaluation.now, quota_day)
        for rule in (*in_force, *evaluation.lifted_rules(), *evaluation.book.stored.rules, *named_rules())
        if rule.spec and is_key_of(rule.per.text, subject) and include(rule)
    ]
    limits += [counted_apart(limit) for limit in limits if limit.rule.source == "everyone"]
    checks = one_per_counter(Check(limit, limit.rule.per.tag(caller), caller) for limit in limits)
    return checks + [
        part for check in checks if check.quota and not check.rule.shadow for part in period_parts(check)
    ]
