"""What is done once the response is known: refunds, concurrency slots, observers and headers.

A streaming response is still at work after its view has returned. Its content is wrapped in a _Stream, which
keeps the request's concurrency slots until the last chunk.
"""

import _thread
import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import BadRequest, PermissionDenied, SuspiciousOperation
from django.http import Http404, HttpResponseBase

from ..core import clock
from ..core.errors import StoreError
from ..core.operations import FORCE
from . import hooks
from .check import Check
from .responses import add_headers
from .state import RequestState, is_streaming
from .store_call import refund, run_checks

# The statuses into which Django will turn these exceptions. Any other exception becomes a 500.
_STATUSES = {Http404: 404, PermissionDenied: 403, BadRequest: 400, SuspiciousOperation: 400}


def finish(state: RequestState, outcome: object) -> None:
    """Makes refunds, tells the observers and adds the headers.

    `outcome` is the response, or the exception that was raised in its place.
    """
    state.finisher, state.finished = None, True
    response = outcome if isinstance(outcome, HttpResponseBase) else None
    if state.refundable or state.slots:
        _refund(state, response, _status_of(outcome))
    if state.evaluation:
        for observer in hooks.observers:
            observer(state)
        # The evaluation refers back to the request. Dropping it lets the request be freed at once, without
        # waiting for the garbage collector.
        state.rulebook, state.evaluation = state.evaluation.book, None
    if response is not None and state.call:
        state.status = response.status_code
        add_headers(response, state)
    if response is not None and response.streaming:
        is_streaming.set(getattr(response, "is_async", False))  # this task goes on to send the chunks


async def afinish(state: RequestState, outcome: object) -> None:
    """As finish(), for async code. It finishes the request even if the client hangs up.

    Hanging up cancels the request's task, but a thread that is deciding it or running its view goes on. So
    finish() is queued behind that thread, and is shielded from the cancellation.
    """
    if isinstance(outcome, HttpResponseBase) and not (state.refundable or state.slots):
        finish(state, outcome)  # there is nothing to wait for
        return
    finishing = asyncio.ensure_future(sync_to_async(finish)(state, outcome))
    is_streaming.set(getattr(outcome, "is_async", False))  # finish() sets it only in that other task
    try:
        await asyncio.shield(finishing)
    except asyncio.CancelledError:
        await finishing
        raise


def finish_again(state: RequestState, response: HttpResponseBase, had_view: bool) -> None:
    """Redoes the refunds and the headers, when a middleware further out has replaced the response."""
    # A path with no view that is redirected comes back as another request, and is counted then.
    if not had_view and response.has_header("Location"):
        state.give_back(state.checks)
    else:
        _refund(state, response, response.status_code)
    state.status = response.status_code
    add_headers(response, state)


def tell_observers(state: RequestState) -> None:
    """Tells the observers of a reservation or a charge(), for which finish() is never called."""
    for observer in hooks.observers:
        observer(state)


def _refund(state: RequestState, response: Any, status: int) -> None:
    owed = [check for check in state.refundable if status in check.rule.refund_on]
    slots = _held_slots(state)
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


def _held_slots(state: RequestState) -> list[Check]:
    """The concurrency slots that the request holds."""
    return [check for check in state.slots if check.charged]


class _Stream:
    """A response's content, which holds the request's slots until it ends, fails or is abandoned."""

    def __init__(self, chunks: Any, state: RequestState) -> None:
        self._chunks, self._state = chunks, state

    def close(self) -> None:
        refund(_held_slots(self._state))

    def __del__(self) -> None:
        # Under ASGI, Django never closes a response whose client left before the first chunk.
        if _held_slots(self._state):
            _thread.start_new_thread(self.close, ())

    def _renewal_is_due(self) -> bool:
        age = clock.now() - self._state.slots_taken_at
        return any(age > slot.operation.spec.window // 2 for slot in _held_slots(self._state))

    def _renew(self) -> None:
        """Takes new leases before giving up the old ones, so that nobody can take a slot in between."""
        state, old = self._state, _held_slots(self._state)
        state.slots_taken_at = clock.now()
        new = [slot.with_action(FORCE, slot.operation.cost) for slot in old]
        with suppress(StoreError):
            run_checks(new)
            state.slots = new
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
