"""Making a call to the store that has a quota in it, and noting what it has used."""

from collections.abc import Sequence
from functools import partial

from .. import stores
from ..conf import conf
from ..core import clock, environment
from ..core.algorithms import MAX_VALUE
from ..core.errors import StoreError
from ..core.operations import (
    ASKING_ACTIONS,
    CLEAR,
    CONSUME,
    PEEK,
    REFUND,
    SETTLE,
    CounterResult,
    Journal,
    LedgerTotal,
    Operation,
    Reply,
    amount_charged,
    net_amount,
)
from ..db.queries import SafeQuery
from ..limiter.check import Check
from .balances import Books, read_books
from .batches import Batch, batches, line_of
from .entries import note_of
from .thresholds import has_passed_threshold

RECENT = 60_000  # a count that is older may have been reset since

_query = SafeQuery("Cannot read the quota ledger, so quotas are looser until it can be.")


def run_with_quotas(checks: Sequence[Check], run: stores.Run) -> Reply:
    quotas = [check for check in checks if check.terms]
    if any(check.wants_balance for check in quotas):
        return _read_balances(checks, quotas, run)
    batch, notes = batches.join(), {}
    try:
        for check in quotas:
            entry = check.entry if check.is_late and check.entry else batches.entry_for(batch, check)
            check.entry = entry._replace(is_refund=True) if check.operation.action == REFUND else entry
            if not check.is_hold:
                notes[check.store_key] = note_of(check.entry)
        try:
            reply = _call_store(checks, quotas, Journal(batch.journal_id, notes), run)
        except StoreError:
            _record_uncounted(batch, checks)
            raise
        batch.saw_outage |= reply.from_fallback
        for check, result in zip(checks, reply.results, strict=True):
            if check.terms:
                _record(batch, check, result, reply)
        return reply
    finally:
        batches.leave(batch)


def _call_store(checks: Sequence[Check], quotas: Sequence[Check], journal: Journal, run: stores.Run) -> Reply:
    """One call, unless a counter is new or has new terms. Then it is sent again, with the ledger's totals."""
    operations = {check.store_key: check.operation for check in checks}
    reply = run(operations, journal)
    if reply.admitted or not any(result.needs_ledger for result in reply.results):
        return reply
    results = dict(zip(operations, reply.results, strict=True))
    if any(result.wait and operations[key].action == CONSUME for key, result in results.items()):
        return reply
    real = [check for check in quotas if not check.limit.guess]
    books = _read_books(real)
    for index, check in enumerate(real):
        operations[check.store_key] = (
            books[index].catching_up(check.operation)
            if books
            else _without_ledger(check, results[check.store_key])
        )
    return run(operations, journal)


def _read_books(checks: Sequence[Check]) -> list[Books] | None:
    """On SQLite the first read is on a second connection, which cannot see the caller's own new grant."""
    books = _query.read(partial(read_books, checks))
    return (
        _query.run(partial(read_books, checks)) if any(each.lacks_grants for each in books or ()) else books
    )


def _without_ledger(check: Check, answer: CounterResult) -> Operation:
    """Goes by what this worker has seen in the last minute, and refuses nobody on a guess."""
    assert check.terms is not None
    options = check.operation.quota
    terms_id, last = batches.last_answers.get(check.store_key) or (0, answer)
    if not answer.needs_ledger or not 0 <= clock.now() - last.at < RECENT:
        terms_id, last = options.terms_id, answer
    if not last.needs_ledger and terms_id == options.terms_id:
        ceiling = last.ceiling
    else:  # credits, or overage under earlier terms, would make it higher than the amount
        ceiling = MAX_VALUE if check.terms.grants or last.used else check.terms.amount
    total = LedgerTotal(last.used - last.held, 0, last.counts_from, ceiling)
    return check.operation._replace(quota=options._replace(ledger=total))


def _record(batch: Batch, check: Check, result: CounterResult, reply: Reply) -> None:
    operation, entry = check.operation, check.entry
    if result.needs_ledger:
        return
    if result.at and not check.is_late:
        batches.last_answers.put(check.store_key, (operation.quota.terms_id, result))
    amount = 0 if check.is_hold else net_amount(operation, result)
    # A hold or a reset has a line even with no amount, as it has its place in the order of use.
    has_line = amount or operation.action not in ASKING_ACTIONS or (check.is_hold and not result.wait)
    if not (reply.admitted and has_line and entry):
        batches.record(batch, check)  # a counter that is out of date may be refusing wrongly
        return
    if (
        operation.action == SETTLE
        and (reply.from_fallback or not result.at)
        and amount < operation.quota.held
    ):
        # The store may still have the hold. Recorded as a whole charge and a refund, it leaves the counter
        # behind the ledger, and such a counter drops its holds.
        refund, amount = amount - operation.quota.held, operation.quota.held
        batches.record(batch, check, line_of(entry._replace(is_refund=True), result), refund)
    batches.record(batch, check, line_of(entry, result), amount)
    if operation.action == CLEAR or (amount > 0 and has_passed_threshold(result, amount)):
        batches.write_soon()


def _record_uncounted(batch: Batch, checks: Sequence[Check]) -> None:
    """The store has failed and there is no fallback. The ledger still gets whatever goes ahead regardless."""
    batch.saw_outage = True
    can_refuse = any(check.rule.can_refuse and check.operation.action in ASKING_ACTIONS for check in checks)
    if can_refuse and conf().on_store_failure != "allow":
        return
    for check in checks:
        operation = check.operation
        if check.terms and operation.action not in (PEEK, CLEAR):
            result = CounterResult(0, 0, 0, counts_from=operation.quota.counts_from)
            _record(batch, check, result, Reply(True, ()))
            check.result, check.charged = result._replace(at=clock.now()), amount_charged(operation, result)


def _read_balances(checks: Sequence[Check], quotas: Sequence[Check], run: stores.Run) -> Reply:
    """For a report, which gives no figure rather than a guess."""
    books: list[Books] | None = None
    if not any(check.limit.guess for check in quotas):
        books = _read_books(quotas)
    if books is None and environment.current.may_query():
        raise StoreError("The database cannot be read, so what is left of a quota is not known.")
    if books is None:  # a test that may not use the database has only the counters
        return _call_store(checks, quotas, Journal("", {}), run)
    operations = {check.store_key: check.operation for check in checks}
    for check, each in zip(quotas, books, strict=True):
        operations[check.store_key] = each.catching_up(check.operation)
    reply = run(operations, None)
    results = dict(zip(operations, reply.results, strict=True))
    for check, each in zip(quotas, books, strict=True):
        check.balance = each.balance(results[check.store_key])
    return reply
