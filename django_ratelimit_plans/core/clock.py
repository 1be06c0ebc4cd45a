"""The limiter's time, in whole milliseconds since the epoch."""

from time import time_ns

# The fake time that testing.clock() sets, or 0. While it is set, Redis uses it in place of its own clock.
frozen = 0


def now() -> int:
    return frozen or time_ns() // 1_000_000


def whole_seconds(milliseconds: int) -> int:
    """Rounds up, so that a client who waits that long never comes back too early."""
    return -(-milliseconds // 1000)
