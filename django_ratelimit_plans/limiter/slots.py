"""Holding a request's concurrency slots for as long as its response is streaming."""

import _thread
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

from asgiref.sync import sync_to_async

from ..core import clock
from ..core.errors import StoreError
from ..core.operations import FORCE
from .check import Check
from .refunds import refund
from .state import RequestState
from .store_call import run_checks


def hold_slots_while_streaming(response: Any, state: RequestState) -> None:
    stream = _AsyncStream if response.is_async else _SyncStream
    response.streaming_content = stream(response.streaming_content, state)


def held_slots(state: RequestState) -> list[Check]:
    """The concurrency slots that the request holds."""
    return [check for check in state.slots if check.charged]


class _Stream:
    """A response's content, which holds the request's slots until it ends, fails or is abandoned."""

    def __init__(self, chunks: Any, state: RequestState) -> None:
        self._chunks, self._state = chunks, state

    def close(self) -> None:
        refund(held_slots(self._state))

    def __del__(self) -> None:
        # Under ASGI, Django never closes a response whose client left before the first chunk.
        if held_slots(self._state):
            _thread.start_new_thread(self.close, ())

    def _renewal_is_due(self) -> bool:
        age = clock.now() - self._state.slots_taken_at
        return any(age > slot.operation.spec.window // 2 for slot in held_slots(self._state))

    def _renew(self) -> None:
        """Takes new leases before giving up the old ones, so that nobody can take a slot in between."""
        state, old = self._state, held_slots(self._state)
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
