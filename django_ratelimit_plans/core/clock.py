"""The limiter's time, in whole milliseconds since the epoch."""

from datetime import UTC, datetime
from time import time_ns

# The range of times that the app accepts. Nearer to the year 9999, a time zone or a period could carry a time
# past what datetime can hold.
EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
LATEST = datetime(9000, 1, 1, tzinfo=UTC)

# The fake time that testing.clock() sets, or 0. While it is set, Redis uses it in place of its own clock.
frozen = 0


def now() -> int:
    return frozen or time_ns() // 1_000_000


def whole_seconds(milliseconds: int) -> int:
    """Rounds up, so that a client who waits that long never comes back too early."""
    return -(-milliseconds // 1000)
