"""What reserve().stream() returns: the chunks, which settle a reservation however they come to an end.

They are classes, because a generator that is closed before its first chunk runs none of its code.
Django closes only the stream that it is given, so each also settles as the request that made it ends.
"""

import _thread
import asyncio
from collections.abc import Callable
from contextlib import suppress
from inspect import currentframe
from traceback import walk_stack
from typing import Any, Self
from weakref import WeakKeyDictionary, WeakSet

from asgiref.sync import SyncToAsync, sync_to_async
from django.core.signals import request_finished
from django.http import StreamingHttpResponse

from ..core.rates import MAX_AMOUNT
from ..limiter.state import current_request, is_streaming
from .charge import check_amount

# Under ASGI the key is the context that Django opens for each request, and under WSGI it is the request.
_by_request: WeakKeyDictionary[object, WeakSet["_Metered"]] = WeakKeyDictionary()


class _Metered:
    """Adds up the cost of the chunks that are handed over, and settles for that sum exactly once."""

    def __init__(self, chunks: Any, cost: Callable[[Any], int], settle: Callable[[int], None]) -> None:
        self._source, self._cost, self._total = chunks, cost, 0
        self._chunks: Any = None
        self._unsettled = [settle]  # of two threads that end the stream, only one can pop it
        self._is_abandoned = False
        _watch_request(self)

    def close(self) -> None:
        """Settles the reservation. Django calls this as the response ends."""
        try:
            settle = self._unsettled.pop()
        except IndexError:
            return
        settle(min(self._total, MAX_AMOUNT))

    def abandon(self) -> None:
        """Settles because the request has ended. The source is not closed, since it may still be running."""
        self._is_abandoned = bool(self._unsettled)
        _Metered.close(self)

    def __del__(self) -> None:
        # This is for a stream with no request to end it. The collector may have interrupted code that
        # holds one of our locks, so a thread settles.
        if self._unsettled:
            with suppress(RuntimeError):  # the process is exiting, so the hold lapses
                _thread.start_new_thread(self.close, ())

    def _has_ended(self) -> bool:
        if self._is_abandoned:
            raise RuntimeError(
                "A stream ends with its request. For work that outlasts it, use `with reserve()`."
            )
        return not self._unsettled

    def _count(self, chunk: Any) -> Any:
        self._total += check_amount(self._cost(chunk))
        return chunk


class Stream(_Metered):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._has_ended():
            raise StopIteration
        try:
            if self._chunks is None:
                self._chunks = iter(self._source)
            return self._count(next(self._chunks))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        super().close()
        if hasattr(self._source, "close"):
            self._source.close()


class AsyncStream(_Metered):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if self._has_ended():
            raise StopAsyncIteration
        try:
            if self._chunks is None:
                self._chunks = aiter(self._source)
            return self._count(await anext(self._chunks))
        except BaseException:
            await self.aclose()
            raise

    async def aclose(self) -> None:
        await asyncio.shield(sync_to_async(self.close, thread_sensitive=False)())
        if hasattr(self._source, "aclose"):
            await self._source.aclose()


def is_making_chunks() -> bool:
    """Whether the calling code makes the chunks of an async response, which has begun."""
    # Only a view that the middleware or a decorator has seen sets is_streaming, which other tasks inherit.
    sending = StreamingHttpResponse.__aiter__.__code__
    return is_streaming.get() or any(frame.f_code is sending for frame, _ in walk_stack(currentframe()))


def _watch_request(stream: _Metered) -> None:
    """Arranges for the stream to be settled when the current request ends.

    __del__() is not enough: a traceback may keep a stream that its view never returned, and an idle worker
    collects no garbage.
    """
    if (context := SyncToAsync.thread_sensitive_context.get(None)) is not None:
        request_finished.connect(_end_asgi_request)  # a site that meters no stream is spared this
        _by_request.setdefault(context, WeakSet()).add(stream)
    elif (request := current_request.get()) is not None:
        _by_request.setdefault(request, WeakSet()).add(stream)
        close_files = request.close

        def close() -> None:
            _abandon_streams(request)
            close_files()

        request.close = close  # Django calls it as it closes the response


def _end_asgi_request(**signal_arguments: object) -> None:
    """If the client has left before the response, Django closes nothing, and only sends this signal."""
    if _by_request and (context := SyncToAsync.thread_sensitive_context.get(None)) is not None:
        _abandon_streams(context)


def _abandon_streams(key: object) -> None:
    for stream in list(_by_request.pop(key, ())):
        stream.abandon()
