"""The RateLimit header fields. They describe one caller, so no shared cache may keep them."""

from typing import Any
from urllib.parse import quote

from django.http import HttpResponseBase
from django.http.response import ResponseHeaders

from ..conf import conf
from ..core.algorithms import MAX_VALUE
from ..core.clock import whole_seconds
from .state import RequestState

_OURS = {"ratelimit", "ratelimit-policy", "x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"}


class _HeadersOfOneCaller(ResponseHeaders):
    """Each of Django's ways to cache a response pickles it. Our fields are left out of the pickle."""

    def __reduce__(self) -> tuple[Any, ...]:
        return ResponseHeaders, ({name: text for name, text in self.items() if name.lower() not in _OURS},)


def add_headers(response: HttpResponseBase, state: RequestState) -> None:
    """They describe the limit that refused the request, or else the one with the least left."""
    nearest, remaining, until_reset = None, 0, 0
    if state.refusal is None:
        for check in state.checks:
            if check.limit.advertised:
                result = check.latest or check.result
                room = result.ceiling if check.terms else check.operation.spec.capacity
                if room == MAX_VALUE:  # the ledger could not be read, so what is left is not known
                    continue
                left = room - result.used if room > result.used else 0
                # Of two limits with as little left, the one that resets later is described.
                if nearest is None or left < remaining or (left == remaining and result.reset > until_reset):
                    nearest, remaining, until_reset = check, left, result.reset
    elif state.refused_by and state.refused_by.limit.advertised:
        nearest, remaining, until_reset = (
            state.refused_by,
            state.refusal.remaining or 0,
            state.refused_by.result.wait,
        )
    headers = response.headers
    if nearest is None or _invites_shared_caches(headers.get("Cache-Control", "").lower()):
        return
    if type(headers) is ResponseHeaders:
        headers.__class__ = _HeadersOfOneCaller

    limit, reset = nearest.operation.spec.capacity, whole_seconds(until_reset)
    styles = conf().headers
    if "draft-7" in styles:
        headers["RateLimit"] = f"limit={limit}, remaining={remaining}, reset={reset}"
        if policy := state.limit_set.draft_7_policy[nearest.limit]:
            headers["RateLimit-Policy"] = policy
    if "draft-10" in styles:
        headers["RateLimit"] = f'"{quote(nearest.rule.name)}";r={remaining};t={reset}'
        headers["RateLimit-Policy"] = state.limit_set.draft_10_policy
    if "x-ratelimit" in styles:
        headers["X-RateLimit-Limit"] = str(limit)
        headers["X-RateLimit-Remaining"] = str(remaining)
        headers["X-RateLimit-Reset"] = str(whole_seconds((nearest.latest or nearest.result).at + until_reset))


def _invites_shared_caches(cache_control: str) -> bool:
    """A CDN stores such a response as it is, even if it was fetched with credentials."""
    return "public" in cache_control or "s-maxage" in cache_control
