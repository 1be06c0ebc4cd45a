"""What reserve().stream() returns: the chunks, which settle a reservation however they come to an end.

They are classes, because a generator that is closed before its first chunk runs none of its code.
"""

import _thread
import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from asgiref.sync import sync_to_async

from ..core.rates import MAX_AMOUNT
from .charging import check_amount


class _Metered:
    def __init__(self, chunks: Any, cost: Callable[[Any], int], settle: Callable[[int], None]) -> None:
        self._source, self._cost, self._total = chunks, cost, 0
        self._chunks: Any = None
        self._unsettled = [settle]  # of two threads that end the stream, only one can pop it

    def close(self) -> None:
        """Django calls it as the response ends."""
        try:
            settle = self._unsettled.pop()
        except IndexError:
            return
        settle(min(self._total, MAX_AMOUNT))

    def __del__(self) -> None:
        # Under ASGI, Django never closes a response whose client has left. The collector may have
        # interrupted code that holds one of our locks, so a thread settles.
        if self._unsettled:
            with suppress(RuntimeError):  # the process is exiting, so the hold lapses
                _thread.start_new_thread(self.close, ())

    def _count(self, chunk: Any) -> Any:
        self._total += check_amount(self._cost(chunk))
        return chunk


class Stream(_Metered):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if not self._unsettled:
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
        if not self._unsettled:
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
