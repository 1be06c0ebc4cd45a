"""Step: the limits that a request meets together, in one call to the store. Most requests have one.

If a later decorator or throttle finds another customer or a higher cost, its charge replaces the earlier
one, which takes two more calls to the store.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from .code_limits import BoundLimit
from .query import BY_GROUP, BY_URL, LimitQuery


class Step:
    """Get one from step_for(), so that it is worked out once for each view and method."""

    def __init__(
        self,
        limits: tuple[BoundLimit, ...],  # the decorators' limits
        method: str,
        groups: tuple[str, ...] = (),  # the endpoints that a throttle names
        reach: str = BY_URL,
        identified: bool = True,  # see Caller
        with_plans: bool = True,
    ) -> None:
        self.limits, self.method, self.reach, self.identified = limits, method, reach, identified
        applying = [each for each in limits if each.limit.applies_to(method)]
        self.blocking = [each for each in applying if each.limit.block]
        self.non_blocking = [each for each in applying if not each.limit.block]
        named = [name for each in self.blocking for name in each.limit.endpoints]
        self.groups = tuple(dict.fromkeys([*groups, *named]))
        # A bare decorator, or one that names an endpoint, asks for plans' limits whatever the throttles are.
        self.with_plans = with_plans or bool(named)
        varies = any(callable(each.limit.rate) or callable(each.limit.cost) for each in self.blocking)
        self.fixed_query = None if varies else self.query(None)

    def query(self, request: Any) -> LimitQuery:
        return query_of(self.blocking, request, self.reach, self.groups, self.with_plans)

    def with_limits(self, limits: tuple[BoundLimit, ...]) -> "Step":
        return step_for(limits, self.method, self.groups, self.reach, self.identified, self.with_plans)


step_for = lru_cache(maxsize=4096)(Step)


def query_of(
    limits: Sequence[BoundLimit], request: Any, reach: str, groups: tuple[str, ...], with_plans: bool = True
) -> LimitQuery:
    """The query for these decorators' limits. It calls their rate and cost functions, if they have any."""
    in_code, stored_cost = [], 0
    for each in limits:
        cost = each.cost(request)
        # The cost of an unnamed limit with a rate of its own does not apply to stored limits.
        if cost > 1 and (each.limit.rate is None or each.limit.name):
            stored_cost = max(stored_cost, cost)
        if code_rule := each.code_rule(request, cost):
            in_code.append(code_rule)
    needs_policy = any(rule.is_replaceable or rule.algorithm == "quota" for rule, _ in in_code)
    return LimitQuery(reach, groups, tuple(in_code), stored_cost, needs_policy, with_plans)


def groups_of(steps: Sequence[Step]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for step in steps for name in step.groups))


def has_stored_limits(steps: Sequence[Step]) -> bool:
    """Whether any of the steps has taken in the stored limits on the request's URL."""
    return any(step.reach != BY_GROUP for step in steps)
