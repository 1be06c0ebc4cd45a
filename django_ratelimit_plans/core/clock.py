"""The limiter's time, in whole milliseconds since the epoch."""

from time import time_ns

# Set by testing.clock(). Stores that have a clock of their own use it only while this is 0.
frozen = 0


def now() -> int:
    return frozen or time_ns() // 1_000_000


def whole_seconds(milliseconds: int) -> int:
    return -(-milliseconds // 1000)
