"""Seeing the response that the client gets. No middleware can, unless it is the outermost.

Ours is the innermost, so that it knows the user. One further out may still replace the response, as
ConditionalGetMiddleware does with a 304. Refunds and status counters must follow the status that was sent.
"""

from functools import cache, wraps
from typing import Any

from asgiref.sync import sync_to_async
from django.core.handlers.base import BaseHandler

from ..core.log import logger
from ..limiter import seams
from ..limiter.finishing import finish_again
from ..limiter.state import STATE, RequestState


@cache  # each handler makes a middleware of its own
def patch_django_handler() -> None:
    """WSGI, ASGI and the test client all extend this class."""
    handler: Any = BaseHandler
    get_response, get_response_async = handler.get_response, handler.get_response_async

    @wraps(get_response)
    def get_final_response(self: Any, request: Any) -> Any:
        response = get_response(self, request)
        if state := _state_with_work(request, response.status_code):
            _after_response(request, state, response)
        return response

    @wraps(get_response_async)
    async def get_final_response_async(self: Any, request: Any) -> Any:
        response = await get_response_async(self, request)
        if state := _state_with_work(request, response.status_code):
            await sync_to_async(_after_response)(request, state, response)
        return response

    handler.get_response, handler.get_response_async = get_final_response, get_final_response_async


def _state_with_work(request: Any, status: int) -> RequestState | None:
    """None if _after_response() would do nothing. Under ASGI, asking that takes a thread."""
    state: RequestState | None = request.__dict__.get(STATE)
    if state is None or not state.finished:
        return None
    for counter in seams.status_counters:
        if counter.may_count(state, status):
            return state
    return None if state.status in (0, status) else state


def _after_response(request: Any, state: RequestState, response: Any) -> None:
    if state.status not in (0, response.status_code):
        finish_again(state, response, had_view=request.resolver_match is not None)
    try:
        for counter in seams.status_counters:
            counter.count_response(request, state, response.status_code)
    except Exception:  # as from the SUBJECT resolver; out here Django would not even make a 500 of it
        logger.exception("Cannot count a response by its status.")
