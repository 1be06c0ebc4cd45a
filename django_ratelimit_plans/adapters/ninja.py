"""Django Ninja.

Ninja calls a throttle on the event loop, and gives it no response to put headers on. So our throttle only
marks an operation, and the middleware adds the decision to that operation's checks, after authentication.
"""

import inspect
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest
from ninja.throttling import BaseThrottle

from ..limiter.admission import aenter, enter
from ..limiter.entry_points import entry_point
from ..limiter.state import MIDDLEWARE, RequestState, state_of

GROUPS = ("default",)


class PlanThrottle(BaseThrottle):
    def allow_request(self, request: HttpRequest) -> bool:
        is_real = type(request).__module__.startswith("django.")  # Ninja's TestClient sends a mock
        if is_real and state_of(request).finisher != MIDDLEWARE:
            raise ImproperlyConfigured("Ninja's PlanThrottle needs RateLimitMiddleware in MIDDLEWARE.")
        return True


def operation_of(view: Any, method: str) -> Any:
    """None if the path has no operation for the method."""
    path_view = (
        getattr(view, "__self__", None) or inspect.getclosurevars(inspect.unwrap(view)).nonlocals["self"]
    )
    return next((operation for operation in path_view.operations if method in operation.methods), None)


def is_throttled(operation: Any) -> bool:
    return bool(operation) and any(isinstance(each, PlanThrottle) for each in operation.throttle_objects)


def decide_after_checks(operation: Any) -> None:
    """Patches the operation. Doing so again changes nothing."""
    run_checks = type(operation)._run_checks

    def run_checks_and_decide(request: Any) -> Any:
        if error := run_checks(operation, request):
            return error
        return enter(request, _authenticated(request), entry_point((), request.method, GROUPS))

    async def arun_checks_and_decide(request: Any) -> Any:
        if error := await run_checks(operation, request):
            return error
        state = await sync_to_async(_authenticated)(request)  # a token's user may take a query
        return await aenter(request, state, entry_point((), request.method, GROUPS))

    operation._run_checks = arun_checks_and_decide if operation.is_async else run_checks_and_decide


def _authenticated(request: Any) -> RequestState:
    """Ninja leaves request.user alone. Its `auth` is often the user, or a token that has one."""
    state, auth = state_of(request), getattr(request, "auth", None)
    user = getattr(auth, "user", auth)
    if hasattr(user, "is_authenticated"):
        state.user = user
    return state
