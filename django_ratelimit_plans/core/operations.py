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
SETTLE: Final = 7  # end a hold on a quota, and charge what the work came to
FAIL: Final = 8  # the password of a reserved login attempt was wrong
FORGIVE: Final = 9  # the password was right, so that name's earlier failures go
RESTART: Final = 10  # empty a window and charge it, so that it begins now

ASKING_ACTIONS: Final = frozenset({CONSUME, CONSUME_SHADOW, PEEK})
CHARGING_ACTIONS: Final = frozenset({CONSUME, CONSUME_SHADOW, FORCE, SETTLE, RESTART})
# What an action does with its cost, if there is room.
SIGNS: Final = {**dict.fromkeys(CHARGING_ACTIONS, 1), REFUND: -1}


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


class LedgerTotal(NamedTuple):
    """What the database says that a quota's counter should hold."""

    used: int = 0
    refunded: int = 0
    last_reset_at: int = 0
    ceiling: int = 0  # with SAME_CEILING, the counter keeps the one that it has


SAME_CEILING: Final = -1


class QuotaOptions(NamedTuple):
    period_start: int = 0
    period_end: int = 0
    never_refuses: bool = False
    terms_id: int = 0  # names the terms whose ceiling applies; with 0, the ceiling is the amount
    lease: int = 0  # if it is not 0, the charge is a hold, which lapses after this long
    held: int = 0  # SETTLE: the amount of the hold
    last_reset_at: int = 0  # SETTLE and REFUND: the counter's last_reset_at at the time of the charge
    is_undo: bool = False  # REFUND: neither the charge nor this refund is recorded in the ledger
    ledger: LedgerTotal | None = None  # the counter syncs with this first, even if the call is refused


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
    charged_at: int = 0  # the store's time of the charge that a REFUND, SETTLE, FAIL or FORGIVE is about
    full_at: int = 0  # a bucket's REFUND: when the bucket was due to be full again after that charge
    max_delay: int = 0  # a leaky bucket: the longest delay that the caller accepts
    quota: QuotaOptions = QuotaOptions()
    lockout: LockoutOptions = LockoutOptions()

    def refund(self, result: "CounterResult") -> "Operation":
        """The operation that undoes this one, given what this one answered."""
        quota = self.quota._replace(last_reset_at=result.last_reset_at, ledger=None)
        refund = self._replace(action=REFUND, charged_at=result.at, full_at=result.at + result.reset)
        if quota.lease and self.action != SETTLE:
            return refund._replace(action=SETTLE, cost=0, quota=quota._replace(held=self.cost))
        return refund._replace(quota=quota._replace(lease=0, held=0))


class CounterResult(NamedTuple):
    """A counter after its operation."""

    used: int
    wait: int  # until the operation would have had room; 0 if it had
    reset: int
    delay: int = 0  # a leaky bucket: how long the caller must pause before going ahead
    lock_status: int = 0  # failed logins: BUSY or JUST_LOCKED, of algorithms.py
    at: int = 0  # the store's time
    # Only a quota's result has the fields below.
    last_reset_at: int = 0  # the start of its period, or its last reset
    ceiling: int = 0
    held: int = 0  # of `used`, what is in holds
    needs_ledger: bool = False  # the call was not run: the counter is new, or has other terms' ceiling


# One call to a store: the operation for each counter's key.
Operations = Mapping[str, Operation]


class Reply(NamedTuple):
    admitted: bool
    results: tuple[CounterResult, ...]  # in the order of the operations
    from_fallback: bool = False  # the store failed, so this worker counted in its own memory


class Journal(NamedTuple):
    """Has the store note what a call charges and refunds, so that it is known even if this worker dies."""

    id: str
    notes: Mapping[str, str]  # by counter key, the note under which its amounts go; see journal_line()


class OpenJournal(NamedTuple):
    id: str
    opened_at: int
    age: int


# counter_key(tag, counter): the tag says whose counter it is, and the rest says for which limit. Redis
# Cluster keeps keys with the same text in braces together, so that one script can reach them all.
counter_key = "{{{}}}{}".format


def counter_in_period(counter: str, period_start: int) -> str:
    """Each period of a quota has a counter of its own, so no request can erase or move another's count."""
    minute, rest = divmod(period_start, 60_000)  # only an anchor has a rest, so most keys are short
    return f"{counter}@{minute:x}.{rest:x}" if rest else f"{counter}@{minute:x}"


def amount_charged(operation: Operation, result: CounterResult) -> int:
    """What an operation of an admitted call took from its counter."""
    return operation.cost if operation.action in CHARGING_ACTIONS and not result.wait else 0


def journal_line(note: str, last_reset_at: int) -> str:
    """The name of a line in a journal: the note, and the counter's last reset.

    Only the store knows whether a charge came before a reset or after it, so the store adds that part.
    """
    return f"{note}{last_reset_at}"


def journal_amounts(journal: Journal, operations: Operations, reply: Reply) -> dict[str, int]:
    """What a call adds to the journal, by line. A refund is a negative amount."""
    return {
        journal_line(journal.notes[key], result.last_reset_at): amount
        for (key, operation), result in zip(operations.items(), reply.results, strict=True)
        if reply.admitted and key in journal.notes and not result.wait
        if (amount := operation.cost * SIGNS.get(operation.action, 0))
    }


def refunds(operations: Operations, reply: Reply) -> Operations:
    """The operations that undo what an admitted call took, before it has been recorded."""
    undoing = {
        key: operation.refund(result)
        for (key, operation), result in zip(operations.items(), reply.results, strict=True)
        if amount_charged(operation, result)
    }
    return {key: each._replace(quota=each.quota._replace(is_undo=True)) for key, each in undoing.items()}
