"""The limiter's answer."""

from dataclasses import dataclass

from .clock import whole_seconds
from .operations import CONCURRENCY, QUOTA, CounterResult, Operation

_KINDS = {QUOTA: "quota", CONCURRENCY: "concurrency"}


@dataclass(slots=True)
class Decision:
    """Truthy when allowed. `reset` and `retry_after` are whole seconds, and `delay` is seconds."""

    allowed: bool
    name: str
    limit: int | None = None  # None when unlimited, as is `remaining`
    remaining: int | None = None
    reset: int = 0
    retry_after: int = 0  # 0 for a refusal that waiting cannot end
    delay: float = 0.0
    # Why it was refused: rate_limited, never_fits, overloaded, blocked, unavailable, login_locked or
    # challenge_required.
    reason: str = ""
    message: str = ""  # the limit's own text for a refusal, if it has one
    renews_at: int = 0  # for a quota that refuses, in milliseconds since the epoch
    has_credits: bool = False  # credits have been granted on it, whether or not any are left
    limit_kind: str = ""  # rate, quota or concurrency; empty for a block, a login or an outage
    needs_payment: bool = False  # the quota answers 402
    cost: int = 0  # what was asked for

    def __bool__(self) -> bool:
        return self.allowed


def decision_from(name: str, operation: Operation, result: CounterResult, can_fit: bool) -> Decision:
    """`can_fit` is whether the cost will have room once the counter is empty."""
    algorithm, _, _, capacity = operation.spec
    remaining = max((result.ceiling if algorithm == QUOTA else capacity) - result.used, 0)
    decision = Decision(
        not result.wait,
        name,
        capacity,
        remaining,
        whole_seconds(result.reset),
        limit_kind=_KINDS.get(algorithm, "rate"),
        cost=operation.cost,
    )
    if not result.wait:
        decision.delay = result.delay / 1000
    elif can_fit:
        decision.reason, decision.retry_after = "rate_limited", whole_seconds(result.wait)
    else:
        decision.reason = "never_fits"
    return decision


def unavailable(name: str) -> Decision:
    """The refusal for when the store is down and the project has chosen to deny."""
    return Decision(False, name, retry_after=5, reason="unavailable")
