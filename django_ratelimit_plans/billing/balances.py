"""Where quota counters stand, by the ledger and by what this worker has yet to add to it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ..core.operations import CounterResult, LedgerTotal, Operation
from ..core.text import printable
from ..limiter.check import Check
from ..models import Receipt, UsageAccount
from ..models.base import primary
from .accounts import Account, account_name, accounts_of, despite_renames, read_grants, read_lines
from .batches import batches
from .bill import Balance, Line
from .entries import Use, parse_line
from .ledger import in_order, not_yet_added


class Books(NamedTuple):
    """What is on record of one counter."""

    account: Account
    present: Line  # an empty one, with the terms in question
    used: int
    refunded: int

    @classmethod
    def of(cls, account: Account, present: Line) -> "Books":
        start, end = present.terms.period_start, present.terms.period_end
        lines = [line for line in account.lines if line.counter == present.counter and start <= line.at < end]
        present = present._replace(counts_from=max([start, *(line.counts_from for line in lines)]))
        counted = [line for line in lines if line.counts_towards(present.cycle)]
        used = max(sum(line.used for line in counted), 0)
        return cls(account, present, used, sum(line.refunded for line in counted))

    def catching_up(self, operation: Operation) -> Operation:
        """The operation, with the totals and the ceiling that its counter takes on first."""
        ceiling = self.present.terms.amount
        if operation.quota.terms_id:
            balance = self.balance()
            # A soft quota refuses nobody. Its ceiling only tells a request that it has passed a threshold.
            ceiling = balance.allowance if self.present.terms.is_soft else balance.ceiling
        total = LedgerTotal(self.used, self.refunded, self.present.counts_from, ceiling)
        return operation._replace(quota=operation.quota._replace(ledger=total))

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
        recorded = sum(line.used for line in self.account.lines if line.counts_towards(present.cycle))
        return self.account.balance(present._replace(used=result.used - result.held - recorded))


def read_books(checks: Sequence[Check]) -> list[Books]:
    """For each check on a quota."""
    is_named = any(check.subject_id for check in checks)
    return despite_renames(partial(_read_books, checks)) if is_named else _read_books(checks, {})


def _read_books(checks: Sequence[Check], renamed: Mapping[str, str]) -> list[Books]:
    since: dict[str, int] = {}
    for check in checks:
        since[check.tag] = min(check.operation.quota.period_start, since.get(check.tag, check.decided_at))
    stored = accounts_of(primary(UsageAccount).filter(tag__in=since))
    read_lines(stored, {account.pk: since[account.tag] for account in stored})
    by_tag: dict[str, dict[str, Account]] = {tag: {} for tag in since}
    for account in stored:
        by_tag.setdefault(account.tag, {})[account.name] = account

    def account_for(tag: str, subject: str, name: str, counter: str) -> Account:
        name = printable(account_name(subject, name, counter, renamed), 100)
        return by_tag[tag].setdefault(name, Account(None, tag, name, subject))

    for use in in_order(_unwritten(since)):
        account_for(use.entry.tag, use.entry.subject, use.entry.name, use.entry.counter).add(use)
    accounts = [
        account_for(
            check.tag, check.subject_id, check.rule.counter_name or check.rule.name, check.limit.counter
        )
        for check in checks
    ]
    read_grants(accounts)
    return [
        _books(check, account, by_tag[check.tag].values())
        for check, account in zip(checks, accounts, strict=True)
    ]


def _unwritten(tags: Iterable[str]) -> Iterable[Use]:
    """The receipt is read after the lines. A write in between then hides some use, and never doubles it."""
    own = batches.unwritten(set(tags))
    receipt = (own and primary(Receipt).filter(worker=batches.worker).first()) or Receipt()
    for batch, amounts in own.items():
        for line, amount in not_yet_added(receipt, batch.number, amounts).items():
            if not (use := parse_line(line, amount)).entry.unread:
                yield use


def _books(check: Check, account: Account, of_tag: Iterable[Account]) -> Books:
    """Use of the counter that is filed elsewhere takes from the amount too.

    A counter per address is in two accounts, for example, if both anonymous callers and users have met it.
    """
    assert check.terms is not None
    counter, rule = check.limit.counter, check.rule
    others = [
        line for each in of_tag if each is not account for line in each.lines if line.counter == counter
    ]
    if rule.former_code_id and not any(line.paid_by and line.counter == counter for line in account.lines):
        former = rule.counter_for(rule.former_code_id)
        others += [line for each in of_tag for line in each.lines if line.paid_by and line.counter == former]
    if others:
        others = [line._replace(counter=counter, paid_by="included") for line in others]
        account = replace(account, lines=sorted([*account.lines, *others], key=lambda line: line[:3]))
    return Books.of(account, Line(check.decided_at, 0, 0, counter, check.terms))
