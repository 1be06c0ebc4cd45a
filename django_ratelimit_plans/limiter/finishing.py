"""What is done once the response is known: refunds, concurrency slots and headers."""

import _thread
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import BadRequest, PermissionDenied, SuspiciousOperation
from django.http import Http404, HttpResponseBase

from ..core import clock
from ..core.errors import StoreError
from ..core.operations import CONCURRENCY, FORCE
from .counting import Check, count, refund
from .headers import add_headers
from .state import RequestState

_STATUSES = {Http404: 404, PermissionDenied: 403, BadRequest: 400, SuspiciousOperation: 400}


def finish(state: RequestState, outcome: object) -> None:
    """`outcome` is the response, or the exception that took its place."""
    state.finisher, state.finished = None, True
    response = outcome if isinstance(outcome, HttpResponseBase) else None
    if state.may_refund:
        _refund(state, response, _status_of(outcome))
    if response is not None and state.checks:
        add_headers(response, state)


async def afinish(state: RequestState, outcome: object) -> None:
    if state.may_refund:
        await sync_to_async(finish, thread_sensitive=False)(state, outcome)
    else:  # there is no I/O to wait for
        finish(state, outcome)


def _refund(state: RequestState, response: Any, status: int) -> None:
    owed = [check for check in (*state.later_charges, *state.checks) if status in check.rule.refund_on]
    slots = _slots(state)
    if slots and response is not None and response.streaming:
        stream = _AsyncStream if response.is_async else _SyncStream
        response.streaming_content = stream(response.streaming_content, state)
    else:
        owed += slots
    state.give_back(owed)


def _status_of(outcome: object) -> int:
    if isinstance(outcome, Exception):
        return next((status for kind, status in _STATUSES.items() if isinstance(outcome, kind)), 500)
    # A client that hangs up earns no refund. That arrives as a cancellation, which is not an Exception.
    return getattr(outcome, "status_code", 0)


def _slots(state: RequestState) -> list[Check]:
    """The concurrency slots that the request holds."""
    return [
        check for check in state.checks if check.operation.spec.algorithm == CONCURRENCY and check.charged
    ]


class _Stream:
    """A response's content, which holds the request's slots until it ends, fails or is abandoned."""

    def __init__(self, chunks: Any, state: RequestState) -> None:
        self._chunks, self._state = chunks, state

    def close(self) -> None:
        refund(_slots(self._state))

    def __del__(self) -> None:
        # Under ASGI, Django never closes a response whose client left before the first chunk.
        if _slots(self._state):
            _thread.start_new_thread(self.close, ())

    def _renewal_is_due(self) -> bool:
        age = clock.now() - self._state.leases_renewed_at
        return any(age > slot.operation.spec.window // 2 for slot in _slots(self._state))

    def _renew(self) -> None:
        """Takes new leases before giving up the old ones, so that nobody can take a slot in between."""
        state, old = self._state, _slots(self._state)
        state.leases_renewed_at = clock.now()
        new = [slot.then(FORCE, slot.operation.cost) for slot in old]
        with suppress(StoreError):
            count(new)
            state.checks = [check for check in state.checks if check not in old] + new
            refund(old)


class _SyncStream(_Stream):
    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._chunks:
                yield chunk
                if self._renewal_is_due():
                    self._renew()
        finally:
            self.close()


class _AsyncStream(_Stream):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._chunks:
                yield chunk
                if self._renewal_is_due():
                    await sync_to_async(self._renew, thread_sensitive=False)()
        finally:
            await sync_to_async(self.close, thread_sensitive=False)()
