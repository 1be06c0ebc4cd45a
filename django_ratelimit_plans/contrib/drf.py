"""The usage endpoint for callers whom DRF authenticates."""

from typing import Any

from django.utils.cache import add_never_cache_headers
from rest_framework.permissions import AllowAny
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ..limiter.admission import unavailable
from ..stores import StoreError
from ..throttling import PlanThrottle, refusal_in_drf
from ..views import report


class UsageView(APIView):
    """Your plan, and what is left of each of its limits. Asking costs nothing."""

    permission_classes = [AllowAny]
    throttle_classes = [PlanThrottle]  # blocks still apply, and bad tokens are still charged

    @classmethod
    def as_view(cls, **initkwargs: Any) -> Any:
        view: Any = super().as_view(**initkwargs)
        view.ratelimit_free = True
        return view

    def get(self, request: Request) -> Response:
        try:
            response = Response(report(request))
        except StoreError:
            raise refusal_in_drf(request, unavailable("usage")) from None
        add_never_cache_headers(response)
        return response
