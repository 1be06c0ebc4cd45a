"""The RateLimit header fields. They describe one caller, so no shared cache may keep them."""

import re
from typing import Any
from urllib.parse import quote

from django.http import HttpResponseBase
from django.http.response import ResponseHeaders

from ..conf import conf
from ..core.algorithms import MAX_VALUE
from ..core.clock import whole_seconds
from .state import RequestState

_OURS = {"ratelimit", "ratelimit-policy", "x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"}
# A CDN stores such a response as it is, even if it was fetched with credentials.
_FOR_SHARED_CACHES = re.compile("public|s-maxage", re.IGNORECASE)


class _HeadersOfOneCaller(ResponseHeaders):
    """Each of Django's ways to cache a response pickles it. Our fields are left out of the pickle."""

    def __reduce__(self) -> tuple[Any, ...]:
        return ResponseHeaders, ({name: text for name, text in self.items() if name.lower() not in _OURS},)


def add_headers(response: HttpResponseBase, state: RequestState) -> None:
    """They describe the limit that refused the request, or else the one with the least left."""
    call, headers = state.call, response.headers
    assert call is not None
    nearest, remaining, until_reset, now = None, 0, 0, 0
    if state.refusal is None:
        for index, limit in call.limit_set.advertised.items():
            result = call.latest[index]
            room = result.ceiling if limit.terms else limit.operation.spec.capacity
            if room == MAX_VALUE:  # the ledger could not be read, so what is left is not known
                continue
            left = room - result.used if room > result.used else 0
            # Of two limits with as little left, the one that resets later is described.
            if nearest is None or left < remaining or (left == remaining and result.reset > until_reset):
                nearest, remaining, until_reset, now = limit, left, result.reset, result.at
    elif (refusing := state.refused_by) and refusing.limit.advertised:
        nearest, remaining = refusing.limit, state.refusal.remaining or 0
        until_reset, now = refusing.result.wait, refusing.result.at
    # Setting a header checks its name and its value, which takes a tenth of our time. Ours are plain ASCII.
    fields: dict[str, tuple[str, str]] = getattr(headers, "_store")  # noqa: B009 (it is private)
    if nearest is None or ("cache-control" in fields and _FOR_SHARED_CACHES.search(headers["Cache-Control"])):
        return
    if type(headers) is ResponseHeaders:
        headers.__class__ = _HeadersOfOneCaller

    capacity, reset = nearest.operation.spec.capacity, -(-until_reset // 1000)  # rounded up
    styles = conf().headers
    if "draft-7" in styles:
        fields["ratelimit"] = "RateLimit", f"limit={capacity}, remaining={remaining}, reset={reset}"
        if policy := call.limit_set.draft_7_policy.get(nearest.counter):
            fields["ratelimit-policy"] = "RateLimit-Policy", policy
    if "draft-10" in styles:
        fields["ratelimit"] = "RateLimit", f'"{quote(nearest.rule.name)}";r={remaining};t={reset}'
        fields["ratelimit-policy"] = "RateLimit-Policy", call.limit_set.draft_10_policy
    if "draft-12" in styles:
        fields["ratelimit"] = "RateLimit", f'"{quote(nearest.rule.name)}";a={remaining};w={reset}'
        fields["ratelimit-policy"] = "RateLimit-Policy", call.limit_set.draft_10_policy
    if "x-ratelimit" in styles:
        headers["X-RateLimit-Limit"] = str(capacity)
        headers["X-RateLimit-Remaining"] = str(remaining)
        headers["X-RateLimit-Reset"] = str(whole_seconds(now + until_reset))
