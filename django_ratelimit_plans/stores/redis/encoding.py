"""The bytes that lua/batch.lua reads and writes.

Its one argument is the fake time (or 0) and then twelve doubles for each key: seven that every algorithm
reads, and five options that are the algorithm's own. Its reply is Y or N for whether the call was admitted,
and then a CounterResult for each key.
"""

import struct
from functools import lru_cache, partial

from ...core.operations import LOCKOUT, QUOTA, CounterResult, Operation, Reply

_OPTION_COUNT = 5
_TIME = struct.Struct("<d")
_OPERATION = struct.Struct(f"<{7 + _OPTION_COUNT}d")
_RESULT = struct.Struct(f"<{len(CounterResult._fields)}q")
_as_result = partial(tuple.__new__, CounterResult)  # it takes a third of the time of CounterResult(*numbers)


@lru_cache(maxsize=4096)
def encode(operations: tuple[Operation, ...], fake_time: int) -> bytes:
    """Cached, since requests send the operations of their compiled limits again and again."""
    return _TIME.pack(fake_time) + b"".join(map(_encode_one, operations))


def decode(reply: bytes) -> Reply:
    return Reply(reply[:1] == b"Y", tuple(map(_as_result, _RESULT.iter_unpack(reply[1:]))))


def _encode_one(operation: Operation) -> bytes:
    options: tuple[int, ...]
    if operation.spec.algorithm == QUOTA:
        options = (*operation.periods, operation.version)
    elif operation.spec.algorithm == LOCKOUT:
        options = operation.lockout
    else:
        options = (operation.max_delay, operation.full_at)
    padding = [0] * (_OPTION_COUNT - len(options))
    return _OPERATION.pack(
        *operation.spec, operation.action, operation.cost, operation.charged_at, *options, *padding
    )
