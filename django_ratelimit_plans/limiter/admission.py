"""Admitting or refusing a request. The middleware, the decorator and the throttles all come through here."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from asgiref.sync import sync_to_async
from django.http import HttpResponse

from ..conf import conf
from ..core import clock
from ..core.decision import Decision
from ..core.errors import StoreError
from ..identity.caller import Caller
from ..identity.requests import django_request, match_of, sends_credentials
from . import hooks
from .check import Check, still_to_decide
from .evaluation import Evaluation, evaluate
from .query import BY_GROUP, LimitQuery
from .refusing import refusal_in_outage, refuse, refuse_at_gate, refuse_over_limit, report_shadows
from .responses import refusal_response
from .state import RequestState
from .steps import Step, query_of, step_for
from .store_call import StoreCall

# Turns a refusal into a response, or raises the framework's own exception.
Respond = Callable[[Any, Decision], HttpResponse]


def admit(
    request: Any, state: RequestState, step: Step, respond: Respond = refusal_response, may_sleep: bool = True
) -> HttpResponse | None:
    """Returns the response that refuses the request, or else None, after any leaky bucket's delay."""
    if not conf().enabled:
        return None
    caller = Caller(request, state, step.identified)
    evaluation, checks = prepare_step(caller, state, step)
    if evaluation.barrier:
        return respond(request, refuse_at_gate(evaluation, state))
    if checks and (refusal := charge_or_refuse(evaluation, state, StoreCall(checks))) is not None:
        return respond(request, refusal)
    if step.non_blocking:
        _charge_non_blocking(caller, state, step)
    if state.delay and may_sleep:
        time.sleep(state.take_delay())
    return None


# The lazy user, the project's resolver and Redis can all block, so async code decides in a thread.
_admit_in_thread = sync_to_async(admit)


async def aadmit(
    request: Any, state: RequestState, step: Step, respond: Respond = refusal_response
) -> HttpResponse | None:
    """As admit(), for async code. A leaky bucket's delay is slept on the event loop, and holds no thread."""
    refusal = await _admit_in_thread(request, state, step, respond, may_sleep=False)
    if state.delay and refusal is None:
        await asyncio.sleep(state.take_delay())
    return refusal


def prepare_step(caller: Caller, state: RequestState, step: Step) -> tuple[Evaluation, list[Check]]:
    """Finds the step's limits, and returns the checks that the store has yet to decide.

    A dry run (insights/dry_run.py) calls this too, so that it differs from admit() only in its call to the
    store. The step is recorded in `state`, and any earlier charge that it replaces is given back.
    """
    query = step.fixed_query or step.query(caller.request)
    if state.evaluation:
        query = _later_query(state.evaluation, caller, query)
    evaluation = evaluate(caller, query)
    state.steps += (step,)
    if query.reach != BY_GROUP or state.evaluation is None:
        state.evaluation = evaluation

    if evaluation.barrier or not (evaluation.limit_set.limits or state.call):
        return evaluation, []
    checks = evaluation.checks()
    if state.call or state.unanswered:  # an earlier step has been to the store
        earlier = [*state.checks, *state.unanswered]
        checks, replaced = still_to_decide(checks, evaluation.limit_set.rules, earlier)
        if replaced:
            state.withdraw(replaced)
    return evaluation, checks


def charge_or_refuse(evaluation: Evaluation, state: RequestState, call: StoreCall) -> Decision | None:
    """Charges all of the call's limits and returns None, or charges none of them and returns the refusal."""
    if not call.operations:
        return None
    try:
        call.send()
    except StoreError:
        state.add_unanswered(call.checks)
        refusal = refusal_in_outage(call.checks)
        return None if refusal is None else refuse(evaluation, state, refusal)
    state.add(call)
    if call.limit_set.has_shadow:
        report_shadows(evaluation, call.checks)
    return None if call.admitted else refuse_over_limit(evaluation, state, call.checks)


def nothing_applies(request: Any, groups: tuple[str, ...] = ()) -> bool:
    """True if it is known, without any I/O, that no block, ban or stored limit applies to the request.

    Async code asks this first, so that it need not enter a thread for such a request.
    """
    book = hooks.stored_limits.warm_rulebook(clock.now())
    if book is None or (book.gate and book.gate.may_bar(request)):
        return False
    return not book.match(request, match_of(request), groups).limit_names


def may_bar_address(request: Any) -> bool:
    """False if refuse_barred_address() is sure to refuse nothing, and no I/O is needed to tell."""
    book = hooks.stored_limits.warm_rulebook(clock.now())
    return book is None or (book.gate is not None and book.gate.bars_address(request))


def refuse_barred_address(request: Any, state: RequestState) -> HttpResponse | None:
    """Refuses a banned address before the view authenticates it, so that it cannot go on guessing tokens.

    The middleware calls this for the views whose limits are decided only after authentication.
    """
    gate = hooks.stored_limits.rulebook(clock.now()).gate if conf().enabled else None
    if gate is None or not gate.bars_address(request):
        return None
    # An allow rule may name the session's user, so the caller is identified unless that would mean looking up
    # a token.
    return admit(request, state, step_for((), request.method, (), BY_GROUP, not sends_credentials(request)))


def _later_query(earlier: Evaluation, caller: Caller, query: LimitQuery) -> LimitQuery:
    """The query of a request's later step, which takes in what the earlier steps have asked for.

    A later step may no longer know the customer, as when the view has logged them out. They have been charged
    for the stored limits already, so such a step asks only for the endpoints that are new.
    """
    if earlier.query.reach == BY_GROUP or not caller.knows_less_than(earlier.caller):
        return query.after(earlier.query)
    groups = tuple(name for name in query.groups if name not in earlier.matched.endpoints)
    return query._replace(reach=BY_GROUP, groups=groups)


def _charge_non_blocking(caller: Caller, state: RequestState, step: Step) -> None:
    """Charges the limits that have block=False, and sets `request.limited` if the caller is over any.

    Each limit gets a store call of its own. In a shared call, one that is full would keep the others from
    being charged.
    """
    for each in step.non_blocking:
        evaluation = evaluate(caller, query_of([each], caller.request, BY_GROUP, each.limit.endpoints))
        checks, charged = still_to_decide(evaluation.checks(), (), [*state.checks, *state.unanswered])
        # If a blocking limit has charged the same counter, that charge stands and no second one is made.
        by_key = {check.key: check for check in charged}
        is_over = any(_is_past(check, by_key[check.key]) for check in checks if check.key in by_key)
        call = StoreCall([check for check in checks if check.key not in by_key])
        try:
            is_over |= bool(call.operations) and not call.send()
            if call.admitted:
                state.add(call)
        except StoreError:
            state.add_unanswered(call.checks)
            is_over |= refusal_in_outage(call.checks) is not None
        if is_over:
            django_request(caller.request).limited = True


def _is_past(check: Check, charged: Check) -> bool:
    """Whether the charge that a looser limit has admitted takes the shared counter past `check`'s limit."""
    spec = check.operation.spec
    return spec.is_stricter_than(charged.operation.spec) and charged.used > spec.capacity
