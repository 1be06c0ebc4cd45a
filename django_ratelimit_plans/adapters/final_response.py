"""Seeing the response that the client gets. No middleware can, unless it is the outermost.

Ours is the innermost, so that it knows the user. One further out may still replace the response, as
ConditionalGetMiddleware does with a 304, and refunds and bans must follow the status that was sent.
"""

import logging
from functools import cache, wraps
from typing import Any

from asgiref.sync import sync_to_async
from django.core.handlers.base import BaseHandler

from ..limiter import bans
from ..limiter.finishing import finish_again
from ..limiter.state import RequestState, is_streaming, state_of

logger = logging.getLogger("django_ratelimit_plans")


@cache  # Django calls ready() again whenever a test changes INSTALLED_APPS
def connect() -> None:
    """Patches Django's handler, which WSGI, ASGI and the test client all extend."""
    handler: Any = BaseHandler
    get_response, get_response_async = handler.get_response, handler.get_response_async

    @wraps(get_response)
    def get_final_response(self: Any, request: Any) -> Any:
        response = get_response(self, request)
        if _needs_work(state := state_of(request), response.status_code):
            _after_response(request, state, response)
        return response

    @wraps(get_response_async)
    async def get_final_response_async(self: Any, request: Any) -> Any:
        response = await get_response_async(self, request)
        is_streaming.set(getattr(response, "is_async", False))  # this task goes on to send the chunks
        if _needs_work(state := state_of(request), response.status_code):
            await sync_to_async(_after_response)(request, state, response)
        return response

    handler.get_response, handler.get_response_async = get_final_response, get_final_response_async


def _needs_work(state: RequestState, status: int) -> bool:
    """Under ASGI, asking _after_response() takes a thread."""
    return state.finished and (state.status not in (0, status) or bans.may_count(state, status))


def _after_response(request: Any, state: RequestState, response: Any) -> None:
    if state.status not in (0, response.status_code):
        finish_again(state, response, had_view=request.resolver_match is not None)
    try:
        bans.count_response(request, state, response.status_code)
    except Exception:  # as from the SUBJECT resolver; out here Django would not even make a 500 of it
        logger.exception("Cannot count a response under the ban rules.")
