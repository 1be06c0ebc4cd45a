"""Books: what an account has on record of one counter."""

from typing import NamedTuple

from ..core.operations import CounterResult, LedgerTotal, Operation
from ..core.terms import Balance
from .accounts import Account
from .bill import Line, with_every_grant


class Books(NamedTuple):
    """What is on record of one counter."""

    account: Account
    present: Line  # an empty one, with the terms in question
    used: int  # it is below 0 while a refund waits for its charge to be written
    refunded: int

    @classmethod
    def of(cls, account: Account, present: Line) -> "Books":
        terms = present.terms
        lines = [line for line in account.lines if line.counter == present.counter and line.is_within(terms)]
        present = present._replace(
            counts_from=max([terms.period_start, *(each.counts_from for each in lines)])
        )
        counted = [line for line in lines if line.counts_towards(present)]
        return cls(
            account, present, sum(each.used for each in counted), sum(each.refunded for each in counted)
        )

    def catching_up(self, operation: Operation) -> Operation:
        """The operation, with the totals and the ceiling that its counter takes on first."""
        ceiling = self.present.terms.amount
        if operation.quota.terms_id:
            balance = self.balance()
            # A soft quota with no cap has a ceiling only to tell a request that it has passed a threshold.
            ceiling = balance.allowance if self.present.terms.never_refuses else balance.ceiling
        total = LedgerTotal(max(self.used, 0), self.refunded, self.present.counts_from, ceiling)
        return operation._replace(quota=operation.quota._replace(ledger=total))

    @property
    def lacks_grants(self) -> bool:
        """The terms have a grant or a revocation that this reading could not see, as it is not committed."""
        seen, read = self.present.terms, with_every_grant(self.present, self.account.grants).terms
        return bool(self.account.subject) and (
            read.grants < seen.grants or read.ended_grants < seen.ended_grants
        )

    @property
    def is_outdated(self) -> bool:
        """Whether the counter has been used under other terms since."""
        later = (line for line in reversed(self.account.lines) if line.at > self.present.at)
        latest = next((line for line in later if line.counter == self.present.counter), self.present)
        return latest.terms != self.present.terms

    def balance(self, result: CounterResult | None = None) -> Balance:
        """A counter's result also has what other workers have yet to write, which gets these terms."""
        if result is None:
            return self.account.balance(self.present)
        present = self.present._replace(counts_from=result.counts_from)
        recorded = sum(line.used for line in self.account.lines if line.counts_towards(present))
        return self.account.balance(present._replace(used=result.used - result.held - recorded))
