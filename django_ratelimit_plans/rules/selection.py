"""Choosing a caller's limits, under their plan and overrides. This module is the seam LimitSource."""

from typing import Any

from ..conf import conf
from ..core.rates import DAY
from ..db.times import QUARTER_HOUR
from ..limiter.compiled import LimitSet
from ..limiter.evaluation import Evaluation, PlanChoice
from ..limiter.rule import Rule
from ..limiter.target import EVERYWHERE
from .cache import rule_cache
from .rulebook import Rulebook
from .subjects import Overrides

rulebook = rule_cache.rulebook
warm_rulebook = rule_cache.warm_rulebook


def choose_plan(evaluation: Evaluation) -> PlanChoice:
    book: Rulebook = evaluation.book
    subject = evaluation.caller.subject
    plan = book.plan_of(subject, rule_cache.subject_policy(book, subject.id), evaluation.now)
    evaluation.known_plan = plan
    return plan


def choose_limits(evaluation: Evaluation, names: tuple[str, ...] | None = None) -> LimitSet:
    """The limits in code, and the stored ones in the evaluation's scope, or else those of these names."""
    book: Rulebook = evaluation.book
    caller, now = evaluation.caller, evaluation.now
    today = book.start_of_day(now // QUARTER_HOUR)
    reach, _, in_code, cost, needs_policy, with_plans = evaluation.target
    lifted: tuple[str, ...] = ()
    if names is None:
        names = evaluation.scope.limit_names
        if book.allows.until and names and book.allows.covers(caller, now):
            evaluation.has_allow_rule = True
            lifted = tuple(name for name in names if name in book.stored.quota_windows)
            names = ()
    if not with_plans:
        names, lifted = book.stored.for_everyone(names), book.stored.for_everyone(lifted)
    cost = max(cost, evaluation.scope.cost)
    is_options = reach != EVERYWHERE and caller.request.method == "OPTIONS"
    preflight = is_options and "HTTP_ACCESS_CONTROL_REQUEST_METHOD" in caller.request.META
    # book.limits() takes the fields of a Selection, and caches compile_limits().
    # Finding the subject may load a session or run the resolver, so it is skipped where it cannot matter.
    if not (caller.identified and (names or needs_policy or lifted)):
        return book.limits(today, names, cost, in_code, preflight, caller.identified)

    subject = caller.subject
    policy = rule_cache.subject_policy(book, subject.id)
    plan = evaluation.known_plan = book.plan_of(subject, policy, now)
    unusual: dict[str, Any] = {}  # the fields of a Selection that most callers leave at their defaults
    if not policy.is_known or (book.may_be_outdated and not subject.anonymous):
        evaluation.has_read_policy = False
    if policy.overrides:
        unusual["overrides"] = policy.live_overrides(now)
    if now < policy.seats_until:
        unusual["seats"] = policy.seats
    if policy.caps:
        unusual["caps"] = policy.caps
    if lifted:
        unusual["lifted_names"] = lifted
    if not with_plans:
        usual = book.stored.for_plan(names, plan.slug, subject.anonymous)
        unusual |= {"with_plans": False, "counted_apart": tuple(rule.name for rule in usual if rule.plan)}
    if conf().subject:
        unusual |= _members_overrides(evaluation)
    if not evaluation.has_read_policy:
        unusual["has_read_policy"] = False
    grants = policy.grants_at(now) if policy.expiries and policy.expiries[0][0] <= now else policy.grants
    # An anchor's periods begin at its time of day, and a shortened period at any time.
    _, time_of_day, since = policy.billing_day
    last_turn = today if time_of_day is None else now - (now - time_of_day) % (DAY * 1000)
    good_from = max(today, last_turn, since if since <= now else 0)
    customer = plan.slug if with_plans else None, subject.anonymous, policy.billing_day, grants
    return book.limits(good_from, names, cost, in_code, preflight, True, *customer, **unusual)


def lifted_rules(evaluation: Evaluation) -> list[Rule]:
    """The stored limits that would apply but for an exempt endpoint or an allow rule."""
    scope = evaluation.scope
    names = scope.exempt_limit_names + (scope.limit_names if evaluation.has_allow_rule else ())
    rules = choose_limits(evaluation, names).rules if names else ()
    return [rule for rule in rules if rule.is_stored and rule.name in names]


def _members_overrides(evaluation: Evaluation) -> dict[str, Overrides]:
    """Those of the user and of the key, where they spend an organisation's allowance."""
    book: Rulebook = evaluation.book
    caller = evaluation.caller
    keys = book.stored.keys | {rule.per.text for rule, _ in evaluation.target.in_code}

    def overrides_of(member_id: str | None) -> Overrides:
        if not member_id or member_id == caller.subject.id:
            return ()
        policy = rule_cache.subject_policy(book, member_id)
        evaluation.has_read_policy &= policy.is_known
        return policy.live_overrides(evaluation.now)

    by_user = overrides_of(caller.user_id) if "user" in keys else ()
    by_key = overrides_of(caller.key.id) if "api_key" in keys and caller.key else ()
    return {"member_overrides": by_user, "key_overrides": by_key} if by_user or by_key else {}
