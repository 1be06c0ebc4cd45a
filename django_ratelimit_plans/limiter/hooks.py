"""Where features plug into the request path. wiring.py fills these in as Django starts.

The Evaluation, RequestState and StoreCall that they are given are typed as Any, because the modules that
define those import this one.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from django.urls import ResolverMatch

from .. import stores
from ..core.operations import Reply
from .compiled import LimitSet
from .query import Barrier, MatchedEndpoints, PlanChoice
from .rule import Rule


class Rulebook(Protocol):
    """All the stored rules, as they are at one moment."""

    everywhere: MatchedEndpoints

    @property
    def gates(self) -> Sequence["Gate"]:
        """Those that `gate_makers` have made for these rules."""

    def match(
        self, request: Any, match: ResolverMatch | None, groups: tuple[str, ...], by_url: bool = True
    ) -> MatchedEndpoints:
        """The endpoints that the request belongs to, and the names of the limits on them."""

    def key_of(self, rule: Rule) -> str:
        """That under which the limit's use, credits and caps are filed."""


class LimitSource(Protocol):
    """Where stored limits come from."""

    def rulebook(self, now: int) -> Rulebook: ...

    def warm_rulebook(self, now: int) -> Rulebook | None:
        """The same, or None if getting it would take I/O."""

    def choose_limits(self, evaluation: Any) -> LimitSet:
        """The stored limits and those in code that apply, under the caller's plan and overrides."""

    def choose_plan(self, evaluation: Any) -> PlanChoice: ...


class Gate(Protocol):
    """Refuses some callers before anything is counted."""

    def barrier(self, evaluation: Any) -> Barrier | None:
        """Why this caller is refused, if they are."""

    def bars_address(self, request: Any) -> bool:
        """Whether the request must be refused before its credentials are looked up. It does no I/O."""

    def may_bar(self, request: Any) -> bool:
        """False if barrier() is sure to find nothing. It does no I/O."""

    def refresh(self, poll_time: int) -> None:
        """Called whenever the worker looks for changes to the rules."""


class StatusCounter(Protocol):
    """Is told of the status that the client gets, after every middleware. It needs ours to be installed."""

    def may_count(self, state: Any, status: int) -> bool:
        """False if count_response() is sure to do nothing. It does no I/O."""

    def count_response(self, request: Any, state: Any, status: int) -> None: ...


stored_limits: LimitSource  # the module rules/selection.py

# Each is asked once for each rulebook, and returns None if those rules need no gate of its kind.
gate_makers: list[Callable[[Any], Gate | None]] = []

# Each is given the state of every request that has been evaluated, as it finishes. It is also given that of a
# reservation which the store has answered, and of a charge() outside a request; those have no `steps`.
# Limiter tells no observer. An observer may run on the event loop, so it must do no I/O, and must not raise.
# Refusals are also sent as the signal `limit_exceeded`, as they happen.
observers: list[Callable[[Any], None]] = []

status_counters: list[StatusCounter] = []

# Makes any call to the store that has a quota in it, and records what that has used: quotas/metering.py.
run_with_quotas: Callable[[Any, stores.Run], Reply]
