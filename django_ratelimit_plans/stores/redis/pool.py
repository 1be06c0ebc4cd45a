"""Connections of our own to one Redis server.

The cache's pool will not do: it retries (which counts twice), waits for seconds, refuses its 101st
caller, and under ASGI is rebuilt for every request. Holding bare connections also halves a call's cost.
"""

import os
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any

from redis.backoff import NoBackoff
from redis.exceptions import AskError, NoScriptError, RedisError
from redis.retry import Retry

from ...core.errors import StoreError

MAX_IDLE = 32
SURELY_OPEN = 0.02  # a connection that has been idle for fewer seconds is used without a check
_COPIED = {"host", "port", "path", "db", "username", "password", "credential_provider", "client_name"}


def connection_options(given: Mapping[str, Any], timeout: float) -> dict[str, Any]:
    """The address and the credentials come from the project. The timeouts and retries are ours."""
    copied = {name: value for name, value in given.items() if name in _COPIED or name.startswith("ssl_")}
    timeouts = {"socket_timeout": timeout, "socket_connect_timeout": timeout}
    return {**copied, **timeouts, "retry": Retry(NoBackoff(), 0), "protocol": 2}


class Pool:
    """Needs no lock: a connection is out of the list for as long as a thread or greenlet uses it."""

    is_cluster = False

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        self._idle: list[tuple[Any, float]] = []
        self._pid = os.getpid()

    def send(self, command: bytes, key: bytes = b"", *, asking: bool = False) -> Any:
        """Sends a packed command. `key` matters, and `asking` is set, only in a Cluster."""
        connection = self._take()
        try:
            if asking:
                connection.send_command("ASKING")
                connection.read_response()
            connection.send_packed_command([command], check_health=False)
            reply = connection.read_response()
        except (NoScriptError, AskError):  # MovedError is an AskError
            self._give_back(connection)
            raise
        except (RedisError, OSError) as error:
            # Close the idle connections too: they may lead to the same dead server or demoted master.
            self._give_back(connection)
            self.close()
            raise StoreError(str(error)) from error
        self._give_back(connection)
        return reply

    def masters(self) -> list["Pool"]:
        return [self]

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection, _ in idle:
            connection.disconnect()

    def _take(self) -> Any:
        if self._pid != os.getpid():  # after a fork, the idle sockets belong to the parent
            self._pid, self._idle = os.getpid(), []
        while True:
            try:
                connection, since = self._idle.pop()
            except IndexError:
                break
            if monotonic() - since < SURELY_OPEN or _still_open(connection):
                return connection
            connection.disconnect()
        try:
            connection = self._make()
            connection.connect()
        except (RedisError, OSError) as error:
            raise StoreError(str(error)) from error
        return connection

    def _give_back(self, connection: Any) -> None:
        if len(self._idle) < MAX_IDLE:
            self._idle.append((connection, monotonic()))
        else:
            connection.disconnect()


def _still_open(connection: Any) -> bool:
    """Once a command is sent it cannot be retried, so find out first if the server has hung up."""
    try:
        return not connection.can_read()
    except (RedisError, OSError):
        return False
