"""What follows a refusal: the request gets back what it was charged, and `limit_exceeded` is sent."""

from collections.abc import Sequence

from ..conf import conf
from ..core.decision import Decision, unavailable
from ..core.errors import LimitExceeded
from ..core.text import digest
from ..identity.caller import Caller
from ..identity.requests import django_request
from ..signals import limit_exceeded
from .check import Check
from .evaluation import Evaluation
from .query import REJECTED_CREDENTIALS
from .rule import Rule
from .state import RequestState
from .store_call import StoreCall, refusing_check


def refuse(evaluation: Evaluation, state: RequestState, refusal: Decision) -> Decision:
    if len(state.steps) > 1:  # a refused request costs nothing, whatever its earlier steps took
        state.give_back(state.checks)
    if evaluation.caller.request is not None:
        django_request(evaluation.caller.request).limited = True
    state.refusal = refusal
    return refusal


def refuse_over_limit(
    evaluation: Evaluation, state: RequestState, checks: Sequence[Check]
) -> Decision | None:
    state.refused_by = refusing = refusing_check(checks)
    if refusing is None:
        return None
    refusal = refuse(evaluation, state, refusing.decision())
    _report(evaluation, refusal, refusing.key, refusing.rule, is_reservation=not state.steps)
    return refusal


def refuse_at_gate(evaluation: Evaluation, state: RequestState) -> Decision:
    """Refuses a caller who is blocked or banned."""
    assert evaluation.barrier is not None
    refusal = refuse(evaluation, state, evaluation.barrier.decision)
    if evaluation.barrier.is_by_address:
        evaluation.caller = Caller(evaluation.caller.request, state, identified=False)
    _report(evaluation, refusal, digest(refusal.name, evaluation.caller.subject.id))
    return refusal


def refuse_in_view(state: RequestState, error: LimitExceeded) -> Decision:
    """Refuses a request whose view has raised LimitExceeded. Like any refused request, it costs nothing."""
    state.refusal = error.decision
    state.give_back(state.checks)
    refusing = state.refused_by
    if refusing and not state.check_on(refusing.key):  # the headers describe only the state's checks
        state.add(StoreCall.answered([refusing]))
    return error.decision


def refusal_in_outage(checks: Sequence[Check]) -> Decision | None:
    """The refusal that ON_STORE_FAILURE asks for, if any, when the store is down and has no fallback."""
    enforced = [check for check in checks if check.rule.can_refuse]
    return unavailable(enforced[0].rule.name) if enforced and conf().on_store_failure == "deny" else None


def report_shadows(evaluation: Evaluation, checks: Sequence[Check]) -> None:
    for check in checks:
        if check.rule.shadow and _would_refuse(check, checks):
            _report(evaluation, check.decision(), check.key, check.rule)


def _would_refuse(shadow: Check, checks: Sequence[Check]) -> bool:
    """Whether a shadow limit would have refused the request if it were enforced.

    An enforced quota could spend the customer's credits. It would also take over the counter of the real
    quota of its name, which may hold usage from before the shadow limit was made.
    """
    spec, name = shadow.operation.spec, shadow.rule.name
    if shadow.terms and any(each.credits_left for each in checks if each.rule.name == name):
        return False
    if shadow.terms and not shadow.result.wait:
        for real in checks:
            is_twin = real.terms and real.rule.name == name and real.operation.spec.window == spec.window
            if is_twin and real.charged and not real.rule.shadow and real.result.used > spec.amount:
                shadow.result = shadow.result._replace(wait=shadow.result.reset)
    return bool(shadow.result.wait)


def _report(
    evaluation: Evaluation,
    decision: Decision,
    key: str,
    rule: Rule | None = None,
    is_reservation: bool = False,
) -> None:
    # Customers may share a counter, as neighbours do at one address, but each needs a row in the log.
    if rule and rule.per.text != "subject":
        mark = REJECTED_CREDENTIALS if key.endswith(REJECTED_CREDENTIALS) else ""
        key = digest(key, evaluation.caller.subject.id) + mark
    limit_exceeded.send_robust(
        Decision,
        request=evaluation.caller.request,
        decision=decision,
        subject=evaluation.caller.subject,
        member=next(iter(evaluation.caller.members), None),
        plan=evaluation.plan().slug if evaluation.caller.identified else None,
        endpoint=rule.endpoint if rule else "",
        key_hash=key,
        shadow=bool(rule and rule.shadow),
        shadow_id=rule.shadow_id if rule else "",
        is_reservation=is_reservation,
    )
