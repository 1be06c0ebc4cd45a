"""Admitting a request: block, select, count, report. Every entry point comes through here."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from asgiref.sync import sync_to_async
from django.dispatch import Signal
from django.urls import ResolverMatch

from ..conf import conf
from ..core import clock
from ..core.decision import Decision
from ..core.steps import TAKE
from ..core.text import digest
from ..identity.caller import Caller
from ..policy.cache import policy
from ..policy.rulebook import NO_SCOPE, Rulebook
from ..signals import limit_exceeded
from ..stores import StoreError
from .counting import Check, count
from .declared import Applied
from .selection import select
from .visit import Visit, give_back, state_of, visit_of

BLOCKED = "(blocked)"

allowed = Signal()  # with `checks` and `plan`, for metrics


def enter(
    request: Any, applied: Sequence[Applied] = (), groups: tuple[str, ...] = (), identify: bool = True
) -> Decision | None:
    """Returns the refusal, if there is one, having waited out any delay."""
    refusal, delay = admit(request, applied, groups, identify)
    if delay:
        time.sleep(delay)
    return refusal


async def aenter(
    request: Any, applied: Sequence[Applied] = (), groups: tuple[str, ...] = (), identify: bool = True
) -> Decision | None:
    # In a thread, since the lazy user, the project's resolver and Redis can all block.
    refusal, delay = await sync_to_async(admit)(request, applied, groups, identify)
    if delay:
        await asyncio.sleep(delay)
    return refusal


def nothing_applies(request: Any) -> bool:
    """True if that is known without any I/O, going by the request's path and view."""
    book = policy.warm()
    if book is None or book.access.blocks_anyone:
        return False
    return not book.scope(request.method, request.path_info, request.resolver_match).names


def admit(
    request: Any,
    applied: Sequence[Applied] = (),
    groups: tuple[str, ...] = (),
    identify: bool = True,
    *,
    turned_away: bool = False,
) -> tuple[Decision | None, float]:
    """Returns the refusal or None, and the seconds for which to delay the request."""
    state = state_of(request)
    if applied:
        state.setdefault("limited", False)
    if not conf().enabled:
        return None, 0.0
    visit, book, caller = visit_of(request), policy.rulebook(), Caller(request, identify)
    visit.decided = True
    hard, soft = [], []
    for each in applied:
        if each not in visit.applied and each.declared.applies_to(request.method):
            visit.applied.append(each)
            if each.declared.block:
                hard.append(each)
                groups += each.declared.endpoints
            else:
                soft.append(each)
    visit.groups += groups

    match = request.resolver_match
    escapes = escapes_rules(caller, match)
    if book.access.blocks_anyone and not escapes and book.access.covers("block", caller, clock.now()):
        refusal = Decision(False, BLOCKED, reason="blocked")
        _report(book, caller, refusal, digest(BLOCKED, caller.subject.id))
        return _refuse(visit, state, refusal), 0.0

    free = is_free(match) and not turned_away  # it is no place to try tokens for nothing
    only_soft = soft and not (hard or groups or state.get("_ratelimit_claimed") == "middleware")
    scope = (
        NO_SCOPE
        if escapes or free or only_soft
        else book.scope(request.method, request.path_info, match, visit.groups)
    )
    checks = visit.not_yet_charged(select(book, caller, scope, hard))
    refused = _take(visit, checks)
    for check in checks:
        if check.reading.wait and check.rule.shadow:
            _report(book, caller, check.decision(), check.step.key, check)
    if refused and not refused.reading.wait:
        return _refuse(visit, state, unavailable(refused.rule.name)), 0.0
    if refused:
        refusal, visit.refused_by = _refuse(visit, state, refused.decision()), refused
        visit.add(checks)  # for the headers
        _report(book, caller, refusal, refused.step.key, refused)
        return refusal, 0.0

    for each in soft:
        checks += _take_softly(visit, book, caller, each)
    if allowed.receivers and checks:
        allowed.send_robust(None, checks=checks, plan=_plan(book, caller))
    delay = 0
    for check in checks:
        if check.reading.delay > delay and check.took and not check.rule.shadow:
            delay = check.reading.delay
    return None, delay / 1000


def _take_softly(visit: Visit, book: Rulebook, caller: Caller, applied: Applied) -> list[Check]:
    """For block=False. Only what this decorator names: its refusal must not spare other limits."""
    scope = book.scope(caller.request.method, "", None, applied.declared.endpoints)
    fresh, over = [], False
    for check in select(book, caller, scope, [applied]):
        if charged := visit.checks.get(check.step.key):  # a blocking limit has the same counter
            over = over or charged.reading.used > check.step.meter.capacity
        else:
            fresh.append(check)
    if _take(visit, fresh) or over:
        state_of(caller.request)["limited"] = True
    return fresh


def _take(visit: Visit, checks: Sequence[Check]) -> Check | None:
    """Counts the checks into the visit, or returns the one that makes the caller wait longest."""
    if not checks:
        return None
    try:
        admitted = count(checks)
    except StoreError:
        enforced = [check for check in checks if not check.rule.shadow]
        return enforced[0] if enforced and conf().on_store_failure == "deny" else None
    if not admitted:
        return longest_wait(checks)
    visit.add(checks)
    return None


def longest_wait(checks: Sequence[Check]) -> Check:
    return max(checks, key=lambda check: check.reading.wait * (check.step.action == TAKE))


def unavailable(name: str) -> Decision:
    return Decision(False, name, retry_after=5, reason="unavailable")


def _refuse(visit: Visit, state: dict[str, Any], refusal: Decision) -> Decision:
    if visit.checks:
        give_back(visit.checks.values())  # what earlier entry points took
    state["limited"] = True
    visit.refusal = refusal
    return refusal


def escapes_rules(caller: Caller, match: ResolverMatch | None) -> bool:
    """Staff must always be able to reach the admin, to undo a bad rule."""
    if match is None or "admin" not in match.app_names:
        return False
    return match.url_name == "login" or bool(getattr(caller.user, "is_staff", False))


def is_free(match: ResolverMatch | None) -> bool:
    """The usage endpoint costs its caller nothing."""
    return match is not None and hasattr(match.func, "ratelimit_free")


def _plan(book: Rulebook, caller: Caller) -> str | None:
    return book.plan_of(caller.subject, policy.terms(caller.subject.id))[0] if caller.identify else None


def _report(book: Rulebook, caller: Caller, decision: Decision, key: str, check: Check | None = None) -> None:
    limit_exceeded.send_robust(
        Decision,
        request=caller.request,
        decision=decision,
        subject=caller.subject,
        plan=_plan(book, caller),
        endpoint=check.rule.endpoint if check else "",
        key_hash=key,
        shadow=bool(check and check.rule.shadow),
    )
