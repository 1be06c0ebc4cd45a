"""What would happen to a request, and why. It runs the request's own evaluation, and charges nothing."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from django.conf import settings
from django.utils.translation import gettext

from ..adapters.after_view import redirect_target
from ..adapters.decision_point import has_own_throttles
from ..adapters.frameworks import has_our_middleware, position_of
from ..bans.gate import ActiveBan, cause_of
from ..conf import conf
from ..core.decision import Decision
from ..core.errors import StoreError
from ..core.subjects import Subject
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
from .dry_run import DryRun, describe_barrier, describe_closed_account, dry_run, may_bar_an_address
from .violations import route_of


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
    if target := _redirect(request):
        found = explain(method, f"{quote(target)}?{request.META['QUERY_STRING']}", named, address)
        text = gettext("The site redirects that to %(path)s. There: %(answer)s")
        found.answer = text % {"path": target, "answer": found.answer}
        return found
    # Where nothing was decided, an evaluation of no endpoint still gives the plan.
    plan = evaluate(caller, LimitQuery(BY_GROUP)).plan()
    return Explanation(
        view=request.resolver_match.view_name if request.resolver_match else "",
        plan=describe_plan(plan),
        endpoints=sorted({slug for each in run.evaluations for slug in each.matched.endpoints}),
        applied=_applied_limits(run),
        replaced=_replaced_limits(run.evaluations),
        notes=_notes(run, plan.reason),
        answer=_answer(run, plan.reason)
        if request.resolver_match
        else _answer_without_view(run, plan.reason),
        refusal=run.refusal,
        ban=cause_of(run.evaluations[-1]).ban if run.evaluations else None,
    )


def _redirect(request: Any) -> str:
    """The path to which the project's middleware sends a request that has no view, or ""."""
    target = "" if request.resolver_match else redirect_target(request)
    adds = "common.CommonMiddleware" if target == f"{request.path}/" else "locale.LocaleMiddleware"
    return target if position_of(f"django.middleware.{adds}", settings.MIDDLEWARE) is not None else ""


def _answer_without_view(run: DryRun, plan_reason: str) -> str:
    """Only a view checks a token. So where there is none, a customer's limits meet only their session."""
    caller, answer = run.caller, _answer(run, plan_reason)
    if caller.named.anonymous:
        return answer
    visitor = Subject(caller.client.id)
    address = str(caller.client.address or "")
    by_token = _answer(
        dry_run(caller.request.method, quote(caller.request.path), visitor, address, has_token=True), ""
    )
    if by_token == answer or caller.user is None:
        return by_token
    text = gettext("With a token or a key: %(token)s Signed in with a browser: %(session)s")
    return text % {"token": by_token, "session": answer}


def _answer(run: DryRun, plan_reason: str) -> str:
    """One sentence that says whether the request would be allowed, and if not, why."""
    refusal = run.refusal
    if refusal is None and not run.caller.request.resolver_match:
        return gettext("404. The site has no such page.")
    if closed := describe_closed_account(run.caller):
        return closed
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
    if refusal := latest_refusal(run.caller, route=route_of(run.caller.request), is_reservation=True):
        with suppress(StoreError):
            checks = CustomerLimits(run.caller).next_request({refusal.name: refusal.cost}).values()
            full = [each for each in checks if each.rule.name == refusal.name and each.result.wait]
            return next((each for each in full if each.rule.can_refuse), None)
    return None


def _reservable_names(run: DryRun) -> list[str]:
    """The limits that count what code charges, on this request's endpoints or on one that has no URLs."""
    book, names = rule_cache.rulebook(), {check.rule.name for check in run.checks}
    return [
        rule.name
        for rule in evaluate_everywhere(run.caller).rules()
        if rule.counts == "charges" and rule.can_refuse and (endpoint := book.endpoint(rule.endpoint))
        if rule.name in names or not (endpoint.paths or endpoint.views)
    ]


def _unknowns(run: DryRun) -> list[str]:
    """Describes each thing that could refuse a real request, but that a dry run cannot check."""
    found = [
        gettext("“%(name)s”, which counts %(key)s")
        % {"name": check.rule.name, "key": describe_key(check.rule.per.text)}
        for check in run.checks
        if check.rule.can_refuse and not run.knows_counter(check.rule)
    ]
    if any(each.limit.is_computed for step in run.steps for each in step.blocking):
        found.append(gettext("a limit that the site's code works out"))
    found += [
        gettext("how much the call asks of “%(name)s”") % {"name": name} for name in _reservable_names(run)
    ]
    if run.evaluations and run.caller.client.address is None and may_bar_an_address():
        found.append(gettext("a block or a ban on their address"))
    return found


def _applied_limits(run: DryRun) -> list[ExplainedLimit]:
    checks = [check for check in run.checks if not check.rule.is_meter]
    counted = [
        ExplainedLimit(check.rule, "" if run.store_is_down else _describe_usage(check, run))
        for check in checks
    ]
    passed = [each for each in run.evaluations if not each.barrier]
    unlimited = {rule.name: rule for each in passed for rule in each.limit_set.rules if rule.spec is None}
    return counted + [ExplainedLimit(rule) for rule in unlimited.values()]


def _describe_usage(check: Check, run: DryRun) -> str:
    values = {
        "used": describe_number(check.used),
        "limit": describe_number(check.operation.spec.capacity),
        "cost": describe_number(check.operation.cost),
    }
    text = gettext("%(used)s of %(limit)s used; this request takes %(cost)s") % values
    if check.rule.counts == "charges":
        text = gettext("%(used)s of %(limit)s used; the site's code decides what this takes") % values
    if check.has_credits:
        text += "; " + gettext("credits left: %(credits)s") % {"credits": describe_number(check.credits_left)}
    if not run.knows_counter(check.rule):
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
                "Plans' limits do not apply here, only those for everyone. The site's code says so, with an "
                "empty throttle_classes."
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
        (not match and run.refusal is not None, gettext("The site has no such page.")),
        (
            any(each.matched.exempt for each in run.evaluations),
            gettext("This page is exempt from the limits that are set in the admin."),
        ),
        (
            any(each.has_allow_rule for each in run.evaluations),
            gettext("An allow rule frees them from the limits that are set in the admin."),
        ),
        (
            any(each.in_admin for each in run.evaluations),
            gettext("The limits that are set in the admin never apply to the admin itself."),
        ),
        (
            run.caller.as_of and plan_reason in ("default", "resolver"),
            describe_as_of(run.caller.as_of),
        ),
    ]
    return [note for holds, note in notes if holds]
