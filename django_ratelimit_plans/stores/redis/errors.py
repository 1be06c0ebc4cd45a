"""Turning whatever a Redis client raises into a StoreError.

No library's exception classes are imported: valkey-py has other ones than redis-py, and the code of a
credential provider or a connect function may raise anything.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ...core.errors import StoreError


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


# A library takes the code off a reply for which it has a class. For redirects, a plain connection has
# none in valkey-py, nor in redis-py before 6.0.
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
    """For an error in sending a command or in reading its reply."""
    reply = f"{_CODES.get(type(error).__name__, '')} {error}".lstrip()
    if redirect := _REDIRECT.fullmatch(reply):
        code, host, port = redirect.groups()
        return Redirect(reply, (host, int(port)), is_temporary=code == "ASK")
    kind = _KINDS.get(reply.partition(" ")[0])
    return kind(reply) if kind else StoreError(_describe(error))


@contextmanager
def as_outage(doing: str) -> Iterator[None]:
    """`doing` completes the word "Cannot"."""
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        raise StoreError(f"Cannot {doing}. {_describe(error)}") from error


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
