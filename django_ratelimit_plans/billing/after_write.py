"""What follows the writing of a batch: its counters catch up with the ledger, and thresholds are found."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from .. import stores
from ..core.errors import StoreError
from ..core.operations import PEEK, QUOTA, LimitSpec, Operation, QuotaOptions, counter_in_period, counter_key
from ..db.rows import replace_rows
from ..limiter.check import Check
from ..models import QuotaShare
from .balances import Books, read_books
from .batches import MAX_COUNTERS, Batch, batches
from .journals import recover_journals
from .thresholds import note_thresholds, send_notice, take_due_notices

COUNTERS_AT_ONCE = 100


def after_write(batch: Batch) -> None:
    """Catching up restores what the store has lost or never saw, and renews each counter's ceiling."""
    with suppress(StoreError):  # whoever finds the journal later sees from the receipt that it is done
        if batch.amounts or batch.saw_outage:
            stores.get_store().delete_journal(batch.journal_id)
    with suppress(StoreError):  # journals stay in the store, so the next write tries again
        if recover_journals(batch.worker):
            batches.come_back()
    checks = iter(batch.checks.values())
    while some := list(islice(checks, COUNTERS_AT_ONCE)):
        books = read_books(some)
        _catch_up(some, books)
        _report(some, books, batch.refused)
    batches.follow_ups += [partial(send_notice, notice) for notice in take_due_notices()]


def _catch_up(checks: Sequence[Check], books: Sequence[Books]) -> None:
    operations = {key: operation for each in books for key, operation in _running_counters(each)}
    for check, each in zip(checks, books, strict=True):
        # Use without terms was kept off its real counter, which is among the account's running ones.
        if not (check.limit.stands_in_for or (each.is_outdated and check.store_key in operations)):
            operations[check.store_key] = _catching_up(each, check.with_action(PEEK, 0).operation)
    try:
        if operations:
            stores.run_without_fallback(operations)
    except StoreError:
        # The fallback learns what other workers have used, and a later write tries the store again.
        stores.run_on_fallback(operations)
        _catch_up_later(checks)


def _catching_up(books: Books, operation: Operation) -> Operation:
    """A ceiling that lacks a grant is marked as for no terms, so the next request works out its own."""
    if books.lacks_grants:
        operation = operation._replace(quota=operation.quota._replace(terms_id=0))
    return books.catching_up(operation)


def _report(checks: Sequence[Check], books: Sequence[Books], refused: set[str]) -> None:
    """Finds thresholds, and notes the shares by which the admin ranks customers."""
    shares = {}
    for check, each in zip(checks, books, strict=True):
        if check.rule.shadow or check.limit.stands_in_for or each.is_outdated or each.lacks_grants:
            continue
        balance = each.balance()
        if not check.rule.is_meter:
            note_thresholds(check, balance, check.store_key in refused)
        if check.owner and not check.owner.anonymous:
            share, end = balance.used / max(balance.allowance, 1), check.operation.quota.period_end
            shares[check.key] = QuotaShare(key=check.key, subject=check.owner.id, share=share, period_end=end)
    replace_rows(shares.values(), ["key"], ["share", "period_end"])


def _running_counters(books: Books) -> Iterator[tuple[str, Operation]]:
    """The account's counters that are running, under their latest terms. They draw on the same credits."""
    account = books.account
    latest = {line.counter: line for line in account.lines if not line.paid_by}
    for counter, line in latest.items() if account.subject else ():
        terms = line.terms
        if terms.period_end > books.present.at:
            options = QuotaOptions(terms.period_start, terms.period_end, terms.never_refuses, terms.id)
            operation = Operation(LimitSpec(QUOTA, terms.amount, 0, terms.amount), PEEK, quota=options)
            present = line._replace(at=max(line.at, books.present.at), used=0, refunded=0)
            key = counter_key(account.tag, counter_in_period(counter, terms.period_start))
            yield key, _catching_up(Books.of(account, present), operation)


def _catch_up_later(checks: Sequence[Check]) -> None:
    batch = batches.join()
    batch.saw_outage = True
    room = max(MAX_COUNTERS // 2 - len(batch.checks), 0)
    batches.leave(batch, [(each, "", 0, 0) for each in checks[:room] if each.store_key not in batch.checks])
