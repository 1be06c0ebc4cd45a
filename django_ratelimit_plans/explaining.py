"""What would happen to a request, and why. It follows the real request path, and charges nothing."""

from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.utils.translation import gettext

from .conf import conf
from .core import clock
from .core.steps import LOOK, TAKE
from .decorators import is_drf
from .identity.caller import Caller
from .identity.subject import Subject
from .limiter.admission import escapes_rules, is_free, longest_wait
from .limiter.counting import Check, count, in_shared_store
from .limiter.declared import Applied
from .limiter.selection import rules_of, select
from .policy.cache import policy
from .policy.rule import Rule
from .policy.rulebook import NO_SCOPE
from .pretending import payer_of, pretend_request
from .responses import message_of
from .stores import StoreError
from .wording import in_words, plan_reason, source_of


@dataclass
class Line:
    rule: Rule
    state: str

    @property
    def words(self) -> str:
        return in_words(self.rule.meter)

    @property
    def source(self) -> str:
        return source_of(self.rule)


@dataclass
class Explanation:
    view: str = ""
    plan: str = ""
    endpoints: list[str] = field(default_factory=list)
    applied: list[Line] = field(default_factory=list)
    replaced: list[Line] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    answer: str = ""


def explain(method: str, url: str, subject: Subject) -> Explanation:
    request, book = pretend_request(method.upper(), url, subject), policy.rulebook()
    subject = payer_of(subject, request)
    match, terms = request.resolver_match, policy.terms(subject.id)
    applied, groups, identify, notes = _entry_points(request)
    caller = Caller(request, identify, subject)
    plan, why = book.plan_of(subject, terms)
    escapes = escapes_rules(caller, match)
    scope = (
        NO_SCOPE
        if escapes or is_free(match)
        else book.scope(request.method, request.path_info, match, groups)
    )
    found = Explanation(
        match.view_name if match else "", f"{plan or '-'} ({plan_reason(why)})", sorted(scope.endpoints)
    )
    allowed = book.access.covers("allow", caller, clock.now())
    found.notes = notes + [
        note
        for holds, note in (
            (not match, gettext("No view has this path.")),
            (scope.exempt, gettext("An exempt endpoint lifts the stored limits.")),
            (allowed, gettext("An allow rule lifts the stored limits.")),
            (escapes, gettext("The admin's login page, and its pages for staff, escape stored limits.")),
            (conf().subject and why == "default", gettext("The project's resolver may set another plan.")),
        )
        if holds
    ]
    if not conf().enabled:
        found.answer = gettext("Allowed: limits are turned off in the settings.")
        return found
    if not escapes and book.access.covers("block", caller, clock.now()):
        found.answer = gettext("403: a block rule covers this caller.")
        return found

    checks = select(book, caller, scope, applied)
    _judge(found, checks)
    if identify and not allowed:
        in_code = [rule for declared, view in applied if (rule := declared.rule(view, request))]
        winners = rules_of(book, subject, terms, scope.names, in_code)
        found.applied += [Line(rule, "") for rule in winners if rule.meter is None]
        contenders = [r for name in scope.names for r in book.named[name].values() if r.plan in (plan, None)]
        for rule in (*contenders, *in_code):
            winner = next((w for w in winners if (w.name, w.shadow) == (rule.name, rule.shadow)), None)
            if winner and rule not in winners:
                found.replaced.append(
                    Line(rule, gettext("replaced by %(source)s") % {"source": source_of(winner)})
                )
    return found


def _judge(found: Explanation, checks: list[Check]) -> None:
    looks = [check.then(LOOK, check.step.cost) for check in checks]
    try:
        if looks:
            count(looks, in_shared_store)
    except StoreError:
        found.applied = [Line(check.rule, "") for check in checks]
        found.answer = gettext("Unknown: Redis cannot be reached.")
        return
    for look in looks:
        values = {"used": look.reading.used, "limit": look.step.meter.capacity, "cost": look.step.cost}
        state = gettext("%(used)s of %(limit)s used; this request takes %(cost)s") % values
        if look.rule.per.text not in ("subject", "user", "global", "view"):
            state += " " + gettext("(a real request's %(key)s may have another counter)") % {
                "key": look.rule.per.text
            }
        found.applied.append(Line(look.rule, state))
    for check, look in zip(checks, looks, strict=True):
        check.reading = look.reading
    if checks and (worst := longest_wait(checks)).reading.wait and worst.step.action == TAKE:
        refusal = worst.decision()
        found.answer = gettext("429 from “%(name)s”: %(message)s") % {
            "name": refusal.name,
            "message": message_of(refusal),
        }
    else:
        found.answer = gettext("Allowed.")


def _entry_points(request: Any) -> tuple[list[Applied], tuple[str, ...], bool, list[str]]:
    """The view's limits in code, the endpoints that it names, whether it knows the caller, and caveats."""
    view = request.resolver_match and request.resolver_match.func
    applied, notes = [], []
    for each in _declared_on(view, request.method):
        declared = each.declared
        if any(map(callable, (declared.rate, declared.key, declared.cost))):
            notes.append(gettext("The view also has a limit that its code computes for each request."))
        elif declared.block and declared.applies_to(request.method):
            applied.append(each)
    groups, identify = tuple(name for each in applied for name in each.declared.endpoints), True
    if is_drf(getattr(view, "cls", None)):
        from .throttling import groups_of

        groups += groups_of(request.resolver_match)
        if not (identify := bool(groups or applied)):
            notes.append(gettext("The view opts out of PlanThrottle, so no plan's limit applies."))
    if not groups and not applied and not any("RateLimit" in path for path in settings.MIDDLEWARE):
        notes.append(gettext("RateLimitMiddleware is not installed, so nothing may apply these limits."))
    return applied, groups, identify, notes


def _declared_on(view: Any, method: str) -> list[Applied]:
    kind = getattr(view, "view_class", None) or getattr(view, "cls", None)
    layers = [(view, None)]
    if kind:
        handler = getattr(view, "actions", {}).get(method.lower(), method.lower())
        layers += [(getattr(kind, name, None), object.__new__(kind)) for name in ("dispatch", handler)]
    found: dict[object, Applied] = {}
    for layer, instance in layers:
        while guard := getattr(layer, "_ratelimit_guard", None):
            found.update({each.declared: each for each in guard.applied(instance)})
            layer = guard.view
    return list(found.values())
