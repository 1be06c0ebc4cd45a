"""LimitQuery: what a caller asks for."""

from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from ..core.decision import Decision
from .rule import CodeRule

# Which endpoints a LimitQuery reaches.
BY_URL: Final = "url"  # those that match the request, and those that `groups` names
FAILED_AUTHENTICATION: Final = "failed"  # the same, even on the usage endpoint, which is otherwise free
BY_GROUP: Final = "group"  # only those that `groups` names
EVERYWHERE: Final = "everywhere"  # all of them, for a report on a customer


class LimitQuery(NamedTuple):
    """What a caller asks for, as far as the request's URL does not say."""

    reach: str = BY_URL
    groups: tuple[str, ...] = ()  # slugs of the endpoints that the view's code names, as with `group=`
    in_code: tuple[CodeRule, ...] = ()
    cost: int = 0  # a decorator's cost, for the stored limits that count cost
    needs_policy: bool = False  # an override or a billing day could change one of the limits in code
    with_plans: bool = True  # False on a DRF view that has no throttles, where only limits for everyone apply
    only: str = ""  # the name of the one stored limit that is wanted, if the others are not

    def after(self, earlier: "LimitQuery") -> "LimitQuery":
        """For a request's later step, which keeps what an earlier one has asked for."""
        if BY_GROUP in (self.reach, earlier.reach):
            return self
        # The earlier cost is not for an endpoint that only this step names.
        cost = max(self.cost, earlier.cost) if {*self.groups} <= {*earlier.groups, "default"} else self.cost
        groups = tuple(dict.fromkeys(earlier.groups + self.groups))
        return self._replace(groups=groups, cost=cost, with_plans=self.with_plans or earlier.with_plans)


@dataclass(frozen=True, slots=True)
class MatchedEndpoints:
    """What a request's endpoints add up to."""

    endpoints: frozenset[str] = frozenset()
    limit_names: tuple[str, ...] = ()  # of the stored limits that apply
    exempt_limit_names: tuple[str, ...] = ()  # of those that an exempt endpoint lifts
    cost: int = 1
    exempt: bool = False


NO_ENDPOINTS = MatchedEndpoints()


class PlanChoice(NamedTuple):
    slug: str | None
    reason: str  # "trial", "assignment", "resolver" or "default"


class Barrier(NamedTuple):
    """A gate's refusal."""

    decision: Decision
    is_by_address: bool  # then it is logged under the address, so that nobody's credentials are looked up
    cause: Any  # the gate's own account of it, for reports
