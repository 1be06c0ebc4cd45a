"""Seeing the response that the client gets. No middleware can, unless it is the outermost.

Ours is the innermost, so that it knows the user. One further out may still replace the response, as
ConditionalGetMiddleware does with a 304, and the refunds must follow the status that was sent.
"""

from functools import wraps
from typing import Any

from asgiref.sync import sync_to_async
from django.core.handlers.base import BaseHandler

from ..limiter.finishing import finish_again
from ..limiter.state import state_of


def connect() -> None:
    """Patches Django's handler, which WSGI, ASGI and the test client all extend."""
    handler: Any = BaseHandler
    get_response, get_response_async = handler.get_response, handler.get_response_async

    @wraps(get_response)
    def get_final_response(self: Any, request: Any) -> Any:
        response = get_response(self, request)
        if _was_replaced(request, response):
            finish_again(state_of(request), response)
        return response

    @wraps(get_response_async)
    async def get_final_response_async(self: Any, request: Any) -> Any:
        response = await get_response_async(self, request)
        if _was_replaced(request, response):
            await sync_to_async(finish_again)(state_of(request), response)
        return response

    handler.get_response, handler.get_response_async = get_final_response, get_final_response_async


def _was_replaced(request: Any, response: Any) -> bool:
    status = state_of(request).status
    return bool(status and status != response.status_code)
