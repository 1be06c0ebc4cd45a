"""EntryPoint: what the middleware, a decorator or a throttle brings to a request's decision."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from .code_limits import BoundLimit
from .evaluation import BY_GROUP, BY_URL, Target


class EntryPoint:
    """Get one from entry_point(), so that it is worked out once for each view and method."""

    def __init__(
        self,
        limits: tuple[BoundLimit, ...],
        method: str,
        groups: tuple[str, ...] = (),
        reach: str = BY_URL,
        identified: bool = True,
        with_plans: bool = True,
    ) -> None:
        self.limits, self.method, self.reach, self.identified = limits, method, reach, identified
        applying = [each for each in limits if each.limit.applies_to(method)]
        self.blocking = [each for each in applying if each.limit.block]
        self.non_blocking = [each for each in applying if not each.limit.block]
        self.groups = _unique(*groups, *(name for each in self.blocking for name in each.limit.endpoints))
        # A bare decorator, or one that names an endpoint, asks for plans' limits whatever the throttles are.
        self.with_plans = with_plans or any(each.limit.endpoints for each in self.blocking)
        varies = any(callable(each.limit.rate) or callable(each.limit.cost) for each in self.blocking)
        self._fixed_target = None if varies else self._target_for(None)

    def target(self, request: Any) -> Target:
        return self._fixed_target or self._target_for(request)

    def with_limits(self, limits: tuple[BoundLimit, ...]) -> "EntryPoint":
        return entry_point(limits, self.method, self.groups, self.reach, self.identified, self.with_plans)

    def after(self, earlier: Sequence["EntryPoint"]) -> "EntryPoint | None":
        """What is left for this entry point to decide once a request has passed the earlier ones."""
        met = {limit for entry in earlier for limit in entry.limits}
        groups = () if self.reach == BY_GROUP else groups_of(earlier)  # block=False enforces no group
        limits = tuple(limit for limit in self.limits if limit not in met)
        if self.limits and not limits and set(self.groups) <= set(groups):
            return None
        groups = _unique(*groups, *self.groups)
        with_plans = self.with_plans and all(entry.with_plans for entry in earlier)
        return entry_point(limits, self.method, groups, self.reach, self.identified, with_plans)

    def _target_for(self, request: Any) -> Target:
        target = target_of(self.blocking, request, self.reach, self.groups)
        return target if self.with_plans else target._replace(with_plans=False)


entry_point = lru_cache(maxsize=4096)(EntryPoint)


@lru_cache(maxsize=4096)
def decorator_entry_point(limits: tuple[BoundLimit, ...], method: str) -> EntryPoint:
    entry = entry_point(limits, method)
    # With block=False a decorator refuses nothing, not even for the stored limits on its URL.
    return entry_point(limits, method, (), BY_GROUP) if entry.non_blocking and not entry.blocking else entry


def target_of(limits: Sequence[BoundLimit], request: Any, reach: str, groups: tuple[str, ...]) -> Target:
    """Calls the limits' rate and cost functions, if they have any."""
    in_code, stored_cost = [], 0
    for each in limits:
        cost = each.cost(request)
        # The cost of an unnamed limit with a rate of its own does not apply to stored limits.
        if cost > 1 and (each.limit.rate is None or each.limit.name):
            stored_cost = max(stored_cost, cost)
        if code_rule := each.code_rule(request, cost):
            in_code.append(code_rule)
    needs_policy = any(rule.is_replaceable or rule.algorithm == "quota" for rule, _ in in_code)
    return Target(reach, groups, tuple(in_code), stored_cost, needs_policy)


def groups_of(entries: Sequence[EntryPoint]) -> tuple[str, ...]:
    return _unique(*(name for entry in entries for name in entry.groups))


def _unique(*names: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
