"""A subject's own counters, reached without a request."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.steps import LOOK
from ..identity.caller import Caller
from ..identity.keys import subject_tag
from ..identity.subject import Subject
from ..models import Limit
from ..models.base import primary
from ..policy.cache import policy
from ..policy.routes import import_views
from ..policy.rule import Rule
from ..policy.terms import Terms
from .counting import Check, count, in_shared_store, make_step
from .declared import named_in_code
from .selection import for_member, rules_of

_CALLERS_OWN = ("user", "api_key", "ip")


@dataclass(frozen=True, slots=True)
class Usage:
    name: str
    limit: int | None  # None when unlimited, as is `remaining`
    used: int
    remaining: int | None
    reset: int


def usage_of(subject: Subject, caller: Caller | None = None) -> list[Usage]:
    """With the caller, also the limits on its own user, key and address, as inside an organisation."""
    rules = [
        rule
        for rule in rules_for(subject, caller and caller.user)
        if not rule.shadow and (rule.per.belongs_to(subject) or (caller and rule.per.text in _CALLERS_OWN))
    ]
    checks = {check.rule: check for check in act_on(subject, rules, LOOK, caller=caller)}
    listed = []
    for rule in rules:
        if check := checks.get(rule):
            decision = check.decision()
            item = Usage(rule.name, decision.limit, check.reading.used, decision.remaining, decision.reset)
        else:
            item = Usage(rule.name, None, 0, None, 0)
        if item.used or rule.source != "code":
            listed.append(item)
    return listed


def code_rules() -> list[Rule]:
    import_views()
    return list(named_in_code.values())


def limit_names() -> list[str]:
    return sorted({*primary(Limit).values_list("name", flat=True), *(rule.name for rule in code_rules())})


def rules_for(subject: Subject, member: Any = None) -> Sequence[Rule]:
    """The limits that the subject would meet on any endpoint, in a request by the user `member`."""
    book = policy.rulebook()
    rules = rules_of(book, subject, policy.terms(subject.id), tuple(book.named), code_rules())
    return for_member(book, rules, subject, member)


def every_rule_for(subject: Subject) -> list[Rule]:
    """Also those of other plans, under which the subject may have a counter still."""
    stored = [rule for variants in policy.rulebook().named.values() for rule in variants.values()]
    return [rule for rule in (*rules_for(subject), *stored, *code_rules()) if rule.per.belongs_to(subject)]


def act_on(
    subject: Subject,
    rules: Iterable[Rule],
    action: int,
    terms: Terms | None = None,
    caller: Caller | None = None,
) -> list[Check]:
    """Raises StoreError if Redis cannot be reached."""
    quota_day = (terms or policy.terms(subject.id)).quota_day
    checks: dict[str, Check] = {}
    for rule in rules:
        if rule.meter:
            tag = rule.per.tag(caller) if caller else subject_tag(subject.id)
            step = make_step(rule, tag, action, 0, quota_day if rule.per.needs_identity else None)
            checks.setdefault(step.key, Check(rule, step, subject))
    if checks:
        count(list(checks.values()), in_shared_store)
    return list(checks.values())
