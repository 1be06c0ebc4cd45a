"""The limiter's answer."""

from dataclasses import dataclass

from .clock import whole_seconds
from .operations import CounterResult, Operation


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
    # Why it was refused: rate_limited, never_fits, overloaded, blocked, unavailable, login_locked or
    # challenge_required.
    reason: str = ""
    message: str = ""  # the limit's own text for a refusal, if it has one
    renews_at: int = 0  # for a quota that refuses, in milliseconds since the epoch
    has_credits: bool = False  # credits have been granted on it, whether or not any are left

    def __bool__(self) -> bool:
        return self.allowed


def decision_from(name: str, operation: Operation, result: CounterResult) -> Decision:
    capacity = operation.spec.capacity
    remaining, reset = max(capacity - result.used, 0), whole_seconds(result.reset)
    if not result.wait:
        return Decision(True, name, capacity, remaining, reset, 0, result.delay / 1000)
    reason = "rate_limited" if operation.spec.can_fit(operation.cost) else "never_fits"
    return Decision(False, name, capacity, remaining, reset, whole_seconds(result.wait), 0.0, reason)


def unavailable(name: str) -> Decision:
    """The refusal for when the store is down and the project has chosen to deny."""
    return Decision(False, name, retry_after=5, reason="unavailable")
