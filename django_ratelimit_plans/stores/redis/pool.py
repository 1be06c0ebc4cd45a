"""Our own pool of connections to one Redis server, and the errors that it raises.

The cache's pool will not do: it retries (which counts twice), waits for seconds, refuses its 101st caller,
and under ASGI is rebuilt for every request. Holding bare connections also halves a call's cost.

Whatever a client raises becomes a StoreError. No library's exception classes are imported: valkey-py has
other ones than redis-py, and a credential provider or a connect function may raise anything.

A call waits at most STORE_TIMEOUT to connect and as long to hear back, and is never sent twice.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any

from ...core.environment import per_process
from ...core.errors import StoreError

MAX_IDLE = 32
SURELY_OPEN = 0.02  # a connection that has been idle for fewer seconds is used without a check


class NotRun(StoreError):
    """The server declined the command before running it, so sending it again cannot count twice."""


class NoScript(NotRun):
    """The server does not have the script yet."""


class TryAgain(NotRun):
    """The keys' slot is moving, and neither node has all of them."""


class WrongNode(NotRun):
    """The server is in a cluster, and does not serve all of the command's keys."""


class Redirect(WrongNode):
    """Another node serves the keys: from now on, or only for this command while their slot is moving."""

    def __init__(self, reply: str, address: tuple[str, int], is_temporary: bool) -> None:
        super().__init__(reply)
        self.address, self.is_temporary = address, is_temporary


# A library removes the error code from a reply for which it has an exception class, so this table restores
# it. A plain connection has no class for redirects in valkey-py, nor in redis-py before 6.0.
_CODES = {
    "AskError": "ASK",
    "ClusterCrossSlotError": "CROSSSLOT",
    "MovedError": "MOVED",
    "NoScriptError": "NOSCRIPT",
    "TryAgainError": "TRYAGAIN",
}
_KINDS = {"CROSSSLOT": WrongNode, "NOSCRIPT": NoScript, "TRYAGAIN": TryAgain}
_REDIRECT = re.compile(r"(ASK|MOVED) \d+ (\S*):(\d+)")


def from_reply(error: Exception) -> StoreError:
    """The StoreError for an exception that was raised in sending a command or in reading its reply."""
    reply = f"{_CODES.get(type(error).__name__, '')} {error}".lstrip()
    if redirect := _REDIRECT.fullmatch(reply):
        code, host, port = redirect.groups()
        return Redirect(reply, (host, int(port)), is_temporary=code == "ASK")
    kind = _KINDS.get(reply.partition(" ")[0])
    return kind(reply) if kind else StoreError(_describe(error))


@contextmanager
def as_outage(doing: str) -> Iterator[None]:
    """Turns any exception into a StoreError. With `doing` as 'connect', its message is 'Cannot connect.'"""
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        raise StoreError(f"Cannot {doing}. {_describe(error)}") from error


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


class Pool:
    """Needs no lock, as a connection is off the idle list for as long as a thread or greenlet uses it."""

    is_cluster = False

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        # Each idle connection, with when it was last used. After a fork, the sockets belong to the parent.
        self._idle: Callable[[], list[tuple[Any, float]]] = per_process(list)

    def send(self, command: bytes, key: bytes = b"", *, asking: bool = False) -> Any:
        """Sends a packed command. `key` matters, and `asking` is set, only in a Cluster."""
        idle = self._idle()
        connection = self._take(idle)
        try:
            if asking:
                connection.send_command("ASKING")
                connection.read_response()
            connection.send_packed_command([command], check_health=False)
            reply = connection.read_response()
        except Exception as error:
            failure = from_reply(error)
            if isinstance(failure, NotRun):
                idle.append((connection, monotonic()))
            else:
                # Close the idle connections too: they may lead to the same dead server or demoted master.
                _disconnect(connection)
                self.close()
            raise failure from error
        except BaseException:  # after a gevent timeout, say, the reply may be yet to come
            _disconnect(connection)
            raise
        idle.append((connection, monotonic()))
        return reply

    def masters(self) -> list["Pool"]:
        return [self]

    def close(self) -> None:
        with suppress(IndexError):  # another thread has taken the last one
            for _ in range(len(self._idle())):
                _disconnect(self._idle().pop()[0])

    def _take(self, idle: list[tuple[Any, float]]) -> Any:
        while True:
            try:
                connection, since = idle.pop()
            except IndexError:
                break
            is_spare = len(idle) >= MAX_IDLE  # a burst has left more than are needed
            if not is_spare and (monotonic() - since < SURELY_OPEN or _still_open(connection)):
                return connection
            _disconnect(connection)
        with as_outage("connect"):
            connection = self._make()
            try:
                connection.connect()
            except BaseException:  # not every library hangs up on a handshake that fails
                _disconnect(connection)
                raise
        return connection


def _still_open(connection: Any) -> bool:
    """Once a command is sent it cannot be retried, so find out first if the server has hung up."""
    try:
        return not connection.can_read()
    except Exception:  # noqa: BLE001
        return False


def _disconnect(connection: Any) -> None:
    with suppress(Exception):
        connection.disconnect()
