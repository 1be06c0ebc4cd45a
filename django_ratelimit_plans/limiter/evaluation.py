"""evaluate(): who the caller is, and which limits apply.

A request, explain, usage(), the commands and the admin all ask here, so they cannot disagree. Nothing in
this module charges a counter.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.urls import ResolverMatch

from ..core import clock
from ..core.decision import Decision
from ..identity.caller import Caller
from . import seams
from .check import Check, Occasion
from .compiled import NO_LIMITS, CompiledLimit, LimitSet
from .stacking import one_per_counter
from .target import BY_GROUP, BY_URL, EVERYWHERE, Target


@dataclass(frozen=True, slots=True)
class Scope:
    """What a request's endpoints add up to."""

    endpoints: frozenset[str] = frozenset()
    limit_names: tuple[str, ...] = ()  # of the stored limits that apply
    exempt_limit_names: tuple[str, ...] = ()  # of those that an exempt endpoint lifts
    cost: int = 1
    exempt: bool = False


EMPTY_SCOPE = Scope()


class PlanChoice(NamedTuple):
    slug: str | None
    reason: str  # "trial", "assignment", "resolver" or "default"


class Barrier(NamedTuple):
    """A gate's refusal."""

    decision: Decision
    is_by_address: bool  # then it is logged under the address, so that nobody's credentials are looked up
    cause: Any  # the gate's own account of it, for reports


class Evaluation:
    """What evaluate() has found."""

    caller: Caller
    target: Target
    now: int
    book: Any  # the rulebook, of which the limiter uses only what seams.Rulebook has
    scope = EMPTY_SCOPE
    in_admin = False  # so no gate or stored limit applies
    barrier: Barrier | None = None
    limit_set: LimitSet = NO_LIMITS
    # Choosing the limits also finds these.
    known_plan: PlanChoice | None = None
    has_allow_rule = False  # which lifts the stored limits
    has_read_policy = True  # False while the customer's plan, overrides and grants cannot be read

    def plan(self) -> PlanChoice:
        return self.known_plan or seams.stored_limits.choose_plan(self)

    def checks(self, limits: Iterable[CompiledLimit] | None = None) -> list[Check]:
        """The caller's counter for each limit, or for each of the limits given."""
        caller, limits = self.caller, self.limit_set.limits if limits is None else limits
        occasion = (
            Occasion(self.now, caller.subject, caller.members, self.target) if self.limit_set.quotas else None
        )
        checks = [Check(limit, limit.rule.per.tag(caller), occasion) for limit in limits]
        return one_per_counter(checks) if self.limit_set.has_shared_counter else checks


def evaluate(caller: Caller, target: Target, at: int = 0) -> Evaluation:
    """`at` is for use that is past: trials, overrides and periods are then taken as of that time."""
    evaluation, now = Evaluation(), clock.now()
    evaluation.caller, evaluation.target, evaluation.now = caller, target, at or now
    book = evaluation.book = seams.stored_limits.warm_rulebook(now) or seams.stored_limits.rulebook(now)

    request, reach = caller.request, target.reach
    if reach == EVERYWHERE:
        evaluation.scope = book.everywhere
    elif (match := request.resolver_match) and match.app_names and is_in_admin(caller, match):
        evaluation.in_admin = True
    # billing/usage_view.py marks the usage endpoint as free, and it keeps the empty scope.
    elif reach != BY_URL or not (match and hasattr(match.func, "ratelimit_free")):
        evaluation.scope = book.scope(request, match, target.groups, reach != BY_GROUP)

    for gate in () if evaluation.in_admin else book.gates:
        evaluation.barrier = evaluation.barrier or gate.barrier(evaluation)
    if evaluation.barrier and reach != EVERYWHERE:
        return evaluation  # finding the plan might look up the very token that is being guessed

    if evaluation.scope.limit_names or target.in_code or target.needs_policy:
        evaluation.limit_set = seams.stored_limits.choose_limits(evaluation)
    return evaluation


def is_in_admin(caller: Caller, match: ResolverMatch | None) -> bool:
    """Staff must always be able to log in to the admin and use it, so that they can undo a bad rule.

    The admin's own views send anyone else to its login page, so those are let through too.
    """
    if not match or "admin" not in match.app_names:
        return False
    leads_to_login = hasattr(match.func, "admin_site") or hasattr(match.func, "model_admin")
    return match.url_name == "login" or leads_to_login or bool(getattr(caller.user, "is_staff", False))
