"""What goes into evaluate(), which is a LimitQuery, and the small values that come out of it."""

from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from ..core.decision import Decision
from .rule import CodeRule

# Which endpoints a LimitQuery reaches.
BY_URL: Final = "url"  # those that match the request, and those that `groups` names
FAILED_AUTHENTICATION: Final = "failed"  # the same, even on the usage endpoint, which is otherwise free
BY_GROUP: Final = "group"  # only those that `groups` names
EVERYWHERE: Final = "everywhere"  # all of them, for a report on a customer

# These requests have counters of their own, whose names end in these marks. A client whose token has expired
# may retry many times, and must then still be able to refresh it or to log in from the same address.
PREFLIGHT: Final = "p"
REJECTED_CREDENTIALS: Final = "!"  # no hash has this character, so a violation's key shows that it was one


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
        """This query joined with that of the request's earlier step, so that nothing asked for is lost."""
        if BY_GROUP in (self.reach, earlier.reach):
            return self
        # An earlier decorator's cost does not carry over if this step names an endpoint that is new.
        cost = max(self.cost, earlier.cost) if {*self.groups} <= {*earlier.groups, "default"} else self.cost
        groups = tuple(dict.fromkeys(earlier.groups + self.groups))
        return self._replace(groups=groups, cost=cost, with_plans=self.with_plans or earlier.with_plans)


@dataclass(frozen=True, slots=True)
class MatchedEndpoints:
    """The endpoints that a request belongs to, and the stored limits and the cost that follow from them."""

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
    """The refusal of a caller who is blocked or banned."""

    decision: Decision
    # A ban on an address is logged under that address, so that nobody's credentials are looked up.
    is_by_address: bool
    cause: Any  # the ban or the block, as a Cause of bans/gate.py, for reports
