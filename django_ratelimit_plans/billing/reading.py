"""Reading accounts as they will be once the batches and journals that are on their way have been written."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..core.algorithms import MAX_VALUE
from ..models import Receipt
from ..models.base import primary
from .accounts import Account, account_name, accounts_of, read_grants, read_lines, renamed_limits
from .entries import Amounts
from .ledger import not_yet_added, parse_uses

Journals = Mapping[str, Amounts]  # by id; a worker's batch has the same id as its journal


class Accounts(NamedTuple):
    by_key: dict[tuple[str, str], Account]  # by tag and name
    renamed: Mapping[str, str]

    def find(self, tag: str, subject: str, name: str, counter: str) -> Account:
        """An empty one, if there is none."""
        name = account_name(subject, name, counter, self.renamed)
        return self.by_key.setdefault((tag, name), Account(None, tag, name, subject))


def read_accounts(
    rows: Any,
    since: Callable[[Account], int],
    journals: Journals,
    wanted: Callable[[Accounts], list[Account]],
) -> tuple[Accounts, list[Account]]:
    """Reads the rows' accounts from their last checkpoint up to `since`, and adds the journals.

    The accounts that `wanted` picks also get their grants. Nothing is written or locked. Instead, a read that
    a rename or one of those journals' writes has overtaken is made again.
    """
    state, earlier_state = (renamed_limits(), _unwritten(journals)), None
    while state != earlier_state:
        renamed, lines = state
        stored = accounts_of(rows.all())
        uses, first = parse_uses(lines, renamed), dict[str, int]()
        for entry, *_ in uses:  # use that comes late changes the bill from there on
            first[entry.tag] = min(entry.terms.period_start, first.get(entry.tag, MAX_VALUE))
        read_lines(stored, {each.pk: min(since(each), first.get(each.tag, MAX_VALUE)) for each in stored})
        accounts = Accounts({(account.tag, account.name): account for account in stored}, renamed)
        for use in uses:
            accounts.find(use.entry.tag, use.entry.subject, use.entry.name, use.entry.counter).add(use)
        read_grants(picked := wanted(accounts))
        state, earlier_state = (renamed_limits(), _unwritten(journals)), state
    return accounts, picked


def _unwritten(journals: Journals) -> list[tuple[str, int]]:
    ids = {journal: journal.rpartition("-") for journal in journals}
    receipts = primary(Receipt).in_bulk({worker for worker, _, _ in ids.values()}, field_name="worker")
    return [
        line
        for journal, (worker, _, batch) in ids.items()
        for line in not_yet_added(receipts.get(worker) or Receipt(), int(batch), journals[journal]).items()
    ]
