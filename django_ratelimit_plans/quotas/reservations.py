"""reserve(): taking an amount before the work, and settling for what the work came to.

On a quota it is a hold, which takes room on the counter but is billed only once it is settled. On any other
limit it is a charge, of which the unused part is refunded.
"""

import asyncio
import time
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, Self

from asgiref.sync import sync_to_async

from ..conf import conf
from ..core.errors import LimitExceeded, StoreError
from ..core.operations import CONCURRENCY, CONSUME, CONSUME_SHADOW, SLIDING_LOG
from ..core.subjects import UsageTags
from ..db.queries import off_event_loop
from ..identity.caller import Caller, NamedCaller
from ..limiter.admission import charge_or_refuse
from ..limiter.check import Check
from ..limiter.finishing import tell_observers
from ..limiter.refusing import refuse_at_gate
from ..limiter.state import RequestState
from ..limiter.store_call import StoreCall, refund, run_checks, store_of
from ..rules.names import check_name
from .charge import check_amount, checks_named, force, warn_of_name, with_tags, write_if_outside_request
from .streams import AsyncStream, Stream, is_making_chunks

MAX_LEASE = 366 * 86_400


class Reservation:
    """What reserve() returns, and its `with` block gets."""

    def __init__(
        self,
        find_caller: Callable[[], tuple[Caller, RequestState]],
        name: str,
        amount: int,
        lease: float,
        tags: UsageTags,
    ) -> None:
        if isinstance(lease, bool) or not isinstance(lease, int | float) or not 0 < lease <= MAX_LEASE:
            raise ValueError(f"A lease is a number of seconds, above 0 and at most a year, not {lease!r}.")
        self._find_caller, self._name, self._amount, self._tags = find_caller, name, amount, tags
        self._lease = max(round(lease * 1000), 1)
        self._checks: list[Check] = []
        self._state = RequestState()
        self._is_taken = self._is_in_stream = False
        self._is_open = False  # it has been taken, and neither settled nor given back

    def __enter__(self) -> Self:
        self._is_in_stream = is_making_chunks()
        if delay := self._take():
            time.sleep(delay)
        return self

    def __exit__(self, error_type: Any, *details: object) -> None:
        # A client that leaves a stream has had some of the work, and only the code knows how much.
        has_left = error_type is GeneratorExit or (
            error_type is asyncio.CancelledError and self._is_in_stream
        )
        self._end(self._amount if error_type is None or has_left else 0)

    async def __aenter__(self) -> Self:
        self._is_in_stream = is_making_chunks()
        try:
            await asyncio.sleep(await _run_uncancelled(sync_to_async(self._take)()))
        except asyncio.CancelledError:
            await _run_uncancelled(sync_to_async(self._end)(0))
            raise
        return self

    async def __aexit__(self, error_type: Any, *details: object) -> None:
        # An abandoned generator is closed after its request has ended, and that request's thread with it.
        await _run_uncancelled(
            sync_to_async(self.__exit__, thread_sensitive=error_type is not GeneratorExit)(error_type)
        )

    def settle(self, actual: int) -> None:
        """Keeps `actual` in place of what was reserved. More than that is recorded even past the limit."""
        check_amount(actual)
        if not self._is_open:
            raise ValueError(
                "This reservation is not open: it has been settled or given back, or never taken."
            )
        self._is_open = False
        for hold in filter(lambda check: check.is_hold, self._checks):
            self._settle_hold(hold, actual)
        charges = [check for check in self._checks if not (check.is_hold or _is_slot(check))]
        # A sliding log can refund only a whole charge, so it is refunded and charged the actual amount.
        logs = [check for check in charges if check.operation.spec.algorithm == SLIDING_LOG]
        if actual > self._amount:
            force(charges, actual - self._amount, self._state)
        elif actual < self._amount:
            force(logs if actual else [], actual, self._state)
            self._state.give_back(logs)
            self._state.note_latest(refund([check for check in charges if check not in logs], keep=actual))
        write_if_outside_request(self._state)

    async def asettle(self, actual: int) -> None:
        await _run_uncancelled(sync_to_async(self.settle)(actual))

    def stream(self, chunks: Iterable[Any] | AsyncIterable[Any], cost: Callable[[Any], int] = len) -> Any:
        """Takes the amount now. Returns the chunks, and settles for those that have been handed over."""
        stream = self._stream_class(chunks, cost)
        off_event_loop(self.__enter__)
        return stream(chunks, cost, self._end)

    async def astream(
        self, chunks: Iterable[Any] | AsyncIterable[Any], cost: Callable[[Any], int] = len
    ) -> Any:
        stream = self._stream_class(chunks, cost)
        await self.__aenter__()
        return stream(chunks, cost, self._end)

    @staticmethod
    def _stream_class(chunks: object, cost: object) -> Any:
        if isinstance(chunks, str | bytes) or not isinstance(chunks, Iterable | AsyncIterable):
            raise ValueError(f"stream() takes an iterable of chunks, not a {type(chunks).__name__}.")
        if not callable(cost):
            raise ValueError(f"The cost is a function that takes a chunk, such as len, not {cost!r}.")
        return Stream if isinstance(chunks, Iterable) else AsyncStream

    def _end(self, actual: int) -> None:
        """Settles, unless that has been done, and frees any concurrency slot."""
        if self._is_open:
            self.settle(actual)
        refund([check for check in self._checks if _is_slot(check)])

    def _settle_hold(self, hold: Check, actual: int) -> None:
        if hold.charged < self._amount:  # it was refunded with its request, or a shadow had no room for it
            return
        settlement, hold.charged = hold.settlement(actual), 0
        with suppress(StoreError):  # the ledger gets the usage all the same
            run_checks([settlement], store_of(hold))
            self._state.note_latest([settlement])
        settlement.from_fallback = hold.from_fallback
        self._state.keep_for_refund([settlement])

    def _take(self) -> float:
        """Takes the amount or raises LimitExceeded. Returns a leaky bucket's delay in seconds."""
        if self._is_taken:
            raise ValueError("A reservation is used once. Call reserve() again.")
        if not conf().enabled:
            self._is_taken = self._is_open = True
            return 0.0
        caller, self._state = self._find_caller()
        evaluation, found = checks_named(caller, self._state, self._name)
        name = evaluation.query.only
        if isinstance(caller, NamedCaller):
            caller.request = None  # a synthetic one must not reach the log or a receiver
            if not found:
                check_name(name)  # a task can be retried
        elif not found and name not in evaluation.book.stored.by_name:
            # A request goes on, unless the name is a mistake. A worker that has no rules cannot judge that.
            if not (evaluation.book.may_be_outdated or evaluation.book.has_had_limit(name)):
                check_name(name)
            warn_of_name(name)
        # A request that holds a slot of this limit already would otherwise wait for itself.
        found = [each for each in found if not (_is_slot(each) and self._state.check_on(each.key))]
        checks = [
            each.with_action(CONSUME_SHADOW if each.rule.shadow else CONSUME, self._amount, self._lease)
            for each in with_tags(found, self._tags)
        ]
        own = RequestState()  # the request itself has been admitted, and the view may catch the refusal
        own.evaluation = evaluation
        refusal = refuse_at_gate(evaluation, own) if evaluation.barrier else None
        if refusal is None:
            refusal = charge_or_refuse(evaluation, own, StoreCall(checks))
        if own.call:
            tell_observers(own)
            self._state.reserved |= {check.limit.counter for check in checks}
        write_if_outside_request(self._state)
        if refusal is not None:
            self._state.refused_by = own.refused_by
            raise LimitExceeded(refusal)
        self._checks, self._is_taken, self._is_open = checks, True, True
        self._state.note_latest(checks)
        self._state.keep_for_refund(checks)
        return own.take_delay()


def _is_slot(check: Check) -> bool:
    return check.operation.spec.algorithm == CONCURRENCY


async def _run_uncancelled(job: Awaitable[Any]) -> Any:
    """Awaits a job in a thread, and passes a cancellation on only once the job has finished.

    A thread goes on when its task is cancelled, so the job could otherwise take an amount that nobody
    gives back.
    """
    running = asyncio.ensure_future(job)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        with suppress(LimitExceeded):
            await running
        raise
