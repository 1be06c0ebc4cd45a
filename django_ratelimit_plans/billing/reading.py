"""Reading accounts as they will be once the batches and journals that are on their way have been written."""

from collections.abc import Callable, Mapping
from typing import Any

from ..core.algorithms import MAX_VALUE
from ..models import Receipt
from ..models.base import primary
from .accounts import Account, accounts_of, read_grants, read_lines
from .entries import Amounts, Use
from .ledger import not_yet_added, parse_uses, with_true_terms
from .references import still_pending

Journals = Mapping[str, Amounts]  # by id; a worker's batch has the same id as its journal


class Accounts(dict[tuple[str, str], Account]):
    """By tag and limit key."""

    def find(self, account_id: tuple[str, str], subject: str) -> Account:
        """An empty one, if there is none."""
        return self.setdefault(account_id, Account(None, *account_id, subject))


def read_accounts(
    rows: Any,
    since: Callable[[Account], int],
    journals: Journals,
    wanted: Callable[[Accounts], list[Account]],
) -> tuple[Accounts, list[Account]]:
    """Reads the rows' accounts from their last checkpoint up to `since`, and adds the journals.

    The accounts that `wanted` picks also get their grants. Nothing is written or locked. Instead, a read that
    the write of one of those journals has overtaken is made again.
    """
    unwritten, read_with = _unwritten(journals), None
    while unwritten != read_with:
        stored = accounts_of(rows.all())
        uses, first = with_true_terms(unwritten), dict[str, int]()
        for entry, *_ in uses:  # use that comes late changes the bill from there on
            first[entry.tag] = min(entry.terms.period_start, first.get(entry.tag, MAX_VALUE))
        read_lines(stored, {each.pk: min(since(each), first.get(each.tag, MAX_VALUE)) for each in stored})
        accounts = Accounts({(account.tag, account.limit_key): account for account in stored})
        for use in uses:
            accounts.find(use.entry.account_id, use.entry.subject).add(use)
        read_grants(picked := wanted(accounts))
        unwritten, read_with = _unwritten(journals), unwritten
    return accounts, picked


def _unwritten(journals: Journals) -> list[Use]:
    ids = {journal: journal.rpartition("-") for journal in journals}
    receipts = primary(Receipt).in_bulk({worker for worker, _, _ in ids.values()}, field_name="worker")
    lines = [
        line
        for journal, (worker, _, batch) in ids.items()
        for line in not_yet_added(receipts.get(worker) or Receipt(), int(batch), journals[journal]).items()
    ]
    return still_pending(parse_uses(lines))
