"""Django Ninja.

Ninja calls a throttle on the event loop, and gives it no response to put headers on. So our throttle only
puts an operation in the endpoint `default`. The middleware adds the decision to every operation's checks,
after authentication.
"""

import inspect
from typing import Any, NoReturn

from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest
from ninja.throttling import BaseThrottle

from ..core.errors import LimitExceeded
from ..limiter.admission import aadmit, admit, nothing_applies
from ..limiter.state import MIDDLEWARE, state_of
from ..limiter.steps import Step, step_for


class PlanThrottle(BaseThrottle):
    def allow_request(self, request: HttpRequest) -> bool:
        is_real = type(request).__module__.startswith("django.")  # Ninja's TestClient sends a mock
        if is_real and state_of(request).finisher != MIDDLEWARE:
            raise ImproperlyConfigured("Ninja's PlanThrottle needs RateLimitMiddleware in MIDDLEWARE.")
        return True


def operation_of(view: Any, method: str) -> Any:
    """The Ninja operation that serves this method on the view's path, or None."""
    path_view = (
        getattr(view, "__self__", None) or inspect.getclosurevars(inspect.unwrap(view)).nonlocals["self"]
    )
    return next((operation for operation in path_view.operations if method in operation.methods), None)


def groups_of(operation: Any) -> tuple[str, ...]:
    return ("default",) if any(isinstance(each, PlanThrottle) for each in operation.throttle_objects) else ()


def decide_after_checks(operation: Any) -> None:
    """Patches the operation to decide its limits after Ninja's own checks. Doing so again changes nothing."""
    kind, groups = type(operation), groups_of(operation)
    # LimitExceeded must reach our middleware. Without this handler, Ninja would answer it with a 500 while
    # DEBUG is on, or with the project's handler for all errors.
    operation.api._exception_handlers.setdefault(LimitExceeded, _let_out)

    def run_checks_and_decide(request: Any) -> Any:
        if error := kind._run_checks(operation, request):
            return error
        step = _postponed_step(request, groups)
        return admit(request, state_of(request), step) if step else None

    async def arun_checks_and_decide(request: Any) -> Any:
        if error := await kind._run_checks(operation, request):
            return error
        step = _postponed_step(request, groups)
        return await aadmit(request, state_of(request), step) if step else None

    operation._run_checks = arun_checks_and_decide if operation.is_async else run_checks_and_decide


def _let_out(request: Any, error: Exception) -> NoReturn:
    raise error


def _postponed_step(request: Any, groups: tuple[str, ...]) -> Step | None:
    """The step that the middleware has left for now. None if it has left none, or if no limit applies."""
    state = state_of(request)
    is_postponed, state.is_postponed, state.user_is_in_auth = state.is_postponed, False, True
    is_needed = is_postponed and (state.steps or not nothing_applies(request, groups))
    return step_for((), request.method, groups) if is_needed else None
