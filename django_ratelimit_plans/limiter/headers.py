"""The RateLimit header fields."""

from urllib.parse import quote

from django.http import HttpResponseBase

from ..conf import conf
from ..core.clock import whole_seconds
from .counting import Check
from .state import RequestState


def add_headers(response: HttpResponseBase, state: RequestState) -> None:
    """They describe the limit that refused the request, or else the one with the least left."""
    advertised = [check for check in state.checks if check.limit.advertised]
    if state.refusal is not None:
        if state.refused_by is None or not state.refused_by.limit.advertised:
            return
        nearest = state.refused_by
    elif advertised:
        nearest = min(advertised, key=_closeness) if len(advertised) > 1 else advertised[0]
    else:
        return

    result, limit = nearest.latest or nearest.result, nearest.operation.spec.capacity
    remaining = max(limit - result.used, 0)
    until_reset = result.reset if state.refusal is None else result.wait
    reset = whole_seconds(until_reset)
    headers, styles = response.headers, conf().headers
    if "draft-7" in styles:
        headers["RateLimit"] = f"limit={limit}, remaining={remaining}, reset={reset}"
        # The draft forbids two policies with one amount. The one that is described above is kept.
        policies = {check.operation.spec.amount: check.limit.policy for check in (*advertised, nearest)}
        headers["RateLimit-Policy"] = ", ".join(policies.values())
    if "draft-10" in styles:
        headers["RateLimit"] = f'"{quote(nearest.rule.name)}";r={remaining};t={reset}'
        headers["RateLimit-Policy"] = ", ".join([check.limit.named_policy for check in advertised])
    if "x-ratelimit" in styles:
        headers["X-RateLimit-Limit"] = str(limit)
        headers["X-RateLimit-Remaining"] = str(remaining)
        headers["X-RateLimit-Reset"] = str(whole_seconds(result.at + until_reset))


def _closeness(check: Check) -> tuple[int, int]:
    """The least left comes first, and among equals the one that resets last."""
    result = check.latest or check.result
    return max(check.operation.spec.capacity - result.used, 0), -result.reset
