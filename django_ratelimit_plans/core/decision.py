"""The limiter's answer."""

from dataclasses import dataclass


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
    has_credits: bool = False  # credits have been granted on the quota, whether or not any are left
    limit_kind: str = ""  # rate, quota or concurrency; empty for a block, a login or an outage
    needs_payment: bool = False  # the quota answers 402
    cost: int = 0  # what was asked for

    def __bool__(self) -> bool:
        return self.allowed


def unavailable(name: str) -> Decision:
    """The refusal for when the store is down and the project has chosen to deny."""
    return Decision(False, name, retry_after=5, reason="unavailable")
