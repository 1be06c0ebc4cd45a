"""What would happen to a request, and why. It runs the request's own evaluation, and charges nothing."""

from dataclasses import dataclass, field
from typing import Any

from django.utils.translation import gettext

from ..adapters.expected_entries import expected_entries
from ..adapters.project_settings import has_our_middleware
from ..adapters.synthetic_request import named_caller
from ..adapters.views import has_own_throttles
from ..conf import conf
from ..core.decision import Decision
from ..core.errors import StoreError
from ..core.operations import PEEK
from ..core.subjects import Subject
from ..identity.caller import NamedCaller
from ..limiter.admission import blocked_decision
from ..limiter.check import Check
from ..limiter.counting import refusing_check
from ..limiter.entry_points import EntryPoint
from ..limiter.evaluation import BY_GROUP, Evaluation, Target, evaluate
from ..limiter.responses import message_of, status_of
from ..limiter.standing import peek
from ..limiter.state import RequestState
from ..policy.bans import ActiveBan
from ..policy.cache import policy_cache
from ..policy.rule import Rule
from .formatting import describe_as_of, describe_ban, describe_plan, describe_rule, describe_source

_FROM_URL = ("global", "view", "method", "url")  # the kinds of key whose value needs no real request


@dataclass
class Line:
    rule: Rule
    state: str = ""

    @property
    def words(self) -> str:
        return describe_rule(self.rule)

    @property
    def source(self) -> str:
        return describe_source(self.rule)


@dataclass
class Explanation:
    view: str
    plan: str
    endpoints: list[str]
    applied: list[Line]
    replaced: list[Line]
    notes: list[str]
    answer: str
    refusal: Decision | None
    ban: ActiveBan | None


@dataclass
class _DryRun:
    """Takes a request through its entry points as admit() would, but only peeks at the counters."""

    caller: NamedCaller
    state: RequestState = field(default_factory=RequestState)
    evaluations: list[Evaluation] = field(default_factory=list)
    store_is_down: bool = False

    @property
    def ban(self) -> ActiveBan | None:
        return next((each.ban for each in self.evaluations if each.ban), None)

    def pass_through(self, entry: EntryPoint) -> None:
        undecided = self.state.arrive_at(entry)
        if undecided is None or self.state.refusal is not None:
            return
        evaluation = evaluate(self.caller, undecided.target(self.caller.request))
        self.evaluations.append(evaluation)
        if evaluation.blocked:
            self.state.refusal = blocked_decision(evaluation)
            return
        checks = self.state.reconcile(evaluation.checks())
        self.state.add(checks, evaluation.limit_set)
        self._peek(checks)
        if refusing := refusing_check(checks):
            self.state.refusal = refusing.decision()

    def _peek(self, checks: list[Check]) -> None:
        peeks = [check.with_action(PEEK, check.operation.cost) for check in checks]
        try:
            peek(peeks)
        except StoreError:
            self.store_is_down = True
        for check, peeked in zip(checks, peeks, strict=True):
            check.result, check.balance = peeked.result, peeked.balance


def explain(method: str, url: str, named: Subject, address: str = "") -> Explanation:
    caller = named_caller(named, None, method.upper(), url, address)
    request, run = caller.request, _DryRun(caller)
    entries = list(expected_entries(request, has_our_middleware()))
    for entry in entries if conf().enabled else ():
        run.pass_through(_without_computed(entry))
    # Where nothing was decided, an evaluation of no endpoint still gives the plan.
    plan = evaluate(caller, Target(BY_GROUP)).plan()
    return Explanation(
        view=request.resolver_match.view_name if request.resolver_match else "",
        plan=describe_plan(plan),
        endpoints=sorted({slug for each in run.evaluations for slug in each.scope.endpoints}),
        applied=_applied(run),
        replaced=_replaced(run.evaluations),
        notes=_notes(run, entries, plan.reason),
        answer=_answer(run, entries, plan.reason),
        refusal=run.state.refusal,
        ban=run.ban,
    )


def _without_computed(entry: EntryPoint) -> EntryPoint:
    """A project's functions expect a real request, so the limits that have any are left out."""
    return entry.with_limits(tuple(each for each in entry.limits if not each.limit.is_computed))


def _answer(run: _DryRun, entries: list[EntryPoint], plan_reason: str) -> str:
    refusal = run.state.refusal
    if not conf().enabled:
        return gettext("Allowed: limits are turned off in the settings.")
    if run.ban and run.evaluations[-1].blocked_until <= run.evaluations[-1].now:
        return describe_ban(run.ban)
    if refusal is not None and refusal.reason == "blocked":
        return gettext("403: a block rule covers this caller.")
    if run.store_is_down:
        return gettext("Unknown: the counters cannot be reached.")
    if run.caller.is_guess and plan_reason in ("default", "resolver"):
        return gettext("Unknown: no request has shown this customer's plan yet.")
    if refusal is not None:
        return gettext("%(status)d from “%(name)s”: %(message)s") % {
            "status": status_of(refusal),
            "name": refusal.name,
            "message": message_of(refusal),
        }
    if unknowns := _unknowns(run, entries):
        return gettext("Not refused, unless by what cannot be known here: %(what)s.") % {
            "what": "; ".join(unknowns)
        }
    return gettext("Allowed.")


def _unknowns(run: _DryRun, entries: list[EntryPoint]) -> list[str]:
    found = [
        gettext("“%(name)s”, which counts per %(key)s")
        % {"name": check.rule.name, "key": check.rule.per.text}
        for check in run.state.checks
        if check.rule.can_refuse and not _is_known(check.rule, run.caller)
    ]
    if any(each.limit.is_computed for entry in entries for each in entry.blocking):
        found.append(gettext("a limit that the view computes"))
    book = policy_cache.rulebook()
    by_address = book.blocks.names_addresses or (book.enforced_ban_rules and policy_cache.bans.on_addresses)
    if run.evaluations and by_address and run.caller.client.address is None:
        found.append(gettext("a block or a ban on their address"))
    return found


def _is_known(rule: Rule, caller: NamedCaller) -> bool:
    """Whether a real request has the same counter."""
    kinds = [part.partition(":")[0] for part in rule.per.text.split("+")]
    return all(kind in _FROM_URL or caller.owns(kind) for kind in kinds)


def _applied(run: _DryRun) -> list[Line]:
    checks = [check for check in run.state.checks if not check.rule.is_meter]
    counted = [Line(check.rule, "" if run.store_is_down else _usage(check, run.caller)) for check in checks]
    passed = [each for each in run.evaluations if not each.blocked]
    unlimited = {rule.name: rule for each in passed for rule in each.limit_set.rules if rule.spec is None}
    return counted + [Line(rule) for rule in unlimited.values()]


def _usage(check: Check, caller: NamedCaller) -> str:
    values = {"used": check.used, "limit": check.operation.spec.capacity, "cost": check.operation.cost}
    text = gettext("%(used)s of %(limit)s used; this request takes %(cost)s") % values
    if check.has_credits:
        text += "; " + gettext("credits left: %(credits)s") % {"credits": check.credits_left}
    if not _is_known(check.rule, caller):
        return gettext("It depends on the request's %(key)s.") % {"key": check.rule.per.text}
    return text


def _replaced(evaluations: list[Evaluation]) -> list[Line]:
    """The limits that lost to another of their name."""
    lines = {}
    for each in evaluations:
        if each.blocked:
            continue
        rules, plans = each.limit_set.rules, (each.plan().slug if each.target.with_plans else None, None)
        winners = {(rule.name, rule.shadow): rule for rule in rules}
        stored = [
            rule
            for name in each.scope.limit_names
            for rule in each.book.stored.by_name[name]
            if rule.plan in plans
        ]
        for rule in (*stored, *(rule for rule, _ in each.target.in_code)):
            if rule not in rules and (winner := winners.get((rule.name, rule.shadow))):
                lines[rule] = Line(
                    rule, gettext("replaced by %(source)s") % {"source": describe_source(winner)}
                )
    return list(lines.values())


def _has_own_throttles(request: Any) -> bool:
    match = request.resolver_match
    return bool(match) and has_our_middleware() and has_own_throttles(match.func)


def _notes(run: _DryRun, entries: list[EntryPoint], plan_reason: str) -> list[str]:
    evaluations = run.evaluations
    notes = [
        (
            any(each.limit.is_computed for entry in entries for each in entry.blocking),
            gettext("The view also has a limit that its code computes for each request."),
        ),
        (
            entries and not any(entry.with_plans for entry in entries),
            gettext(
                "The view's throttle_classes is empty, which lifts plans' limits. Limits for everyone apply."
            ),
        ),
        (
            _has_own_throttles(run.caller.request),
            gettext(
                "The view has DRF throttles of its own, which may refuse too. Stored limits still apply."
            ),
        ),
        (
            not entries and not has_our_middleware(),
            gettext("RateLimitMiddleware is not installed, so nothing limits this view."),
        ),
        (not run.caller.request.resolver_match, gettext("No view has this path.")),
        (
            any(each.scope.exempt for each in evaluations),
            gettext("An exempt endpoint lifts the stored limits."),
        ),
        (any(each.has_allow_rule for each in evaluations), gettext("An allow rule lifts the stored limits.")),
        (
            any(each.in_admin for each in evaluations),
            gettext("The admin's login page, and its pages for staff, escape stored limits."),
        ),
        (
            run.caller.as_of and plan_reason in ("default", "resolver"),
            describe_as_of(run.caller.as_of),
        ),
    ]
    return [note for holds, note in notes if holds]
