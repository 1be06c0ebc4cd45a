"""Choosing a caller's limits, under their plan and overrides.

The limiter calls this module through the LimitSource protocol in limiter/hooks.py.
"""

from typing import Any

from ..conf import conf
from ..db.times import QUARTER_HOUR
from ..identity.requests import sends_credentials
from ..limiter.compiled import LimitSet
from ..limiter.evaluation import Evaluation
from ..limiter.query import EVERYWHERE, FAILED_AUTHENTICATION, PREFLIGHT, REJECTED_CREDENTIALS, PlanChoice
from ..limiter.rule import Rule
from .cache import RULES, rule_cache
from .policy import EMPTY_POLICY, Overrides, SubjectPolicy
from .rulebook import Rulebook

rulebook = rule_cache.rulebook
warm_rulebook = rule_cache.warm_rulebook


def policy_of(evaluation: Evaluation, subject_id: str) -> SubjectPolicy:
    read = evaluation.past.policy_of if evaluation.past else rule_cache.subject_policy
    return read(evaluation.book, subject_id)


def choose_plan(evaluation: Evaluation) -> PlanChoice:
    book: Rulebook = evaluation.book
    subject = evaluation.caller.subject
    evaluation.known_plan = book.plan_of(subject, policy_of(evaluation, subject.id), evaluation.now)
    return evaluation.known_plan


def choose_limits(evaluation: Evaluation, names: tuple[str, ...] | None = None) -> LimitSet:
    """Returns the limits in code, and the stored ones on the request's endpoints or else in `names`."""
    book: Rulebook = evaluation.book
    caller, now = evaluation.caller, evaluation.now
    today = book.start_of_day(now // QUARTER_HOUR)
    reach, _, in_code, cost, needs_policy, with_plans, only = evaluation.query
    lifted: tuple[str, ...] = ()
    if names is None:
        names = evaluation.matched.limit_names
        if only:
            names = (only,) if only in names else ()
        if book.allows.until and names and book.allows.covers(caller, now):
            evaluation.has_allow_rule = True
            lifted = tuple(name for name in names if name in book.stored.quota_windows)
            names = ()
    if not with_plans:
        names, lifted = book.stored.for_everyone(names), book.stored.for_everyone(lifted)
    cost = max(cost, evaluation.matched.cost)
    suffix = ""
    if reach == FAILED_AUTHENTICATION and sends_credentials(caller.request) and caller.subject.anonymous:
        suffix = REJECTED_CREDENTIALS
    elif reach != EVERYWHERE and caller.request.method == "OPTIONS":
        suffix = PREFLIGHT if "HTTP_ACCESS_CONTROL_REQUEST_METHOD" in caller.request.META else ""
    # book.limits() takes the fields of a Selection, and caches compile_limits().
    # Finding the subject may load a session or run the resolver, so it is skipped where it cannot matter.
    if not (caller.identified and (names or needs_policy or lifted)):
        return book.limits(today, names, cost, in_code, suffix, caller.identified)

    subject = caller.subject
    policy = policy_of(evaluation, subject.id)
    plan = evaluation.known_plan = book.plan_of(subject, policy, now)
    unusual: dict[str, Any] = {}  # the fields of a Selection that most callers leave at their defaults
    if not policy.is_known or (book.may_be_outdated and not subject.anonymous):
        evaluation.has_read_policy = False
    versions = evaluation.versions = {RULES: book.version, subject.id: policy.version}
    if policy is not EMPTY_POLICY:
        evaluation.customer_terms = policy.terms_at(now)
    if policy.overrides:
        unusual["overrides"] = policy.live_overrides(now)
    if lifted:
        unusual["lifted_names"] = lifted
    if not with_plans:
        usual = book.stored.for_plan(names, plan.slug, subject.anonymous)
        unusual |= {"with_plans": False, "counted_apart": tuple(rule.name for rule in usual if rule.plan)}
    if conf().subject:
        unusual |= _members_overrides(evaluation, versions)
    if unusual and evaluation.customer_terms:
        unusual["seats"] = evaluation.customer_terms.seats
    if not evaluation.has_read_policy:
        unusual["has_read_policy"] = False
    customer = plan.slug if with_plans else None, subject.anonymous
    return book.limits(today, names, cost, in_code, suffix, True, *customer, **unusual)


def lifted_rules(evaluation: Evaluation) -> list[Rule]:
    """Returns the stored limits that would apply but for an exempt endpoint or an allow rule."""
    matched = evaluation.matched
    names = matched.exempt_limit_names + (matched.limit_names if evaluation.has_allow_rule else ())
    rules = evaluation.rules(choose_limits(evaluation, names)) if names else ()
    return [rule for rule in rules if rule.is_stored and rule.name in names]


def _members_overrides(evaluation: Evaluation, versions: dict[str, int]) -> dict[str, Overrides]:
    """Returns the overrides of the user and of the API key, when they spend an organisation's allowance."""
    book: Rulebook = evaluation.book
    caller = evaluation.caller
    keys = book.stored.keys | {rule.per.text for rule, _ in evaluation.query.in_code}

    def overrides_of(member_id: str | None) -> Overrides:
        if not member_id or member_id == caller.subject.id:
            return ()
        policy = policy_of(evaluation, member_id)
        versions[member_id] = policy.version
        evaluation.has_read_policy &= policy.is_known
        return policy.live_overrides(evaluation.now)

    by_user = overrides_of(caller.user_id) if "user" in keys else ()
    by_key = overrides_of(caller.key.id) if "api_key" in keys and caller.key else ()
    return {"member_overrides": by_user, "key_overrides": by_key} if by_user or by_key else {}
