"""The bytes that go to Redis, and those that the counting script answers with.

lua/batch.lua takes one argument: the fake time (or 0), and then some doubles for each key: seven that
every algorithm has, and four options of the algorithm's own, or thirteen for a quota. Its reply is Y or N for
whether the call was admitted, and then a CounterResult for each key. With a journal, its id and a note for
each key follow that argument.
"""

import re
import struct
from collections.abc import Iterable
from functools import cache, lru_cache, partial
from hashlib import sha1
from importlib.resources import files
from typing import NamedTuple

from ...core.errors import StoreError
from ...core.operations import (
    CONCURRENCY,
    FIXED_WINDOW,
    LEAKY_BUCKET,
    LOCKOUT,
    QUOTA,
    SLIDING_LOG,
    SLIDING_WINDOW,
    TOKEN_BUCKET,
    CounterResult,
    LedgerTotal,
    Operation,
    Reply,
)

pack_time = struct.Struct("<d").pack  # makes the first argument of any script that begins with prelude.lua
_RESULT = struct.Struct(f"<{len(CounterResult._fields)}q")
_RESULT_SIZE = _RESULT.size
_ADMITTED = ord("Y")
# Building the tuples directly takes a third of the time of calling their classes.
_as_result = partial(tuple.__new__, CounterResult)
_as_reply = partial(tuple.__new__, Reply)


class Script:
    def __init__(self, *names: str) -> None:
        self.source = b"\n".join((files(__package__) / "lua" / f"{name}.lua").read_bytes() for name in names)
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()


_ALGORITHM_FILES = {
    SLIDING_WINDOW: "sliding_window",
    FIXED_WINDOW: "fixed_window",
    SLIDING_LOG: "sliding_log",
    CONCURRENCY: "sliding_log",
    TOKEN_BUCKET: "bucket",
    LEAKY_BUCKET: "bucket",
    QUOTA: "quota",
    LOCKOUT: "lockout",
}
CHANGES = Script("changes")
INDEX = Script("index")
JOURNAL = Script("prelude", "journal", "journal_only")
OPEN_JOURNALS = Script("prelude", "open_journals")
PERMISSIONS = Script("permissions")


class ScriptCall(NamedTuple):
    """A call to a script in Redis's protocol, complete but for its keys and any arguments that vary."""

    script: Script
    before_keys: bytes
    after_keys: bytes


def pack_command(*parts: bytes) -> bytes:
    return b"*%d\r\n" % len(parts) + _pack_parts(parts)


def script_call(script: Script, key_count: int, *arguments: bytes, more: int = 0) -> ScriptCall:
    """`more` arguments will follow these."""
    start = _pack_parts([b"EVALSHA", script.sha, b"%d" % key_count])
    length = 3 + key_count + len(arguments) + more
    return ScriptCall(script, b"*%d\r\n%b" % (length, start), _pack_parts(arguments))


@lru_cache(maxsize=4096)
def counting_call(fake_time: int, has_journal: bool, *operations: Operation) -> ScriptCall:
    """The call that decides these operations. It is cached, as requests repeat the same operations.

    Redis defines a script's functions afresh on every call, so the script holds only the algorithms that are
    needed.
    """
    parts = sorted({f"algorithms/{_ALGORITHM_FILES[each.spec.algorithm]}" for each in operations})
    script = _script("prelude", *parts, *["journal"] * has_journal, "batch")
    argument = pack_time(fake_time) + b"".join(map(_pack_operation, operations))
    # The journal's two keys follow the counters' keys. Its id and a note for each counter follow the
    # argument.
    if has_journal:
        return script_call(script, len(operations) + 2, argument, more=1 + len(operations))
    return script_call(script, len(operations), argument)


_script = cache(Script)


def with_source(command: bytes, script: Script) -> bytes:
    """The same command for a server that does not have the script yet."""
    return command.replace(_pack_parts([b"EVALSHA", script.sha]), _pack_parts([b"EVAL", script.source]), 1)


def escape_pattern(text: str) -> str:
    """For the patterns of SCAN and of an ACL."""
    return re.sub(r"([][*?\\])", r"\\\1", text)


def decode(reply: object, key_count: int) -> Reply:
    if type(reply) is not bytes or len(reply) != 1 + key_count * _RESULT_SIZE:
        raise StoreError(f"Cannot read Redis's reply: {reply!r:.60}")
    results = tuple(map(_as_result, _RESULT.iter_unpack(reply[1:])))
    return _as_reply((reply[0] == _ADMITTED, results, False))


def _pack_parts(parts: Iterable[bytes]) -> bytes:
    return b"".join([b"$%d\r\n%b\r\n" % (len(part), part) for part in parts])


def _pack_operation(operation: Operation) -> bytes:
    options: tuple[int, ...]
    if operation.spec.algorithm == QUOTA:
        ledger = operation.quota.ledger
        options = (*operation.quota[:-1], ledger is not None, *(ledger or LedgerTotal()))
    elif operation.spec.algorithm == LOCKOUT:
        options = operation.lockout
    else:
        options = (operation.max_delay, operation.full_at, 0, 0)
    numbers = (*operation.spec, operation.action, operation.cost, operation.charged_at, *options)
    return struct.pack(f"<{len(numbers)}d", *numbers)
