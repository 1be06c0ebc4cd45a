"""RequestState: all that this app keeps on a request."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, Final

from ..core import clock
from ..core.decision import Decision
from ..core.operations import CONCURRENCY
from ..identity.caller import Credentials
from ..identity.requests import django_request
from .check import Check
from .code_limits import BoundLimit
from .evaluation import Evaluation
from .steps import Step
from .store_call import StoreCall, refund

STATE: Final = "_ratelimit"  # the request's attribute

# Who will finish the request: the middleware, or else the view's outermost decorator or its throttle.
MIDDLEWARE: Final = "middleware"
VIEW: Final = "view"

# The request that the middleware is serving, for authenticate() calls that are not given it.
current_request: ContextVar[Any] = ContextVar("ratelimit_request", default=None)
# Whether the code that is running makes the chunks of an async response, which has begun.
is_streaming = ContextVar("ratelimit_is_streaming", default=False)


class RequestState(Credentials):
    """Every default is immutable and on the class, so that a request which meets no limit pays for none."""

    finisher: str | None = None  # None outside a request, and once it has been finished
    finished = False
    status = 0  # the status of the response that finish() saw; 0 if the request met no limit

    # What is still to be decided. adapters/decision_point.py says where that will be.
    view: Any = None  # what the decorators pass to decision_point()
    is_postponed = False  # the middleware has left the stored limits to a later step
    waiting: tuple[BoundLimit, ...] = ()  # decorators around a DRF view wait for it to authenticate

    # What has been decided.
    steps: tuple[Step, ...] = ()  # a reservation or a charge() has a state of its own, with none
    # The evaluation of the latest step that took in the stored limits, or else of the first step. finish()
    # clears it, and keeps only its rulebook.
    evaluation: Evaluation | None = None
    rulebook: Any = None
    call: StoreCall | None = None  # the answered calls of all the steps, joined into one
    unanswered: Sequence[Check] = ()  # checks for which the store failed, with no fallback
    reserved: frozenset[str] = frozenset()  # the counters on which the view has called reserve()
    refusal: Decision | None = None
    refused_by: Check | None = None
    turned_away_with = 0  # the 401, 403 or 404 that a refusal has replaced
    delay = 0  # milliseconds by which a leaky bucket has yet to delay the request

    # What may have to be given back.
    refundable: Sequence[Check] = ()  # on limits that have `refund_on`, the latest first
    slots: Sequence[Check] = ()  # on concurrency limits
    slots_taken_at = 0

    # What login/ keeps here.
    login_refusal: Decision | None = None  # the middleware answers with it, if nothing else has
    device_tags: tuple[str, ...] = ()  # the name and the account that have logged in, for the device cookie
    # Hashes of the credentials that this request has tried, each with the accounts that were locked then.
    failed_guesses: Mapping[int, Any] = MappingProxyType({})
    challenge_solved = False

    @property
    def checks(self) -> Sequence[Check]:
        return self.call.checks if self.call else ()

    def check_on(self, key: str) -> Check | None:
        return next((check for check in self.checks if check.key == key), None)

    def add(self, call: StoreCall) -> None:
        """Records a call that the store has answered, with the refunds, slots and delay that it brings."""
        self.call = self.call.joined(call) if self.call else call
        if call.limit_set.may_refund:
            self.keep_for_refund(call.checks)
            slots = [check for check in call.checks if check.operation.spec.algorithm == CONCURRENCY]
            self.slots, self.slots_taken_at = [*self.slots, *slots], self.slots_taken_at or clock.now()
        if call.limit_set.may_delay:
            delays = [check.result.delay for check in call.checks if check.charged and not check.rule.shadow]
            self.delay = max([self.delay, *delays])

    def add_unanswered(self, checks: Sequence[Check]) -> None:
        self.unanswered = [*self.unanswered, *checks]
        self.keep_for_refund(checks)  # a quota's usage is recorded all the same

    def take_delay(self) -> float:
        """Returns the seconds for which the request has yet to sleep. The caller must sleep them."""
        delay, self.delay = self.delay, 0
        return delay / 1000

    def keep_for_refund(self, charges: Sequence[Check]) -> None:
        self.refundable = [*(charge for charge in charges if charge.rule.refund_on), *self.refundable]

    def give_back(self, checks: Sequence[Check]) -> None:
        self.note_latest(refund(checks))

    def withdraw(self, checks: Sequence[Check]) -> None:
        """Gives back and forgets charges that a later step replaces."""
        refund(checks)
        self.unanswered = [check for check in self.unanswered if check not in checks]
        self.call = self.call and self.call.without(checks)

    def note_latest(self, done: Sequence[Check]) -> None:
        """Records the results of a later charge or refund, so that the headers say what is left after it."""
        if self.call and done:
            results = {check.key: check.result for check in done}
            earlier = zip(self.call.checks, self.call.latest, strict=True)
            self.call.latest = [results.get(check.key, result) for check, result in earlier]


def state_of(request: Any) -> RequestState:
    """The request's state, which is made if there is none. `request` is Django's or DRF's."""
    plain = django_request(request)
    state = getattr(plain, STATE, None)
    if not isinstance(state, RequestState):  # a test's Mock has every attribute
        setattr(plain, STATE, state := RequestState())
    return state


def begin(request: Any, finisher: str) -> tuple[RequestState, bool]:
    """Returns the request's state, and whether the calling code must finish the request.

    That duty falls to whatever meets the request first: the middleware, a decorator or a throttle. `request`
    is Django's own, never DRF's.
    """
    attributes = request.__dict__
    state: RequestState | None = attributes.get(STATE)
    if state is None or state.finished:  # a test may send one request object twice
        state = attributes[STATE] = RequestState()
    elif state.finisher:
        return state, False
    state.finisher = finisher
    is_streaming.set(False)  # under WSGI, a thread keeps the value from its last request
    return state, True
