"""The least that any limiter on Redis could do: one round trip on a bare socket, and nothing else."""

import os
import socket
from urllib.parse import urlsplit

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.utils.decorators import sync_and_async_middleware

_idle, _url = [], urlsplit(os.environ["REDIS_URL"])


def ping():
    try:
        connection = _idle.pop()
    except IndexError:
        connection = socket.create_connection((_url.hostname, _url.port))
    connection.sendall(b"PING\r\n")
    assert connection.recv(16) == b"+PONG\r\n"
    _idle.append(connection)


@sync_and_async_middleware
def middleware(get_response):
    """Under ASGI it uses a thread, as reading `request.user` would have to."""
    ping_in_thread = sync_to_async(ping)

    async def async_middleware(request):
        await ping_in_thread()
        return await get_response(request)

    return (
        async_middleware
        if iscoroutinefunction(get_response)
        else lambda request: ping() or get_response(request)
    )
