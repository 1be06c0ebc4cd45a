"""The usage endpoint, at which callers read their own plan and allowances."""

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from .billing.usage import usage_report
from .core.decision import unavailable
from .core.errors import StoreError
from .limiter.responses import refusal_response


@never_cache
@require_safe
def usage_view(request: HttpRequest) -> HttpResponse:
    try:
        return JsonResponse(usage_report(request))
    except StoreError:
        return refusal_response(request, unavailable("usage"))


# Asking costs nothing, so a caller who has run out can still see why.
usage_view.ratelimit_free = True  # type: ignore[attr-defined]
