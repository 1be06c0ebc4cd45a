"""A throttle for Django Ninja: `NinjaAPI(throttle=PlanThrottle())`, with RateLimitMiddleware installed.

Ninja calls a throttle on the event loop, and gives it no response to put headers on. So the throttle marks
an operation, and the middleware adds the decision to that operation's checks, after its authentication.
"""

import inspect
from functools import cache
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest
from ninja.throttling import BaseThrottle

from ..limiter.admission import aenter, enter
from ..responses import refuse

_GROUPS = ("default",)


class PlanThrottle(BaseThrottle):
    def allow_request(self, request: HttpRequest) -> bool:
        # Ninja's TestClient runs no middleware, and its request is a mock.
        if (
            type(request).__module__.startswith("django.")
            and vars(request).get("_ratelimit_claimed") != "middleware"
        ):
            raise ImproperlyConfigured("Ninja's PlanThrottle needs RateLimitMiddleware in MIDDLEWARE.")
        return True


@cache
def throttled_methods(view: Any) -> frozenset[str]:
    """Also has the operations of those methods decide, the first time that it sees their view."""
    path_view = (
        getattr(view, "__self__", None) or inspect.getclosurevars(inspect.unwrap(view)).nonlocals["self"]
    )
    methods: set[str] = set()
    for operation in path_view.operations:
        if any(isinstance(throttle, PlanThrottle) for throttle in operation.throttle_objects):
            _decide_after_checks(operation)
            methods.update(operation.methods)
    return frozenset(methods)


def _decide_after_checks(operation: Any) -> None:
    run_checks = type(operation)._run_checks

    def checks(request: HttpRequest) -> Any:
        if error := run_checks(operation, request):
            return error
        _note_user(request)
        refusal = enter(request, (), _GROUPS)
        return None if refusal is None else refuse(request, refusal)

    async def achecks(request: HttpRequest) -> Any:
        if error := await run_checks(operation, request):
            return error
        await sync_to_async(_note_user)(request)
        refusal = await aenter(request, (), _GROUPS)
        return None if refusal is None else await sync_to_async(refuse)(request, refusal)

    operation._run_checks = achecks if operation.is_async else checks


def _note_user(request: Any) -> None:
    """Ninja leaves request.user alone. Its `auth` is often the user, or a token that has one."""
    auth = getattr(request, "auth", None)
    user = getattr(auth, "user", auth)
    if hasattr(user, "is_authenticated"):
        request._ratelimit_user = user
