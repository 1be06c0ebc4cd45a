"""evaluate(): who the caller is, and which limits apply.

A request, explain, usage(), the commands and the admin all ask here, so they cannot disagree. Nothing in
this module charges a counter.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from django.urls import ResolverMatch

from ..core import clock
from ..core.terms import CustomerTerms
from ..identity.caller import Caller
from ..identity.requests import match_of
from . import hooks
from .check import Check, QuotaContext, one_per_counter
from .compiled import CompiledLimit, LimitSet, bind, own_rule
from .query import BY_GROUP, BY_URL, EVERYWHERE, NO_ENDPOINTS, Barrier, LimitQuery, PlanChoice
from .rule import Rule


class Past(NamedTuple):
    """The rules and the customers' policies as they once were, for finding the terms of past usage."""

    at: int
    book: Any
    policy_of: Callable[[Any, str], Any]  # takes the book and a subject's id


class Evaluation:
    """What evaluate() has found."""

    caller: Caller
    query: LimitQuery
    now: int
    # The Rulebook of rules/rulebook.py. hooks.py lists what the limiter uses of it.
    book: Any
    matched = NO_ENDPOINTS
    in_admin = False  # in the admin, no block, ban or stored limit applies
    barrier: Barrier | None = None
    limit_set = LimitSet(())  # the plan's limits; checks() and rules() add the customer's own terms
    past: Past | None = None
    # rules/selection.py sets the attributes below while it chooses the limits.
    known_plan: PlanChoice | None = None
    customer_terms: CustomerTerms | None = None  # None if the customer has no terms of their own
    # The version of each subject's policy that the limits were chosen by, and under "" the version of the
    # rules. It shows later whether the request had missed an edit. None if the plan made no difference.
    versions: Mapping[str, int] | None = None
    has_allow_rule = False  # an allow rule covers the caller, and lifts the stored limits
    has_read_policy = True  # False while the customer's plan, overrides and grants cannot be read

    def plan(self) -> PlanChoice:
        return self.known_plan or hooks.stored_limits.choose_plan(self)

    def checks(self, limits: Iterable[CompiledLimit] | None = None) -> list[Check]:
        """The caller's counter for each limit, or for each of the limits given."""
        caller, limit_set, own, context = self.caller, self.limit_set, self.customer_terms, None
        if limit_set.has_quota:
            context = QuotaContext(self.now, caller.subject, caller.members, self.query, self.versions)
        checks, key, tag = [], None, ""
        for limit in limit_set.limits if limits is None else limits:
            if limit.rule.per is not key:
                key = limit.rule.per
                tag = key.hash(key.read(caller))
            checks.append(Check(bind(limit, own, self.now) if own else limit, tag, context))
        return one_per_counter(checks) if limit_set.has_shared_counter else checks

    def rules(self, limit_set: LimitSet | None = None) -> list[Rule]:
        """The rules that apply, unlimited ones included, with the customer's seats and caps."""
        own, rules = self.customer_terms, (limit_set or self.limit_set).rules
        if own is None:
            return list(rules)
        return [own_rule(rule, own.seats, own.cap_on(self.book.key_of(rule))) for rule in rules]


def evaluate(caller: Caller, query: LimitQuery, past: Past | None = None, book: Any = None) -> Evaluation:
    """Matches the request's endpoints, looks for a block or a ban, and chooses the limits that apply.

    `book` is the rulebook to go by, if the caller has already looked something up in one.
    """
    evaluation, now = Evaluation(), past.at if past else clock.now()
    evaluation.caller, evaluation.query, evaluation.now, evaluation.past = caller, query, now, past
    source = hooks.stored_limits
    book = past.book if past else book or source.warm_rulebook(now) or source.rulebook(now)
    evaluation.book = book

    request, reach = caller.request, query.reach
    if reach == EVERYWHERE:
        evaluation.matched = book.everywhere
    elif (match := match_of(request)) and match.app_names and is_in_admin(caller, match):
        evaluation.in_admin = True
    # views.py marks the usage endpoint as free, so it matches no endpoint.
    elif reach != BY_URL or not (match and hasattr(match.func, "ratelimit_free")):
        evaluation.matched = book.match(request, match, query.groups, reach != BY_GROUP)

    if book.gate and not evaluation.in_admin:
        evaluation.barrier = book.gate.barrier(evaluation)
    if evaluation.barrier and reach != EVERYWHERE:
        return evaluation  # finding the plan might look up the very token that is being guessed

    if evaluation.matched.limit_names or query.in_code or query.needs_policy:
        evaluation.limit_set = source.choose_limits(evaluation)
    return evaluation


def is_in_admin(caller: Caller, match: ResolverMatch | None) -> bool:
    """Whether the request is to the admin, where no block, ban or stored limit applies.

    Staff must always be able to log in and use the admin, so that they can undo a bad rule. The admin's own
    views send anyone else to its login page, so those views are let through for everybody.
    """
    if not match or "admin" not in match.app_names:
        return False
    leads_to_login = hasattr(match.func, "admin_site") or hasattr(match.func, "model_admin")
    return match.url_name == "login" or leads_to_login or bool(getattr(caller.user, "is_staff", False))
