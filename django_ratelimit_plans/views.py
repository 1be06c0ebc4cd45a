"""The usage endpoint, at which callers read their own plan and allowances."""

from dataclasses import asdict
from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from .identity.caller import Caller
from .limiter.admission import unavailable
from .limiter.counters import usage_of
from .policy.cache import policy
from .responses import refuse
from .stores import StoreError


def report(request: Any) -> dict[str, Any]:
    """Raises StoreError while Redis is down."""
    caller, book = Caller(request), policy.rulebook()
    plan, _ = book.plan_of(caller.subject, policy.terms(caller.subject.id))
    return {"plan": plan, "limits": [asdict(item) for item in usage_of(caller.subject, caller)]}


@never_cache
@require_safe
def usage_view(request: HttpRequest) -> HttpResponse:
    try:
        return JsonResponse(report(request))
    except StoreError:
        return refuse(request, unavailable("usage"))


usage_view.ratelimit_free = True  # type: ignore[attr-defined]
