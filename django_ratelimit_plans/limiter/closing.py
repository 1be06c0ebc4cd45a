"""Settling up when the response is known: refunds, concurrency slots and headers."""

import _thread
from collections.abc import AsyncIterator, Iterator
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import BadRequest, PermissionDenied, SuspiciousOperation
from django.http import Http404, HttpResponseBase

from ..responses import add_headers
from .visit import Visit, give_back, state_of

_STATUSES = {Http404: 404, PermissionDenied: 403, BadRequest: 400, SuspiciousOperation: 400}


def close(request: Any, outcome: object) -> None:
    """`outcome` is the response, or the exception that took its place."""
    state = state_of(request)
    state["_ratelimit_claimed"] = False
    visit: Visit | None = state.get("_ratelimit")
    if visit is None:
        return
    response: Any = outcome if isinstance(outcome, HttpResponseBase) else None
    if visit.may_owe:
        _settle(visit, response, _status(outcome))
    if response is not None:
        add_headers(response, visit)


async def aclose(request: Any, outcome: object) -> None:
    visit: Visit | None = state_of(request).get("_ratelimit")
    if visit and visit.may_owe:
        await sync_to_async(close, thread_sensitive=False)(request, outcome)
    else:
        close(request, outcome)


def _settle(visit: Visit, response: Any, status: int) -> None:
    owed, slots = visit.refundable(status), visit.slots()
    if slots and response is not None and response.streaming:
        stream = _AsyncStream if response.is_async else _Stream
        response.streaming_content, slots = stream(response.streaming_content, visit), []
    give_back(owed + slots)
    for extra in visit.extras:
        if (met := visit.checks.get(extra.step.key)) and extra in owed:  # for the headers
            met.reading = min(met.reading, extra.reading)


def _status(outcome: object) -> int:
    if isinstance(outcome, Exception):
        return next((status for kind, status in _STATUSES.items() if isinstance(outcome, kind)), 500)
    # A client that hangs up (a cancellation, which is no Exception) earns no refund.
    return getattr(outcome, "status_code", 0)


class _Held:
    """A response's content, holding its concurrency slots until it ends, fails or is abandoned."""

    def __init__(self, chunks: Any, visit: Visit) -> None:
        self._chunks, self._visit = chunks, visit

    def close(self) -> None:
        give_back(self._visit.slots())

    def __del__(self) -> None:
        # Under ASGI, Django never closes a response whose client left before the first chunk.
        if self._visit.slots():
            _thread.start_new_thread(self.close, ())


class _Stream(_Held):
    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._chunks:
                yield chunk
                if self._visit.renewal_due():
                    self._visit.renew()
        finally:
            self.close()


class _AsyncStream(_Held):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._chunks:
                yield chunk
                if self._visit.renewal_due():
                    await sync_to_async(self._visit.renew, thread_sensitive=False)()
        finally:
            await sync_to_async(self.close, thread_sensitive=False)()
