"""The usage endpoint for callers whom DRF authenticates."""

from typing import Any

from django.utils.cache import add_never_cache_headers
from rest_framework.permissions import AllowAny
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ..adapters.drf import PlanThrottle, raise_refusal
from ..core.decision import unavailable
from ..core.errors import StoreError
from .usage import usage_report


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
            response = Response(usage_report(request))
        except StoreError:
            raise_refusal(request, unavailable("usage"))
        add_never_cache_headers(response)
        return response
