"""What would happen to a request, and why. It runs the request's own evaluation, and charges nothing."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from django.utils.translation import gettext

from ..adapters.decision_point import has_own_throttles
from ..adapters.frameworks import has_our_middleware
from ..bans.gate import ActiveBan, cause_of
from ..conf import conf
from ..core.decision import Decision
from ..core.errors import StoreError
from ..core.subjects import Subject
from ..identity.caller import NamedCaller
from ..limiter.check import Check
from ..limiter.evaluation import Evaluation, evaluate
from ..limiter.query import BY_GROUP, LimitQuery
from ..limiter.responses import message_of, status_of
from ..limiter.rule import Rule
from ..models.describing import describe_key, describe_number
from ..quotas.customer_limits import CustomerLimits
from ..rules.cache import rule_cache
from ..rules.names import evaluate_everywhere
from ..rules.wording import describe_as_of, describe_plan, describe_rule, describe_source
from .customers.events import latest_refusal
from .dry_run import DryRun, describe_barrier, dry_run, may_bar_an_address
from .violations import route_of

_FROM_URL = ("global", "view", "method", "url")  # the kinds of key whose value needs no real request


@dataclass
class ExplainedLimit:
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
    applied: list[ExplainedLimit]
    replaced: list[ExplainedLimit]
    notes: list[str]
    answer: str
    refusal: Decision | None
    ban: ActiveBan | None


def explain(method: str, url: str, named: Subject, address: str = "") -> Explanation:
    run = dry_run(method, url, named, address)
    caller, request = run.caller, run.caller.request
    # Where nothing was decided, an evaluation of no endpoint still gives the plan.
    plan = evaluate(caller, LimitQuery(BY_GROUP)).plan()
    return Explanation(
        view=request.resolver_match.view_name if request.resolver_match else "",
        plan=describe_plan(plan),
        endpoints=sorted({slug for each in run.evaluations for slug in each.matched.endpoints}),
        applied=_applied_limits(run),
        replaced=_replaced_limits(run.evaluations),
        notes=_notes(run, plan.reason),
        answer=_answer(run, plan.reason),
        refusal=run.refusal,
        ban=cause_of(run.evaluations[-1]).ban if run.evaluations else None,
    )


def _answer(run: DryRun, plan_reason: str) -> str:
    """One sentence that says whether the request would be allowed, and if not, why."""
    refusal = run.refusal
    if not conf().enabled:
        return gettext("Allowed: limits are turned off in the settings.")
    if refusal is not None and refusal.reason == "blocked":
        return f"403. {describe_barrier(run.evaluations[-1])}"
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
    if reservation := _refused_reservation(run):
        decision = reservation.decision()
        text = gettext(
            "%(status)d from “%(name)s”, if the call asks for %(cost)s as it did last time: %(message)s"
        )
        values = {"status": status_of(decision), "name": decision.name, "message": message_of(decision)}
        return text % {**values, "cost": describe_number(decision.cost)}
    if unknowns := _unknowns(run):
        return gettext("It depends on what cannot be known here: %(what)s.") % {"what": "; ".join(unknowns)}
    return gettext("Allowed.")


def _refused_reservation(run: DryRun) -> Check | None:
    """The check that would refuse the view's reserve(), if the view asks for as much as it did last time.

    The view does not run here, so what it reserves is known only from an earlier refusal on this route.
    """
    request = run.caller.request
    refusal = request.resolver_match and latest_refusal(
        run.caller, route=route_of(request), is_reservation=True
    )
    if refusal:
        with suppress(StoreError):
            checks = CustomerLimits(run.caller).next_request({refusal.name: refusal.cost}).values()
            full = [each for each in checks if each.rule.name == refusal.name and each.result.wait]
            return next((each for each in full if each.rule.can_refuse), None)
    return None


def _reservable_names(run: DryRun) -> list[str]:
    """The limits that count what code charges, on this request's endpoints or on one that has no URLs."""
    book, names = rule_cache.rulebook(), {check.rule.name for check in run.checks}
    rules = evaluate_everywhere(run.caller).rules() if run.caller.request.resolver_match else ()
    return [
        rule.name
        for rule in rules
        if rule.counts == "charges" and rule.can_refuse and (endpoint := book.endpoint(rule.endpoint))
        if rule.name in names or not (endpoint.paths or endpoint.views)
    ]


def _unknowns(run: DryRun) -> list[str]:
    """Describes each thing that could refuse a real request, but that a dry run cannot check."""
    found = [
        gettext("“%(name)s”, which counts %(key)s")
        % {"name": check.rule.name, "key": describe_key(check.rule.per.text)}
        for check in run.checks
        if check.rule.can_refuse and not _is_counter_known(check.rule, run.caller)
    ]
    if any(each.limit.is_computed for step in run.steps for each in step.blocking):
        found.append(gettext("a limit that the site's code works out"))
    found += [
        gettext("how much the call asks of “%(name)s”") % {"name": name} for name in _reservable_names(run)
    ]
    if run.evaluations and run.caller.client.address is None and may_bar_an_address():
        found.append(gettext("a block or a ban on their address"))
    return found


def _is_counter_known(rule: Rule, caller: NamedCaller) -> bool:
    """Whether the dry run has found the same counter for this limit as a real request would."""
    kinds = [part.partition(":")[0] for part in rule.per.text.split("+")]
    return all(kind in _FROM_URL or caller.owns(kind) for kind in kinds)


def _applied_limits(run: DryRun) -> list[ExplainedLimit]:
    checks = [check for check in run.checks if not check.rule.is_meter]
    counted = [
        ExplainedLimit(check.rule, "" if run.store_is_down else _describe_usage(check, run.caller))
        for check in checks
    ]
    passed = [each for each in run.evaluations if not each.barrier]
    unlimited = {rule.name: rule for each in passed for rule in each.limit_set.rules if rule.spec is None}
    return counted + [ExplainedLimit(rule) for rule in unlimited.values()]


def _describe_usage(check: Check, caller: NamedCaller) -> str:
    values = {"used": check.used, "limit": check.operation.spec.capacity, "cost": check.operation.cost}
    text = gettext("%(used)s of %(limit)s used; this request takes %(cost)s") % values
    if check.rule.counts == "charges":
        text = gettext("%(used)s of %(limit)s used; the site's code decides what this takes") % values
    if check.has_credits:
        text += "; " + gettext("credits left: %(credits)s") % {"credits": check.credits_left}
    if not _is_counter_known(check.rule, caller):
        return gettext("It is counted %(key)s.") % {"key": describe_key(check.rule.per.text)}
    return text


def _replaced_limits(evaluations: list[Evaluation]) -> list[ExplainedLimit]:
    """The limits that do not apply because another of the same name takes precedence."""
    lines = {}
    for each in evaluations:
        if each.barrier:
            continue
        rules, plans = each.rules(), (each.plan().slug if each.query.with_plans else None, None)
        winners = {(rule.name, rule.shadow): rule for rule in rules}
        stored = [
            rule
            for name in each.matched.limit_names
            for rule in each.book.stored.by_name[name]
            if rule.plan in plans
        ]
        for rule in (*stored, *(rule for rule, _ in each.query.in_code)):
            if (winner := winners.get((rule.name, rule.shadow))) and not _is_kept(rule, rules):
                lines[rule] = ExplainedLimit(
                    rule, gettext("replaced by %(source)s") % {"source": describe_source(winner)}
                )
    return list(lines.values())


def _is_kept(rule: Rule, rules: Sequence[Rule]) -> bool:
    """Whether the rule is among those that apply.

    Seats and caps make a copy of a stored rule, so it may be there as another object.
    """
    return any(
        each is rule or (rule.pk and (each.pk, each.source) == (rule.pk, rule.source)) for each in rules
    )


def _notes(run: DryRun, plan_reason: str) -> list[str]:
    match = run.caller.request.resolver_match
    notes = [
        (
            any(each.limit.is_computed for step in run.steps for each in step.blocking),
            gettext("It also has a limit that the site's code works out for each request."),
        ),
        (
            run.steps and not any(step.with_plans for step in run.steps),
            gettext(
                "Plans' limits do not apply here, only those for everyone (its throttle_classes is empty)."
            ),
        ),
        (
            match and has_our_middleware() and has_own_throttles(match.func),
            gettext(
                "It also has limits of its own in the site's code (DRF throttles), which may refuse too."
            ),
        ),
        (
            not run.steps and not has_our_middleware(),
            gettext("RateLimitMiddleware is not installed, so nothing limits this view."),
        ),
        (not match, gettext("The site has no such page.")),
        (
            any(each.matched.exempt for each in run.evaluations),
            gettext("An exempt endpoint lifts the stored limits."),
        ),
        (
            any(each.has_allow_rule for each in run.evaluations),
            gettext("An allow rule lifts the stored limits."),
        ),
        (
            any(each.in_admin for each in run.evaluations),
            gettext("The admin's login page, and its pages for staff, escape stored limits."),
        ),
        (
            run.caller.as_of and plan_reason in ("default", "resolver"),
            describe_as_of(run.caller.as_of),
        ),
    ]
    return [note for holds, note in notes if holds]
