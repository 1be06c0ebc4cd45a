"""Making a call to the store that has a quota in it."""

from collections.abc import Mapping
from functools import partial

from .. import stores
from ..conf import conf
from ..core import clock
from ..core.errors import StoreError
from ..core.operations import (
    ASKING_ACTIONS,
    CLEAR,
    CONSUME,
    FORCE,
    REFUND,
    CounterResult,
    Journal,
    Operation,
    Operations,
    Reply,
    net_amount,
)
from ..db.queries import SafeQuery
from ..db.times import local_day
from . import ledger
from .batches import Batch, batches
from .events import Account, Entry, Quota, QuotaEvent, note_of
from .thresholds import thresholds

MAX_RESUMES = 3  # the store may fail, or come back, between a resume and the call that follows it

_query = SafeQuery("Cannot read the quota ledger, so new quota counters may start low until it can be.")


def run_with_quotas(quotas: Mapping[str, Quota], operations: Operations, run: stores.Run) -> Reply:
    now = clock.now()
    accounts = {key: _account(quota, operations[key], now) for key, quota in quotas.items()}
    batch = batches.join()
    try:
        journal = Journal(batch.journal_id, {key: note_of(account) for key, account in accounts.items()})
        try:
            reply = _run_resumed(quotas, operations, journal, run)
        except StoreError:
            batch.saw_outage = True
            _record_uncounted(batch, quotas, accounts, operations, now)
            raise
        if reply.from_fallback:
            batch.saw_outage = True
        for (key, operation), result in zip(operations.items(), reply.results, strict=True):
            if key in quotas:
                _record(batch, QuotaEvent(quotas[key], operation, result), accounts[key], reply)
        return reply
    finally:
        batches.leave(batch)


def goes_ahead_uncounted(operation: Operation) -> bool:
    """Whether it is recorded in the ledger even though the store has failed to run it."""
    if operation.only_if_used and operation.action != REFUND:
        return False  # it is one part of a charge, which limiter/spending.py divides again
    return operation.action not in ASKING_ACTIONS or conf().on_store_failure == "allow"


def _run_resumed(
    quotas: Mapping[str, Quota], operations: Operations, journal: Journal, run: stores.Run
) -> Reply:
    """A store does nothing with a call while one of its quota counters is new, so that is resumed first."""
    reply = run(operations, journal)
    for _ in range(MAX_RESUMES):
        if reply.admitted:
            break
        results = dict(zip(operations, reply.results, strict=True))
        new = [quota for key, quota in quotas.items() if not results[key].reset_at]
        is_refused = any(result.wait and operations[key].action == CONSUME for key, result in results.items())
        if is_refused or not new:
            break
        totals = _query.read(partial(ledger.read_totals, new))
        resumes = {}
        for key in (quota.key for quota in new):
            total = totals[key] if totals else ledger.recent_total(key)
            unwritten = batches.unwritten(key, with_attempted=not totals)
            resumes[key] = ledger.resume_operation(operations[key], total, unwritten)
        run(resumes, None)
        reply = run(operations, journal)
    return reply


def _record(batch: Batch, event: QuotaEvent, account: Account, reply: Reply) -> None:
    operation = event.operation
    if reply.admitted and (amount := net_amount(operation, event.result)):
        batches.record(batch, event, account, amount)
        if amount > 0 and not reply.from_fallback:
            thresholds.watch(event)
    elif reply.admitted and operation.action in (CLEAR, FORCE):
        # A reset, or the charge of 0 that carries usage to a new billing day. The ledger must have it before
        # anyone resumes from there.
        entry = Entry()
        entry.add(0, event.result)
        ledger.add_entries({account: entry})
        ledger.read_totals([event.quota])  # so that recent_total() has it too
        batches.record(batch, event)
    elif event.result.reset_at:
        is_just_full = operation.action == CONSUME and event.result.used == operation.spec.amount
        if is_just_full and not reply.from_fallback:
            thresholds.watch(event)  # the worker that filled it may have died before it could say so
        batches.record(batch, event)  # a counter that is out of date may be refusing wrongly


def _record_uncounted(
    batch: Batch,
    quotas: Mapping[str, Quota],
    accounts: Mapping[str, Account],
    operations: Operations,
    now: int,
) -> None:
    """The store has failed and there is no fallback. The ledger still gets whatever goes ahead regardless."""
    result = CounterResult(0, 0, 0, at=now)
    for key, quota in quotas.items():
        operation = operations[key]
        if goes_ahead_uncounted(operation) and (amount := net_amount(operation, result)):
            batches.record(batch, QuotaEvent(quota, operation, result), accounts[key], amount)


def _account(quota: Quota, operation: Operation, now: int) -> Account:
    """A refund goes to the day of its charge."""
    moment = operation.charged_at if operation.action == REFUND else now
    start, end = operation.periods.around(moment)
    subject_id = quota.owner.id if quota.owner else ""
    day = local_day(moment).isoformat()
    return Account(
        quota.key,
        day,
        start,
        end,
        subject_id,
        quota.counter_name or quota.name,
        operation.ledger_reset_at,
        quota.part,
    )
