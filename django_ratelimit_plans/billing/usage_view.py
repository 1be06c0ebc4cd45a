"""The usage endpoint, at which callers read their own plan and allowances."""

from dataclasses import asdict
from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from ..core.decision import unavailable
from ..core.errors import StoreError
from ..identity.caller import Caller
from ..limiter.responses import refusal_response
from ..limiter.state import state_of
from .standing import Standing


def usage_report(request: Any) -> dict[str, Any]:
    """Raises StoreError while Redis is down."""
    standing = Standing(Caller(request, state_of(request)))
    return {"plan": standing.evaluation.plan().slug, "limits": [asdict(item) for item in standing.usage()]}


@never_cache
@require_safe
def usage_view(request: HttpRequest) -> HttpResponse:
    try:
        return JsonResponse(usage_report(request))
    except StoreError:
        return refusal_response(request, unavailable("usage"))


usage_view.ratelimit_free = True  # type: ignore[attr-defined]
