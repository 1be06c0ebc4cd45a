"""What metering keeps of each operation on a quota."""

import json
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import NamedTuple

from ..core.operations import CounterResult, Operation
from ..core.subjects import Subject

NO_HISTORY = "none"  # a part that changes a counter's total, but is no usage of a day


class Quota(NamedTuple):
    """One quota counter."""

    key: str
    name: str
    shadow: bool
    owner: Subject | None  # None if the limit counts by something other than a subject
    former_key: str = ""  # its key in version 0.1.0, if that was another
    counter_name: str = ""  # if the limit has been renamed, as Limit.counter_name
    part: str = ""  # as QuotaUsage.part, or NO_HISTORY
    is_watched: bool = True  # for thresholds; if not, it has no amount, or limiter/spending.py watches it


class QuotaEvent(NamedTuple):
    """An operation that the store has run on a quota counter."""

    quota: Quota
    operation: Operation
    result: CounterResult


class Account(NamedTuple):
    """Where in the ledger some usage goes. As text, it is the note of a line in a journal."""

    key: str
    day: str
    period_start: int
    period_end: int
    subject: str
    name: str  # the limit's, or its counter_name, which leads to the name that it has by now
    refunds_since: int = 0  # for refunds, the counter's last reset before their charges
    part: str = ""

    @property
    def date(self) -> date:
        return date.fromisoformat(self.day)


@lru_cache(maxsize=4096)
def note_of(account: Account) -> str:
    return json.dumps(account, separators=(",", ":"))


def account_in(note: str) -> Account:
    return Account(*json.loads(note))


@dataclass(slots=True)
class Entry:
    """Usage that is on its way to one account."""

    used: int = 0  # less refunds, for the day's history
    # The rest is for the period's total, and covers only what came after the counter's last reset.
    charged: int = 0
    refunded: int = 0
    reset_at: int = 0
    first_at: int = 0
    last_at: int = 0  # 0 if the counter was only looked at

    def add(self, amount: int, result: CounterResult, charged_at: int = 0) -> None:
        """A negative amount refunds a charge that was made at `charged_at`."""
        if result.reset_at > self.reset_at > 0:
            self.charged = self.refunded = self.first_at = 0
        self.reset_at = max(self.reset_at, result.reset_at)
        self.first_at, self.last_at = self.first_at or result.at, result.at
        self.used += amount
        if amount > 0:
            self.charged += amount
        elif charged_at >= result.reset_at:  # otherwise the reset has already given it back
            self.refunded -= amount
