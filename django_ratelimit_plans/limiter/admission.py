"""Admitting or refusing a request. The middleware, the decorator and the throttles all come through here."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from asgiref.sync import sync_to_async
from django.http import HttpResponse

from ..conf import conf
from ..core import clock, metrics
from ..core.decision import Decision, unavailable
from ..core.errors import LimitExceeded, StoreError
from ..core.subjects import Subject
from ..core.text import digest
from ..identity.address import client_of
from ..identity.caller import Caller
from ..identity.requests import django_request, sends_credentials, urlconf_of
from ..metering.known_subjects import known_subjects, member_requests
from ..policy.cache import policy_cache
from ..policy.compiled import LimitSet
from ..policy.rule import Rule
from ..policy.rulebook import Rulebook
from ..signals import limit_exceeded
from .check import Check
from .counting import refusing_check, run_checks, separate_buckets
from .entry_points import EntryPoint, target_of
from .evaluation import BY_GROUP, Evaluation, Target, evaluate
from .responses import refusal_response
from .state import RequestState

BLOCKED = "(blocked)"  # the limit name under which a block is logged

# Turns a refusal into a response, or raises the framework's own exception.
Respond = Callable[[Any, Decision], HttpResponse]


def enter(
    request: Any, state: RequestState, entry: EntryPoint, respond: Respond = refusal_response
) -> HttpResponse | None:
    """Returns the refusal. If there is none, it first waits out a leaky bucket's delay."""
    response, delay = admit(request, state, entry, respond)
    if delay:
        time.sleep(delay)
    return response


async def aenter(
    request: Any, state: RequestState, entry: EntryPoint, respond: Respond = refusal_response
) -> HttpResponse | None:
    response, delay = await _admit_in_thread(request, state, entry, respond)
    if delay:
        await asyncio.sleep(delay)
    return response


def admit(
    request: Any, state: RequestState, entry: EntryPoint, respond: Respond = refusal_response
) -> tuple[HttpResponse | None, float]:
    """Returns the refusal or None, and the seconds for which to delay the request."""
    if not conf().enabled or not (undecided := state.arrive_at(entry)):
        return None, 0.0
    evaluation = evaluate(Caller(request, state, undecided.identified), undecided.target(request))
    members = remember_customer(evaluation) if evaluation.knows_subject else ()
    if evaluation.blocked:
        return respond(request, refuse_blocked(evaluation, state)), 0.0

    checks = evaluation.checks()
    if state.checks:
        checks = state.reconcile(checks)
    if checks and (refusal := charge_checks(evaluation, state, checks)) is not None:
        return respond(request, refusal), 0.0

    if checks or evaluation.scope.limit_names:
        state.admitted_at = evaluation.now
    if members and not state.members_counted:
        state.members_counted = True
        for member in members:
            member_requests.count(evaluation.caller.subject.id, member.id, evaluation.now)
    if undecided.non_blocking:
        checks = checks + _charge_non_blocking(evaluation.caller, state, undecided)
    if metrics.recorder:
        _record_allowed(metrics.recorder, evaluation, checks)
    return None, _longest_delay(checks) if state.checks and state.limit_set.may_delay else 0.0


# The lazy user, the project's resolver and Redis can all block, so async code decides in a thread.
_admit_in_thread = sync_to_async(admit)


def nothing_applies(request: Any, groups: tuple[str, ...] = ()) -> bool:
    """True if no block, customer's ban or stored limit can apply, and no I/O is needed to tell."""
    book = policy_cache.warm_rulebook(clock.now())
    if book is None or book.blocks.until:
        return False
    if book.enforced_ban_rules and policy_cache.bans.on_customers:
        return False
    scope = book.scope(request.method, request.path_info, request.resolver_match, groups, urlconf_of(request))
    return not scope.limit_names


def address_may_be_banned(request: Any) -> bool:
    """False if it is not, and no I/O is needed to tell."""
    now = clock.now()
    book = policy_cache.warm_rulebook(now)
    return book is None or (bool(book.enforced_ban_rules) and _is_address_banned(request, book, now))


def refuse_banned_address(request: Any, state: RequestState) -> HttpResponse | None:
    """For a request that is not decided before its view, whose authentication it must not reach."""
    if not conf().enabled or not _is_address_banned(request, policy_cache.rulebook(), clock.now()):
        return None
    # An allow rule may name the session's user. A token's user is never looked up.
    evaluation = evaluate(Caller(request, state, not sends_credentials(request)), Target(BY_GROUP))
    return refusal_response(request, refuse_blocked(evaluation, state)) if evaluation.ban else None


def refuse_in_view(
    request: Any, state: RequestState, error: LimitExceeded, respond: Respond = refusal_response
) -> HttpResponse:
    """For a view that has let LimitExceeded out. Like any refused request, it costs nothing."""
    state.refusal = error.decision
    state.give_back(state.checks)
    if refusing := state.refused_by:  # the headers describe it, whether or not the request had met it before
        state.checks = [check for check in state.checks if check.key != refusing.key]
        state.add([refusing], LimitSet([refusing.limit]))
    return respond(request, error.decision)


def blocked_decision(evaluation: Evaluation) -> Decision:
    ban = evaluation.ban
    until = max(evaluation.blocked_until, ban.until if ban else 0)
    seconds = 0 if until == math.inf else clock.whole_seconds(int(until) - evaluation.now)
    return Decision(False, ban.rule.logged_as if ban else BLOCKED, retry_after=seconds, reason="blocked")


def _is_address_banned(request: Any, book: Rulebook, now: int) -> bool:
    bans = policy_cache.bans
    return bool(bans.on_addresses and bans.find(book.enforced_ban_rules, client_of(request.META).id, now))


def remember_customer(evaluation: Evaluation) -> Sequence[Subject]:
    """Notes what the request shows of its customer. Returns its members, if that is an organisation."""
    subject = evaluation.caller.subject
    if subject.anonymous:
        return ()
    known_subjects.note(subject, "", evaluation.now)
    members = evaluation.caller.members()
    for member in members:
        known_subjects.note(member, subject.id, evaluation.now)
    return members


def charge_checks(evaluation: Evaluation, state: RequestState, checks: list[Check]) -> Decision | None:
    """Returns the refusal, if there is one."""
    try:
        admitted = run_checks(checks)
    except StoreError:
        refusal = _refusal_in_outage(checks)
        state.keep_for_refund(checks)  # a quota's usage is recorded all the same, and may be refunded
        return None if refusal is None else _refuse(evaluation, state, refusal)
    state.add(checks, evaluation.limit_set)
    if evaluation.limit_set.has_shadow:
        for check in checks:
            if check.rule.shadow and _would_refuse(check, checks):
                _report(evaluation, check.decision(), check.key, check.rule)
    refusing = None if admitted else refusing_check(checks)
    if refusing is None:
        return None
    state.refused_by = refusing
    refusal = _refuse(evaluation, state, refusing.decision())
    _report(evaluation, refusal, refusing.key, refusing.rule)
    return refusal


def _charge_non_blocking(caller: Caller, state: RequestState, entry: EntryPoint) -> list[Check]:
    """For block=False. Each such limit gets a call of its own, so that being over it spares no other."""
    charged = []
    for each in entry.non_blocking:
        target = target_of([each], caller.request, BY_GROUP, each.limit.endpoints)
        evaluation, fresh, is_over = evaluate(caller, target), [], False
        for check in evaluation.checks():
            separate_buckets(check, state.checks)
            if earlier := state.check_on(check.key):  # a blocking limit has charged the same counter
                is_over = is_over or earlier.result.used > check.operation.spec.capacity
            else:
                fresh.append(check)
        try:
            if fresh and run_checks(fresh):
                state.add(fresh, evaluation.limit_set)
                charged += fresh
            elif fresh:
                is_over = True
        except StoreError:
            state.keep_for_refund(fresh)
            is_over = is_over or _refusal_in_outage(fresh) is not None
        if is_over:
            django_request(caller.request).limited = True
    return charged


def _longest_delay(checks: Sequence[Check]) -> float:
    delays = [check.result.delay for check in checks if check.charged and not check.rule.shadow]
    return max(delays, default=0) / 1000


def _record_allowed(recorder: metrics.Recorder, evaluation: Evaluation, checks: Sequence[Check]) -> None:
    for check in checks:
        if not check.rule.shadow:
            recorder.allowed(check.rule.name, _plan_slug(evaluation))


def _refusal_in_outage(checks: Sequence[Check]) -> Decision | None:
    enforced = [check for check in checks if check.rule.can_refuse]
    return unavailable(enforced[0].rule.name) if enforced and conf().on_store_failure == "deny" else None


def refuse_blocked(evaluation: Evaluation, state: RequestState) -> Decision:
    refusal = _refuse(evaluation, state, blocked_decision(evaluation))
    if evaluation.ban and evaluation.ban.subject == evaluation.caller.client.id:
        # It is logged under the address, so that nobody's credentials are looked up.
        evaluation.caller = Caller(evaluation.caller.request, state, identified=False)
    _report(evaluation, refusal, digest(refusal.name, evaluation.caller.subject.id))
    return refusal


def _refuse(evaluation: Evaluation, state: RequestState, refusal: Decision) -> Decision:
    if len(state.entries) > 1:  # a refused request costs nothing, whatever earlier entry points took
        state.give_back(state.checks)
    if evaluation.caller.request is not None:
        django_request(evaluation.caller.request).limited = True
    state.refusal = refusal
    return refusal


def _would_refuse(shadow: Check, checks: list[Check]) -> bool:
    """Once enforced, a quota takes over the real counter, which may hold usage from before its shadow."""
    spec, name = shadow.operation.spec, shadow.rule.name
    if shadow.terms and any(each.credits_left for each in checks if each.rule.name == name):
        return False
    if shadow.terms and not shadow.result.wait:
        for real in checks:
            is_twin = real.terms and real.rule.name == name and real.operation.spec.window == spec.window
            if is_twin and real.charged and not real.rule.shadow and real.result.used > spec.amount:
                shadow.result = shadow.result._replace(wait=shadow.result.reset)
    return bool(shadow.result.wait)


def _report(evaluation: Evaluation, decision: Decision, key: str, rule: Rule | None = None) -> None:
    if rule and rule.per.shared:  # the log has one row for each key, and a row names one customer
        key = digest(key, evaluation.caller.subject.id)
    limit_exceeded.send_robust(
        Decision,
        request=evaluation.caller.request,
        decision=decision,
        subject=evaluation.caller.subject,
        member=next(iter(evaluation.caller.members()), None),
        plan=_plan_slug(evaluation),
        endpoint=rule.endpoint if rule else "",
        key_hash=key,
        shadow=bool(rule and rule.shadow),
        shadow_id=rule.shadow_id if rule else "",
    )


def _plan_slug(evaluation: Evaluation) -> str | None:
    return evaluation.plan().slug if evaluation.caller.identified else None
