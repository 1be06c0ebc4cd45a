"""Where quota counters stand, by the ledger and by what this worker has yet to add to it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..core.operations import CounterResult, LedgerTotal, Operation
from ..core.terms import Balance
from ..limiter.check import Check
from ..models import UsageAccount
from ..models.base import primary
from .accounts import Account
from .batches import batches
from .bill import Line, with_every_grant
from .reading import Accounts, read_accounts


class Books(NamedTuple):
    """What is on record of one counter."""

    account: Account
    present: Line  # an empty one, with the terms in question
    used: int
    refunded: int

    @classmethod
    def of(cls, account: Account, present: Line) -> "Books":
        terms = present.terms
        lines = [line for line in account.lines if line.counter == present.counter and line.is_within(terms)]
        present = present._replace(
            counts_from=max([terms.period_start, *(each.counts_from for each in lines)])
        )
        counted = [line for line in lines if line.counts_towards(present)]
        used = max(sum(line.used for line in counted), 0)
        return cls(account, present, used, sum(line.refunded for line in counted))

    def catching_up(self, operation: Operation) -> Operation:
        """The operation, with the totals and the ceiling that its counter takes on first."""
        ceiling = self.present.terms.amount
        if operation.quota.terms_id:
            balance = self.balance()
            # A soft quota with no cap has a ceiling only to tell a request that it has passed a threshold.
            ceiling = balance.allowance if self.present.terms.never_refuses else balance.ceiling
        total = LedgerTotal(self.used, self.refunded, self.present.counts_from, ceiling)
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


def read_books(checks: Sequence[Check]) -> list[Books]:
    """For each check on a quota."""
    since: dict[str, int] = {}
    for check in checks:
        since[check.tag] = min(check.operation.quota.period_start, since.get(check.tag, check.decided_at))

    def accounts_of_checks(found: Accounts) -> list[Account]:
        return [
            found.find(
                each.tag, each.subject_id, each.rule.counter_name or each.rule.name, each.limit.counter
            )
            for each in checks
        ]

    rows, own = primary(UsageAccount).filter(tag__in=since), batches.unwritten(since)
    found, accounts = read_accounts(rows, lambda account: since[account.tag], own, accounts_of_checks)
    by_tag: dict[str, list[Account]] = {}
    for account in found.by_key.values():
        by_tag.setdefault(account.tag, []).append(account)
    return [
        _books(check, account, by_tag[check.tag]) for check, account in zip(checks, accounts, strict=True)
    ]


def _books(check: Check, account: Account, of_tag: Sequence[Account]) -> Books:
    """The counter may also have use that is filed in another account, and the ceiling must allow for that."""
    assert check.terms is not None
    counter, rule = check.limit.counter, check.rule
    has_own = any(line.paid_by and line.counter == counter for line in account.lines)
    counters = {line.counter for each in (account, *of_tag) for line in each.lines if line.paid_by}
    formers = [each for each in map(rule.counter_for, rule.former_code_ids) if each in counters]
    former = formers[0] if formers and not has_own else None
    elsewhere = [
        line._replace(counter=counter) for line in account.lines if line.paid_by and line.counter == former
    ]
    for other in of_tag:
        # Anonymous callers and users share a counter per address, and so its amount. But a limit that has
        # the counter of a deleted one does not pay for that one's use.
        paid_by = "owed" if other.subject and account.subject else "included"
        elsewhere += [
            line._replace(counter=counter, paid_by=paid_by)
            for line in (other.lines if other is not account else ())
            if line.counter == counter or (line.paid_by and line.counter == former)
        ]
    if elsewhere:
        account = replace(account, lines=sorted([*account.lines, *elsewhere], key=lambda line: line.order))
    return Books.of(account, Line(check.decided_at, 0, 0, counter, check.terms))
