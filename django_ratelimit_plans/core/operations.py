"""What a store is asked to do, and what it answers. Every time is in milliseconds.

stores/redis/lua/prelude.lua repeats the numbers of the algorithms and actions.
"""

from collections.abc import Mapping
from typing import Final, NamedTuple

SLIDING_WINDOW: Final = 1
FIXED_WINDOW: Final = 2
SLIDING_LOG: Final = 3
TOKEN_BUCKET: Final = 4
LEAKY_BUCKET: Final = 5
QUOTA: Final = 6
CONCURRENCY: Final = 7
LOCKOUT: Final = 8  # failed logins

# The first three actions ask whether there is room, and the others always act. The Lua relies on that order.
CONSUME: Final = 1  # charge; if there is no room, the whole call is refused and charges nothing
CONSUME_SHADOW: Final = 2  # charge if there is room, but never refuse the call
PEEK: Final = 3  # charge nothing
FORCE: Final = 4  # charge, even past the limit
REFUND: Final = 5  # give an earlier charge back
CLEAR: Final = 6  # empty the counter
RESUME: Final = 7  # raise a quota to the ledger's total
FAIL: Final = 8  # the password of a reserved login attempt was wrong
FORGIVE: Final = 9  # the password was right, so that name's earlier failures go
RESTART: Final = 10  # empty a window and charge it, so that it begins now

NEVER_RESET: Final = 1

ASKING_ACTIONS: Final = frozenset({CONSUME, CONSUME_SHADOW, PEEK})
CHARGING_ACTIONS: Final = frozenset({CONSUME, CONSUME_SHADOW, FORCE, RESTART})


class LimitSpec(NamedTuple):
    """How one counter counts. `capacity` differs from `amount` only in a bucket with a burst."""

    algorithm: int
    amount: int
    window: int
    capacity: int

    def is_stricter_than(self, other: "LimitSpec") -> bool:
        """For two limits on one counter, which have the same algorithm and window."""
        return (self.amount, self.capacity) < (other.amount, other.capacity)

    def can_fit(self, cost: int) -> bool:
        # A leaky bucket takes any cost, and makes the next request wait longer for it.
        return self.amount > 0 and (cost <= self.capacity or self.algorithm == LEAKY_BUCKET)


class Periods(NamedTuple):
    """When four quota periods in a row begin. The store's clock may differ from ours, so it picks one."""

    previous: int = 0
    current: int = 0
    next: int = 0
    after_next: int = 0

    def around(self, now: int) -> tuple[int, int]:
        """The start and the end of the period that `now` is in."""
        if now < self.current:
            return self.previous, self.current
        if now < self.next:
            return self.current, self.next
        return self.next, max(self.after_next, now + 1)


class LockoutOptions(NamedTuple):
    attempt_by: int = 0  # a hash of the name and the address, so that a success forgives only its own
    first_lock: int = 0  # with 0 there is no lock, and the counter just refuses while it is full
    longest_lock: int = 0
    private: bool = False  # nobody else's attempts reach this counter


class Operation(NamedTuple):
    """One action on one counter. A cost of 0 asks whether anything at all is left."""

    spec: LimitSpec
    action: int
    cost: int = 0
    charged_at: int = 0  # the store's time of the charge that a REFUND, FAIL or FORGIVE is about
    full_at: int = 0  # a bucket's REFUND: when the bucket was due to be full again after that charge
    max_delay: int = 0  # a leaky bucket: the longest delay that the caller accepts
    periods: Periods = Periods()  # a quota
    # A quota's RESUME has the ledger's total as `cost`, when that was written as `charged_at`, and these:
    ledger_reset_at: int = 0  # a quota's REFUND also has it, as it stood at the charge
    ledger_refunded: int = 0
    # A quota: the least and the most that the counter may hold. If it does not, the whole call is refused.
    only_if_used: tuple[int, int] | None = None
    lockout: LockoutOptions = LockoutOptions()

    def refund(self, result: "CounterResult") -> "Operation":
        """The operation that undoes this one, given what this one answered."""
        full_at = result.at + result.reset
        return self._replace(
            action=REFUND, charged_at=result.at, full_at=full_at, ledger_reset_at=result.reset_at
        )


class CounterResult(NamedTuple):
    """A counter after its operation."""

    used: int
    wait: int  # until the operation would have had room; 0 if it had
    reset: int
    delay: int = 0  # a leaky bucket: how long the caller must pause before going ahead
    reset_at: int = 0  # a quota: when it was last reset, NEVER_RESET, or 0 until it has been resumed
    lock_status: int = 0  # failed logins: lockout.BUSY or lockout.JUST_LOCKED
    at: int = 0  # the store's time
    # A sliding window or log has these for estimates. They take no part in deciding.
    in_window: int = 0  # of `used`, what has come since the current window began
    former_peak: int = 0  # the most that `used` had been in that window, before this operation
    window_end: int = 0  # only a log, whose `reset` is not that


# One call to a store: the operation for each counter's key.
Operations = Mapping[str, Operation]


class Reply(NamedTuple):
    admitted: bool
    results: tuple[CounterResult, ...]  # in the order of the operations
    from_fallback: bool = False  # the store failed, so this worker counted in its own memory


class Journal(NamedTuple):
    """Has the store note what a call charges and refunds, so that it is known even if this worker dies."""

    id: str
    notes: Mapping[str, str]  # for each counter to note, the text under which its amounts add up


class OpenJournal(NamedTuple):
    id: str
    opened_at: int
    age: int


# counter_key(tag, counter): the tag says whose counter it is, and the rest says for which limit. Redis
# Cluster keeps keys with the same text in braces together, so that one script can reach them all.
counter_key = "{{{}}}{}".format
CREDITS_MARK = "$"  # ends the key of the credits that a subject has ever spent, whose total is never pruned


def amount_charged(operation: Operation, result: CounterResult) -> int:
    """What an operation of an admitted call took from its counter."""
    return operation.cost if operation.action in CHARGING_ACTIONS and not result.wait else 0


def net_amount(operation: Operation, result: CounterResult) -> int:
    """The same, but with a refund as a negative amount."""
    return -operation.cost if operation.action == REFUND else amount_charged(operation, result)


def journal_amounts(journal: Journal, operations: Operations, reply: Reply) -> dict[str, int]:
    """What a call adds to the journal, by note."""
    return {
        journal.notes[key]: amount
        for (key, operation), result in zip(operations.items(), reply.results, strict=True)
        if reply.admitted and key in journal.notes and (amount := net_amount(operation, result))
    }


def refunds(operations: Operations, reply: Reply) -> Operations:
    """The operations that undo what an admitted call took."""
    return {
        key: operation.refund(result)
        for (key, operation), result in zip(operations.items(), reply.results, strict=True)
        if amount_charged(operation, result)
    }
