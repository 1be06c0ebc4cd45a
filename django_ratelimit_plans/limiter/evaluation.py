"""evaluate(): who the caller is, and which limits apply.

A request, explain, usage(), the commands and the admin all ask here, so they cannot disagree. Nothing in
this module charges a counter.
"""

from collections.abc import Iterable
from typing import Any, Final, NamedTuple

from django.urls import ResolverMatch

from ..conf import conf
from ..core import clock
from ..identity.caller import Caller
from ..identity.requests import urlconf_of
from ..policy.bans import ActiveBan
from ..policy.cache import policy_cache
from ..policy.compiled import CompiledLimit, LimitSet
from ..policy.precedence import CodeRule, Selection
from ..policy.rule import Rule
from ..policy.rulebook import EMPTY_SCOPE, PlanChoice, Rulebook, Scope
from ..policy.subjects import Overrides
from .check import Check
from .counting import one_per_counter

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
    with_plans: bool = True  # False on a DRF view that has no throttles, where only limits for everyone apply


def evaluate(caller: Caller, target: Target, at: int = 0) -> "Evaluation":
    """`at` is for use that is past: trials, overrides and periods are then taken as of that time."""
    evaluation = Evaluation()
    evaluation.caller, evaluation.target = caller, target
    now = clock.now()
    book = evaluation.book = policy_cache.warm_rulebook(now) or policy_cache.rulebook(now)
    now = evaluation.now = at or now

    request, reach = caller.request, target.reach
    if reach == EVERYWHERE:
        evaluation.scope = book.everywhere
    elif (match := request.resolver_match) and match.app_names and is_in_admin(caller, match):
        evaluation.in_admin = True
    elif reach == BY_GROUP:
        evaluation.scope = book.scope(request.method, "", None, target.groups, None)
    # The usage endpoint is marked as free, and keeps the empty scope.
    elif reach == FAILED_AUTHENTICATION or not (match and hasattr(match.func, "ratelimit_free")):
        evaluation.scope = book.scope(
            request.method, request.path_info, match, target.groups, urlconf_of(request)
        )

    names = evaluation.scope.limit_names
    ban = _ban_on(caller, book, now) if book.enforced_ban_rules and not evaluation.in_admin else None
    if book.blocks.until and not evaluation.in_admin:
        evaluation.blocked_until = book.blocks.covers_until(caller, not ban or _may_resolve(caller, ban))
        evaluation.blocked = evaluation.blocked_until > now
    if ban:
        evaluation.blocked, evaluation.ban = True, ban
        if reach != EVERYWHERE:  # finding the plan might look up the very token that is being guessed
            evaluation.limit_set = LimitSet(())
            return evaluation
    if book.allows.until and names and book.allows.covers(caller, now):
        evaluation.has_allow_rule = True
        evaluation.limit_set = evaluation.select(
            (), tuple(name for name in names if name in book.stored.quota_windows)
        )
    else:
        evaluation.limit_set = evaluation.select(names)
    return evaluation


class Evaluation:
    """What evaluate() has found."""

    caller: Caller
    target: Target
    now: int
    book: Rulebook
    scope: Scope = EMPTY_SCOPE
    in_admin = False  # so no block, ban or stored limit applies
    blocked = False  # by a block rule or a ban
    blocked_until: float = 0  # by block rules
    ban: ActiveBan | None = None
    has_allow_rule = False  # which lifts the stored limits
    knows_terms = True  # False while the customer's plan, overrides and grants cannot be read
    limit_set: LimitSet
    _plan: PlanChoice | None = None

    @property
    def knows_subject(self) -> bool:
        """Finding it may load a session, so that is done only where a rule has needed it."""
        return "subject" in self.caller.__dict__

    def plan(self) -> PlanChoice:
        if self._plan is None:
            subject = self.caller.subject
            self._plan = self.book.plan_of(
                subject, policy_cache.subject_policy(self.book, subject.id), self.now
            )
        return self._plan

    def checks(self, limits: Iterable[CompiledLimit] | None = None) -> list[Check]:
        """The caller's counter for each limit, or for each of the limits given."""
        caller, checks = self.caller, []
        for limit in self.limit_set.limits if limits is None else limits:
            checks.append(check := Check(limit, limit.rule.per.tag(caller), caller, self.now))
            if limit.terms:
                check.target = self.target
                check.payer = caller.subject if limit.guess else None
        return one_per_counter(checks) if self.limit_set.has_shared_counter else checks

    def lifted_rules(self) -> list[Rule]:
        """The stored limits that would apply but for an exempt endpoint or an allow rule."""
        names = self.scope.exempt_limit_names + (self.scope.limit_names if self.has_allow_rule else ())
        rules = self.select(names).rules if names else ()
        return [rule for rule in rules if rule.is_stored and rule.name in names]

    def select(self, names: tuple[str, ...], lifted: tuple[str, ...] = ()) -> LimitSet:
        """Those stored limits and the limits in code, under the caller's plan and overrides."""
        caller, book, now = self.caller, self.book, self.now
        reach, _, in_code, cost, needs_policy, with_plans = self.target
        if not with_plans:
            names, lifted = book.stored.for_everyone(names), book.stored.for_everyone(lifted)
        cost = max(cost, self.scope.cost)
        preflight = (
            reach != EVERYWHERE and caller.request.method == "OPTIONS" and _is_preflight(caller.request)
        )
        # Finding the subject may load a session or run the resolver, so it is skipped where it cannot matter.
        if not (caller.identified and (names or needs_policy or lifted)):
            return book.limits(Selection(names, cost, in_code, preflight, caller.identified), now)

        subject = caller.subject
        policy = policy_cache.subject_policy(book, subject.id)
        plan = self._plan = book.plan_of(subject, policy, now)
        overrides = policy.live_overrides(now) if policy.overrides else ()
        selection = Selection(
            names,
            cost,
            in_code,
            preflight,
            True,
            plan.slug,
            subject.anonymous,
            policy.billing_day,
            policy.grants,
            overrides,
        )
        if not policy.is_known or (book.may_be_outdated and not subject.anonymous):
            self.knows_terms = False
        if lifted:
            selection = selection._replace(lifted_names=lifted)
        if not with_plans:
            usual = book.stored.for_plan(names, plan.slug, subject.anonymous)
            apart = tuple(rule.name for rule in usual if rule.plan)
            selection = selection._replace(plan=None, with_plans=False, counted_apart=apart)
        if conf().subject:
            selection = self._with_members_overrides(selection)
        return book.limits(selection if self.knows_terms else selection._replace(knows_terms=False), now)

    def _with_members_overrides(self, selection: Selection) -> Selection:
        """Those of the user and of the key, where they spend an organisation's allowance."""
        caller, book = self.caller, self.book
        keys = book.stored.keys | {rule.per.text for rule, _ in selection.in_code}

        def overrides_of(member_id: str | None) -> Overrides:
            if not member_id or member_id == caller.subject.id:
                return ()
            policy = policy_cache.subject_policy(book, member_id)
            self.knows_terms &= policy.is_known
            return policy.live_overrides(self.now)

        by_user = overrides_of(caller.user_id) if "user" in keys else ()
        by_key = overrides_of(caller.key.id) if "api_key" in keys and caller.key else ()
        return (
            selection._replace(member_overrides=by_user, key_overrides=by_key)
            if by_user or by_key
            else selection
        )


def _ban_on(caller: Caller, book: Rulebook, now: int) -> ActiveBan | None:
    bans = policy_cache.bans
    ban = bans.find(book.enforced_ban_rules, caller.client.id, now) if bans.on_addresses else None
    if ban is None and bans.on_customers and caller.identified:
        ban = bans.find(book.enforced_ban_rules, caller.subject.id, now)
    is_allowed = ban and book.allows.until and book.allows.covers(caller, now, _may_resolve(caller, ban))
    return None if is_allowed else ban


def _may_resolve(caller: Caller, ban: ActiveBan) -> bool:
    """The resolver may look up an API key, which it must not do for a banned address that has no session."""
    return ban.subject != caller.client.id or caller.user is not None


def is_in_admin(caller: Caller, match: ResolverMatch | None) -> bool:
    """Staff must always be able to log in to the admin and use it, so that they can undo a bad rule."""
    if not match or "admin" not in match.app_names:
        return False
    return match.url_name == "login" or bool(getattr(caller.user, "is_staff", False))


def _is_preflight(request: Any) -> bool:
    return "HTTP_ACCESS_CONTROL_REQUEST_METHOD" in request.META
