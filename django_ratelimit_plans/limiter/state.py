"""RequestState: all that this app keeps on a request."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, Final

from ..core import clock
from ..core.decision import Decision
from ..identity.caller import Credentials
from ..identity.requests import django_request
from ..policy.compiled import LimitSet
from .check import Check
from .code_limits import BoundLimit
from .counting import refund, separate_buckets
from .entry_points import EntryPoint

# Who will finish the request: the outermost entry point that it has met.
MIDDLEWARE: Final = "middleware"
VIEW: Final = "view"

# The request that the middleware is serving, for authenticate() calls that are not given it.
current_request: ContextVar[Any] = ContextVar("ratelimit_request", default=None)
# Whether the code that is running makes the chunks of an async response, which has begun.
is_streaming = ContextVar("ratelimit_is_streaming", default=False)


class RequestState(Credentials):
    """Every default is immutable and on the class, so that a request which meets no limit pays for none."""

    finisher: str | None = None
    finished = False
    status = 0  # of the response with which it was finished, if it had met a limit

    entries: tuple[EntryPoint, ...] = ()  # those that the request has passed
    deferred: tuple[BoundLimit, ...] = ()  # limits of decorators around a DRF view, until it authenticates
    postponed: EntryPoint | None = None  # the middleware's, until DRF or Ninja has authenticated
    checks: Sequence[Check] = ()
    limit_set: LimitSet  # that of the checks, once there are any
    later_charges: Sequence[Check] = ()  # from charge(), and those that the store failed to answer
    admitted_at = 0  # by a limit, though perhaps an unlimited one
    may_refund = False
    members_counted = False  # in the usage of their organisation
    leases_renewed_at = 0  # of its concurrency slots

    refusal: Decision | None = None
    refused_by: Check | None = None
    turned_away_with = 0  # the 401, 403 or 404 that a refusal has replaced

    login_refusal: Decision | None = None  # the middleware answers with it, if nothing else has
    device_tags: tuple[str, ...] = ()  # the name and the account that have logged in, for the device cookie
    # Hashes of the credentials that this request has tried, each with the accounts that were locked then.
    failed_guesses: Mapping[int, Any] = MappingProxyType({})
    challenge_solved = False

    def arrive_at(self, entry: EntryPoint) -> EntryPoint | None:
        """Returns what the entry point has left to decide, after those that the request has passed."""
        undecided = entry.after(self.entries) if self.entries else entry
        if undecided:
            self.entries += (undecided,)
        return undecided

    def add(self, checks: list[Check], limit_set: LimitSet) -> None:
        """`checks` come from `limit_set`."""
        if self.checks or len(checks) != len(limit_set.limits):
            checks = [*self.checks, *checks]
            limit_set = LimitSet(check.limit for check in checks)
        self.checks, self.limit_set = checks, limit_set
        if limit_set.may_refund and not self.may_refund:
            self.may_refund, self.leases_renewed_at = True, clock.now()

    def keep_for_refund(self, charges: Sequence[Check]) -> None:
        refundable = [charge for charge in charges if charge.rule.refund_on]
        if refundable:
            self.later_charges, self.may_refund = [*self.later_charges, *refundable], True

    def give_back(self, checks: Sequence[Check]) -> None:
        self.note_latest(refund(checks))

    def reconcile(self, checks: Sequence[Check]) -> list[Check]:
        """Returns the checks that are still to be charged, given what earlier entry points have charged.

        Where more is known now, such as the user or a higher cost, this refunds the earlier charge.
        """
        fresh, outdated = [], []
        for check in checks:
            separate_buckets(check, self.checks)
            earlier = self.check_on(check.key) or self._same_stored_limit(check)
            if not earlier or not _covers(earlier, check):
                fresh.append(check)
                outdated += [earlier] if earlier else []
        self.checks = [check for check in self.checks if check not in outdated]
        refund(outdated)
        return fresh

    def check_on(self, key: str) -> Check | None:
        return next((check for check in self.checks if check.key == key), None)

    def _same_stored_limit(self, check: Check) -> Check | None:
        """The earlier check of this limit, which had another key if the caller was not yet known."""
        stored = {_role(each): each for each in self.checks if each.rule.is_stored}
        return stored.get(_role(check)) if check.rule.is_stored else None

    def note_latest(self, done: Sequence[Check]) -> None:
        for each in done:
            if check := self.check_on(each.key):
                check.latest = each.result


def state_of(request: Any) -> RequestState:
    """`request` is Django's or DRF's."""
    plain = django_request(request)
    state = getattr(plain, "_ratelimit", None)
    if not isinstance(state, RequestState):  # a test's Mock has every attribute
        state = plain._ratelimit = RequestState()
    return state


def begin(request: Any, finisher: str) -> tuple[RequestState, bool]:
    """The request's state, and whether the caller is the outermost entry point, which must finish it.

    `request` is Django's own.
    """
    attributes = request.__dict__
    state: RequestState | None = attributes.get("_ratelimit")
    if state is None or state.finished:  # a test may send one request object twice
        state = attributes["_ratelimit"] = RequestState()
    elif state.finisher:
        return state, False
    state.finisher = finisher
    return state, True


def _role(check: Check) -> tuple[str, bool, bool]:
    return check.rule.name, check.rule.shadow, check.rule.is_meter


def _covers(earlier: Check, later: Check) -> bool:
    """Whether the earlier charge already holds the request to the later limit."""
    was, now = earlier.operation, later.operation
    as_strict = was.spec == now.spec or (later.rule.source == "code" and was.spec.is_stricter_than(now.spec))
    return earlier.key == later.key and was.cost >= now.cost and as_strict
