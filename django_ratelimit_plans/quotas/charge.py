"""charge(): recording a cost that is known only after the work.

In a view, an unknown name is logged instead of raised, so that the response is not lost.
"""

from contextlib import suppress
from functools import lru_cache, partial

from ..core import clock
from ..core.errors import StoreError, logger
from ..core.operations import CONCURRENCY, FORCE, journal_line
from ..core.rates import MAX_AMOUNT
from ..core.subjects import UsageTags
from ..db.queries import SafeQuery, after_commit
from ..db.writer import writer
from ..identity.caller import Caller, NamedCaller
from ..limiter.check import Check
from ..limiter.evaluation import Evaluation, evaluate
from ..limiter.finishing import tell_observers
from ..limiter.query import LimitQuery
from ..limiter.state import RequestState
from ..limiter.steps import groups_of
from ..limiter.store_call import run_checks
from ..models import KnownSubject
from ..models.base import primary
from ..rules.names import check_name, evaluate_named, plan_is_unknown, present_name
from .batches import batches, group_of_check
from .ledger.pending import Amounts, note_of
from .ledger.reading import ABANDONED_AFTER
from .ledger.references import PENDING, hash_of, is_first_charge
from .ledger.writing import add_journal

_query = SafeQuery("Cannot tell what the resolver has said of others, so the default plan applies.")
_ledger = SafeQuery("Cannot add a charge to the ledger now, so a later write will.")


def charge_caller(
    caller: Caller, state: RequestState, name: str, amount: int, reference: str | None, tags: UsageTags
) -> bool:
    """Records `amount` on the limit of that name, even past the limit. False for a repeated reference."""
    present = present_name(name)
    met = [_as_of_now(check, caller) for check in state.checks if check.rule.name == present]
    checks = list({check.store_key: check for check in met}.values())
    if not checks:
        evaluation, checks = checks_named(caller, state, name, has_reference=bool(reference))
        name = evaluation.query.only
        if not checks and isinstance(caller, NamedCaller):
            check_name(name)
        elif name not in evaluation.book.stored.by_name and not checks:
            warn_of_name(name)  # the view's work is done, and raising would lose its response
    checks = with_tags([check for check in checks if check.operation.spec.algorithm != CONCURRENCY], tags)
    if reference and checks:
        return _charge_once(caller, checks, amount, state, reference)
    if amount:
        force(checks, amount, state)
    return True


def _charge_once(
    caller: Caller, checks: list[Check], amount: int, state: RequestState, reference: str
) -> bool:
    """Charges unless the reference has been used before, and returns whether it has charged.

    A rollback undoes the reference, so the counters are charged only after the commit. The charge is never
    refunded with its request. Without these two rules, a retry would be billed twice, or not at all.
    """
    real = next((check for check in checks if not check.rule.shadow), checks[0])
    once, lines = hash_of(caller.subject.id, real.limit.limit_key, reference), {}
    charges = [check.with_action(FORCE, amount) for check in checks if amount]
    for check in (each for each in charges if each.terms):
        check.note = note_of(
            batches.pending_usage_of(check)._replace(reference=once, group=group_of_check(check))
        )
        lines[journal_line(check.note, 0)] = amount
    if is_first_charge(once, real.tag, lines):
        after_commit(partial(_count_committed, charges, lines, state))
        return True
    batches.write_again()  # the process that made the first charge may have died, and left it in its row
    write_if_outside_request(state)
    return False


def _count_committed(charges: list[Check], lines: Amounts, state: RequestState) -> None:
    """Puts a referenced charge on its counters, once its transaction has committed.

    After a long transaction, another worker may already have taken the row for a dead process's and
    counted it. In that case the charge goes to the ledger first, and the quotas' counters are only synced
    from there.
    """
    if lines and clock.now() - max(check.decided_at for check in charges) > ABANDONED_AFTER // 2:
        _ledger.run(partial(add_journal, PENDING, lines))
        charges = [check.with_action(FORCE, 0) if check.terms else check for check in charges]
    _record(charges, state)


def _as_of_now(check: Check, caller: Caller) -> Check:
    """The check under the present terms, since a long request may outlast a day, a period or a plan."""
    if not check.terms:
        return check
    quotas = [each for each in evaluate(caller, check.context.query).checks() if each.terms]
    same_counter = [each for each in quotas if each.key == check.key]
    # A new plan may have another window, and so another counter.
    same_name = [each for each in quotas if _identity(each) == _identity(check)]
    return next(iter(same_counter or same_name), check)


def _identity(check: Check) -> tuple[str, ...]:
    rule = check.rule
    return check.tag, rule.shadow_id, rule.code_id or check.limit.limit_key


def with_tags(checks: list[Check], tags: UsageTags) -> list[Check]:
    if tags and checks and not any(check.terms for check in checks):
        _warn_of_tags(checks[0].rule.name)  # raising would lose the response, as for a wrong name
    return [check.with_tags(tags) for check in checks] if tags else checks


def check_amount(amount: object, least: int = 0) -> int:
    if isinstance(amount, bool) or not isinstance(amount, int):
        raise ValueError(
            f"An amount is a whole number, not {amount!r}. Count in a smaller unit, or round it."
        )
    if amount < least:
        raise ValueError(f"An amount cannot be negative{' or 0' if least else ''}, and this is {amount}.")
    if amount > MAX_AMOUNT:
        raise ValueError("The amount is too large to count exactly. The most is 1,000,000,000,000.")
    return amount


def checks_named(
    caller: Caller, state: RequestState, name: str, *, has_reference: bool = False
) -> tuple[Evaluation, list[Check]]:
    """The caller's checks on the limits of that name, whichever endpoints those limits are on.

    There are none if the request's own endpoint is exempt. Without a request, it raises ValueError where
    the bill would depend on a guess about the customer's plan or organisation.
    """
    evaluation = evaluate_named(caller, name, can_retry=has_reference or isinstance(caller, NamedCaller))
    name, limits = evaluation.query.only, evaluation.limit_set.limits
    if isinstance(caller, NamedCaller):
        for limit in limits:
            if not caller.owns(key := limit.rule.per.text) and key != "global":
                raise ValueError(
                    f"The limit {name!r} counts per {key}, so it needs a request, not a subject."
                )
        if not caller.is_guess and not caller.as_of:  # so that one who only runs tasks is listed too
            _show_customer(evaluation)
        elif limits and plan_is_unknown(caller, evaluation) and _may_be_a_member(caller):
            raise ValueError(
                f"No request has shown whose allowance {caller.named.id} spends, and nobody is billed on a "
                "guess. Pass its organisation, or Subject(id, plan) if it has none."
            )
        elif plan_is_unknown(caller, evaluation) and _bill_depends_on_plan(evaluation, name):
            raise ValueError(
                f"No request has shown the plan of {caller.named.id}, and nobody is billed on a guess. "
                "Pass Subject(id, plan), or call set_plan()."
            )
    elif evaluate(caller, LimitQuery(groups=groups_of(state.steps))).matched.exempt:
        return evaluation, []
    else:
        _show_customer(evaluation)
    return evaluation, evaluation.checks()


def _show_customer(evaluation: Evaluation) -> None:
    """Tells the observers of the customer, so that the admin lists them."""
    alone = RequestState()
    alone.evaluation = evaluation
    tell_observers(alone)


def _may_be_a_member(caller: NamedCaller) -> bool:
    """Whether the caller may be spending an organisation's allowance.

    Only the resolver knows, and it needs a request. So any API key may be, and any user if the site has
    members.
    """
    members = primary(KnownSubject).filter(counted_as__gt="")
    return bool(caller.key or (caller.user_id and _query.read(members.exists)))


def _bill_depends_on_plan(evaluation: Evaluation, name: str) -> bool:
    """Whether guessing the plan could bill overage wrongly, or give away what should be paid for."""
    rules, limits = evaluation.book.stored.by_name.get(name, ()), [each.limit for each in evaluation.checks()]
    if not any(rule.plan for rule in rules):
        return False
    if any(limit.rule.soft and limit.rule.source != "override" for limit in limits):
        return True
    has_credits = any(limit.terms and limit.terms.grants for limit in limits)
    # Where the resolver never names a plan, the default plan is no guess.
    named_plans = primary(KnownSubject).exclude(resolver_plan="")
    return (has_credits or any(rule.soft for rule in rules)) and bool(_query.read(named_plans.exists))


def force(checks: list[Check], amount: int, state: RequestState) -> None:
    """Charges the amount even past the limits. It is refunded if the request is."""
    charges = [check.with_action(FORCE, amount) for check in checks]
    _record(charges, state)
    state.keep_for_refund(charges)


def _record(charges: list[Check], state: RequestState) -> None:
    if not charges:
        return
    with suppress(StoreError):  # the breaker has logged it, and the work is done either way
        run_checks(charges)
        state.note_latest(charges)
    write_if_outside_request(state)


def write_if_outside_request(state: RequestState) -> None:
    """Lets the writer do what is due, where no request is about to end and do so."""
    if not state.finisher:  # as in a task, or in a stream, which may flow for long before its request ends
        writer.write_due()


@lru_cache(maxsize=100)
def warn_of_name(name: str) -> None:
    logger.warning(
        "Code names the limit %r, which does not exist or is off; nothing is limited or recorded.", name
    )


@lru_cache(maxsize=100)
def _warn_of_tags(name: str) -> None:
    logger.warning("Code passes tags for the limit %r, which is no quota. They are not kept.", name)
