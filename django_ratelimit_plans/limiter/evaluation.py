"""evaluate(): who the caller is, and which limits apply.

A request, explain, usage(), the commands and the admin all ask here, so they cannot disagree. Nothing in
this module charges a counter.
"""

from collections.abc import Iterable
from typing import Any, Final, NamedTuple

from ..conf import conf
from ..core import clock
from ..identity.caller import Caller
from ..policy.cache import policy_cache
from ..policy.compiled import CompiledLimit, LimitSet
from ..policy.precedence import CodeRule, Selection
from ..policy.rule import Rule
from ..policy.rulebook import EMPTY_SCOPE, PlanChoice, Rulebook, Scope
from .counting import Check, one_per_counter

# Which endpoints a Target reaches.
BY_URL: Final = "url"  # those that match the request, and those that `groups` names
FAILED_AUTHENTICATION: Final = "failed"  # the same, even on the usage endpoint, which is otherwise free
BY_GROUP: Final = "group"  # only those that `groups` names
EVERYWHERE: Final = "everywhere"  # all of them, for a report on a customer


class Target(NamedTuple):
    """What a caller asks for, as far as the request's URL does not say."""

    reach: str = BY_URL
    groups: tuple[str, ...] = ()  # the endpoints that the view's code names
    in_code: tuple[CodeRule, ...] = ()
    cost: int = 0  # a decorator's cost, for the stored limits that count cost
    needs_policy: bool = False  # an override or a billing day could change one of the limits in code


def evaluate(caller: Caller, target: Target) -> "Evaluation":
    now = clock.now()
    book = policy_cache.rulebook(now)
    evaluation = Evaluation(caller, target, book, now)
    if target.reach == EVERYWHERE:
        evaluation.scope = book.everywhere
    elif _is_way_into_admin(caller):
        evaluation.in_admin = True
    else:
        evaluation.scope = _scope(book, caller.request, target)

    names = evaluation.scope.names
    if book.blocks.until and not evaluation.in_admin:
        evaluation.blocked = book.blocks.covers(caller, now)
    if book.allows.until and names and book.allows.covers(caller, now):
        evaluation.allowed, names = True, ()
    evaluation.limit_set = evaluation.select(names)
    return evaluation


class Evaluation:
    scope: Scope = EMPTY_SCOPE
    in_admin = False  # so neither blocks nor stored limits apply
    blocked = False
    allowed = False  # by an allow rule, which lifts the stored limits
    limit_set: LimitSet

    def __init__(self, caller: Caller, target: Target, book: Rulebook, now: int) -> None:
        self.caller = caller
        self.target = target
        self.book = book
        self.now = now

    def plan(self) -> PlanChoice:
        subject = self.caller.subject
        return self.book.plan_of(subject, policy_cache.subject_policy(self.book, subject.id), self.now)

    def checks(self, limits: Iterable[CompiledLimit] | None = None) -> list[Check]:
        """The caller's counter for each limit, or for each of the limits given."""
        caller, limit_set = self.caller, self.limit_set
        limits = limit_set.limits if limits is None else limits
        checks = [Check(limit, limit.rule.per.tag(caller), caller) for limit in limits]
        return one_per_counter(checks) if limit_set.has_shared_counter else checks

    def lifted_rules(self) -> list[Rule]:
        """The stored limits that would apply but for an exempt endpoint or an allow rule."""
        names = self.scope.exempt_names + (self.scope.names if self.allowed else ())
        rules = self.select(names).rules if names else ()
        return [rule for rule in rules if rule.pk and rule.name in names]

    def select(self, names: tuple[str, ...]) -> LimitSet:
        """Those stored limits and the limits in code, under the caller's plan and overrides."""
        caller, target, book, now = self.caller, self.target, self.book, self.now
        cost = max(self.scope.cost, target.cost)
        preflight = target.reach != EVERYWHERE and _is_preflight(caller.request)
        # Finding the subject may load a session or run the resolver, so it is skipped where it cannot matter.
        if not (caller.identified and (names or target.needs_policy)):
            return book.limits(Selection(names, cost, target.in_code, preflight, caller.identified), now)

        subject = caller.subject
        policy = policy_cache.subject_policy(book, subject.id)
        plan = book.plan_of(subject, policy, now).slug
        overrides = policy.live_overrides(now) if policy.overrides else ()
        selection = Selection(
            names, cost, target.in_code, preflight, True, plan, subject.anonymous, policy.quota_day, overrides
        )
        limit_set = book.limits(selection, now)

        if limit_set.has_per_user and conf().subject and caller.user_id and caller.user_id != subject.id:
            member_overrides = policy_cache.subject_policy(book, caller.user_id).live_overrides(now)
            return book.limits(selection._replace(member_overrides=member_overrides), now)
        return limit_set


def _scope(book: Rulebook, request: Any, target: Target) -> Scope:
    if target.reach == BY_GROUP:
        return book.scope(request.method, "", None, target.groups)
    match = request.resolver_match
    if target.reach == BY_URL and match and hasattr(match.func, "ratelimit_free"):  # the usage endpoint
        return EMPTY_SCOPE
    return book.scope(request.method, request.path_info, match, target.groups)


def _is_way_into_admin(caller: Caller) -> bool:
    """Staff must always be able to log in and use the admin, so that they can undo a bad rule."""
    match = caller.request.resolver_match
    if match is None or "admin" not in match.app_names:
        return False
    return match.url_name == "login" or bool(getattr(caller.user, "is_staff", False))


def _is_preflight(request: Any) -> bool:
    return request.method == "OPTIONS" and "HTTP_ACCESS_CONTROL_REQUEST_METHOD" in request.META
