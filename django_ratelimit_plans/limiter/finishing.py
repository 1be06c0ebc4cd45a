"""What is done once the response is known: refunds, concurrency slots, observers and headers."""

import asyncio
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import BadRequest, PermissionDenied, SuspiciousOperation
from django.http import Http404, HttpResponseBase

from . import seams
from .headers import add_headers
from .slots import held_slots, hold_slots_while_streaming
from .state import RequestState, is_streaming

_STATUSES = {Http404: 404, PermissionDenied: 403, BadRequest: 400, SuspiciousOperation: 400}


def finish(state: RequestState, outcome: object) -> None:
    """`outcome` is the response, or the exception that took its place."""
    state.finisher, state.finished = None, True
    response = outcome if isinstance(outcome, HttpResponseBase) else None
    if state.refundable or state.slots:
        _refund(state, response, _status_of(outcome))
    if state.evaluation:
        for observer in seams.observers:
            observer(state)
        # The evaluation refers to the request, which only the garbage collector could then free.
        state.rulebook, state.evaluation = state.evaluation.book, None
    if response is not None and state.call:
        state.status = response.status_code
        add_headers(response, state)
    if response is not None and response.streaming:
        is_streaming.set(getattr(response, "is_async", False))  # this task goes on to send the chunks


async def afinish(state: RequestState, outcome: object) -> None:
    """Finishes the request even if its client hangs up.

    That cancels the request, but a thread that is deciding it or running its view goes on.
    So this queues behind that thread, and cannot itself be cancelled.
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
    """For a response that a middleware further out has put in the place of the one that was finished."""
    # A path with no view that is redirected comes back as another request, and is counted then.
    if not had_view and response.has_header("Location"):
        state.give_back(state.checks)
    else:
        _refund(state, response, response.status_code)
    state.status = response.status_code
    add_headers(response, state)


def tell_observers(state: RequestState) -> None:
    """For a reservation or a charge(), which no response finishes."""
    for observer in seams.observers:
        observer(state)


def _refund(state: RequestState, response: Any, status: int) -> None:
    owed = [check for check in state.refundable if status in check.rule.refund_on]
    slots = held_slots(state)
    if slots and response is not None and response.streaming:
        hold_slots_while_streaming(response, state)
    else:
        owed += slots
    state.give_back(owed)


def _status_of(outcome: object) -> int:
    if isinstance(outcome, Exception):
        return next((status for kind, status in _STATUSES.items() if isinstance(outcome, kind)), 500)
    # A client that hangs up earns no refund. That arrives as a cancellation, which is not an Exception.
    return getattr(outcome, "status_code", 0)
