"""The limiter's answer."""

from dataclasses import dataclass

from .clock import whole_seconds
from .steps import Reading, Step


@dataclass(slots=True)
class Decision:
    """Truthy when allowed. `reset` and `retry_after` are whole seconds, and `delay` is seconds."""

    allowed: bool
    name: str
    limit: int | None = None  # None when unlimited, as is `remaining`
    remaining: int | None = None
    reset: int = 0
    retry_after: int = 0
    delay: float = 0.0
    # Why it was refused: rate_limited, never_fits, blocked, unavailable, login_locked or challenge_required.
    reason: str = ""

    def __bool__(self) -> bool:
        return self.allowed


def decision_from(name: str, step: Step, reading: Reading) -> Decision:
    capacity = step.meter.capacity
    remaining, reset = max(capacity - reading.used, 0), whole_seconds(reading.reset)
    if not reading.wait:
        return Decision(True, name, capacity, remaining, reset, 0, reading.delay / 1000)
    reason = "rate_limited" if step.meter.can_fit(step.cost) else "never_fits"
    return Decision(False, name, capacity, remaining, reset, whole_seconds(reading.wait), 0.0, reason)
