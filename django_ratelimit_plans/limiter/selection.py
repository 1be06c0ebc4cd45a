"""From a caller and its endpoints to the checks that must be made."""

from collections.abc import Sequence
from typing import Any

from ..conf import conf
from ..core import clock
from ..core.steps import LOOK, QUOTA, TAKE, TRY
from ..identity.caller import Caller
from ..identity.subject import Subject
from ..policy.cache import policy
from ..policy.rule import Rule
from ..policy.rulebook import Rulebook, Scope
from ..policy.terms import NO_TERMS, Terms
from .counting import Check, make_step
from .declared import Applied


def select(book: Rulebook, caller: Caller, scope: Scope, applied: Sequence[Applied] = ()) -> list[Check]:
    request = caller.request
    scope_cost = scope.cost
    in_code, costs = [], {}
    for declared, view in applied:
        cost = declared.cost_of(view, request)
        if cost > 1 and (declared.rate is None or declared.name):  # else it is that limit's alone
            scope_cost = max(scope_cost, cost)
        if rule := declared.rule(view, request):
            in_code.append(rule)
            costs[rule.counter] = cost

    names = scope.names
    if names and book.access.allows_anyone and book.access.covers("allow", caller, clock.now()):
        names = ()
    terms = NO_TERMS
    rules: Sequence[Rule] = in_code
    if not caller.identify:
        rules = [rule for rule in book.rules(names, None, False) if not rule.per.needs_identity]
    elif names or any(not rule.identity or rule.algorithm == "quota" for rule in in_code):
        terms = policy.terms(caller.subject.id)
        rules = rules_of(book, caller.subject, terms, names, in_code)
        if conf().subject:
            rules = for_member(book, rules, caller.subject, caller.user)

    preflight = _is_preflight(request)
    checks: dict[str, Check] = {}
    for rule in rules:
        if rule.meter is None or (preflight and rule.meter.algorithm == QUOTA):
            continue
        if rule.counts == "cost":
            cost = costs.get(rule.counter, scope_cost)
            action = LOOK if cost == 0 else TRY if rule.shadow else TAKE
        else:
            cost, action = int(rule.counts == "requests"), TRY if rule.shadow else TAKE
        tag = rule.per.tag(caller) + ("p" if preflight else "")
        step = make_step(rule, tag, action, cost, terms.quota_day if rule.per.needs_identity else None)
        # Two limits in code can share a counter. It is charged once, and the stricter one decides.
        if step.key not in checks or step.meter < checks[step.key].step.meter:
            owned = rule.meter.algorithm == QUOTA and rule.per.belongs_to(caller.subject)
            checks[step.key] = Check(rule, step, caller.subject if owned else None)
    return list(checks.values())


def rules_of(
    book: Rulebook, subject: Subject, terms: Terms, names: tuple[str, ...], in_code: Sequence[Rule] = ()
) -> Sequence[Rule]:
    """Among limits of one name: the override, else the plan's, else the one for everyone, else the code's."""
    rules: Sequence[Rule] = book.rules(names, book.plan_of(subject, terms)[0], subject.anonymous)
    if in_code:
        stored = {rule.name for rule in rules if not rule.shadow}
        rules = [*rules, *[rule for rule in in_code if rule.identity or rule.name not in stored]]
    return _overridden(book, rules, terms, names) if terms.overrides else rules


def for_member(book: Rulebook, rules: Sequence[Rule], subject: Subject, user: Any) -> Sequence[Rule]:
    """Inside an organisation, a user's own overrides replace the limits that are per user."""
    if user is None or (member_id := f"user:{user.pk}") == subject.id:
        return rules
    own = [rule for rule in rules if rule.per.text == "user"]
    if not own or not (terms := policy.terms(member_id)).overrides:
        return rules
    return [
        *[rule for rule in rules if rule not in own],
        *_overridden(book, own, terms, ()),
    ]


def _overridden(
    book: Rulebook, rules: Sequence[Rule], terms: Terms, names: tuple[str, ...]
) -> Sequence[Rule]:
    for name, rate, until in terms.overrides:
        if until <= clock.now():
            continue
        namesakes = list(book.named.get(name, {}).values())
        replaced = [rule for rule in rules if rule.name == name and not rule.shadow and not rule.identity]
        # A limit that the subject's plan lacks takes its shape from another plan's.
        shapes = replaced or (namesakes[:1] if name in names else [])
        usual = next((rule.algorithm for rule in namesakes if rule.meter), "")
        rules = [rule for rule in rules if rule not in replaced] + [
            rule.overridden(rate, usual) for rule in shapes
        ]
    return rules


def _is_preflight(request: Any) -> bool:
    return request.method == "OPTIONS" and "HTTP_ACCESS_CONTROL_REQUEST_METHOD" in request.META
