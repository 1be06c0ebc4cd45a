"""Reading accounts as they will be once the batches and journals that are on their way have been written."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..core.algorithms import MAX_VALUE
from ..models import Receipt
from ..models.base import primary
from .accounts import Account, Accounts, accounts_of, read_grants, read_lines
from .entries import Amounts, Use
from .ledger import not_yet_added, parse_uses, with_true_terms
from .references import still_pending

Journals = Mapping[str, Amounts]  # by id; a worker's batch has the same id as its journal


def read_accounts(
    rows: Any, since: Callable[[Account], int], journals: Journals, blanks: Iterable[Account] = ()
) -> Accounts:
    """Reads the rows' accounts from their last checkpoint up to `since`, with the journals and the grants.

    `blanks` stand in for accounts that are wanted even if they have had no use. Nothing is written or locked.
    Instead, a read that the write of one of those journals has overtaken is made again.
    """
    unwritten, read_with = _unwritten(journals), None
    while unwritten != read_with:
        stored = accounts_of(rows.all())
        uses, first = with_true_terms(unwritten), dict[str, int]()
        for entry, *_ in uses:  # use that comes late changes the bill from there on
            first[entry.tag] = min(entry.terms.period_start, first.get(entry.tag, MAX_VALUE))
        read_lines(stored, {each.pk: min(since(each), first.get(each.tag, MAX_VALUE)) for each in stored})
        accounts = {each.id: each for each in stored}
        for use in uses:
            blank = Account(None, *use.entry.account_id, use.entry.subject)
            accounts.setdefault(blank.id, blank).add(use)
        unwritten, read_with = _unwritten(journals), unwritten
    accounts = {each.id: each for each in blanks} | accounts
    read_grants(list(accounts.values()))
    return accounts


def _unwritten(journals: Journals) -> list[Use]:
    ids = {journal: journal.rpartition("-") for journal in journals}
    receipts = primary(Receipt).in_bulk({worker for worker, _, _ in ids.values()}, field_name="worker")
    lines = [
        line
        for journal, (worker, _, batch) in ids.items()
        for line in not_yet_added(receipts.get(worker) or Receipt(), int(batch), journals[journal]).items()
    ]
    return still_pending(parse_uses(lines))
