"""Calls to the store that have a quota in them. Every charge on a quota passes through run_with_quotas()."""

from collections import Counter
from collections.abc import Callable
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
    SETTLE,
    SIGNS,
    CounterResult,
    Journal,
    LedgerTotal,
    Operation,
    Reply,
    amount_charged,
)
from ..db.queries import SafeQuery
from ..limiter.check import Check
from ..limiter.store_call import StoreCall
from .balances import read_recorded_usage
from .batches import MAX_COUNTERS, Batch, BatchItem, batches
from .ledger.ledgers import RecordedUsage
from .ledger.pending import parse_journals, refund_note, store_key_of
from .ledger.references import pending_charges
from .thresholds import has_passed_threshold

RECENT = 60_000  # milliseconds; a counter may have been reset since an older answer

_query = SafeQuery("Cannot read the quota ledger, so quotas are looser until it can be.")


def run_with_quotas(call: StoreCall, run: stores.Run) -> Reply:
    """Makes the call with `run`, and adds the usage that the store admits to this worker's batch.

    The store gets each quota's note too, and adds it to the batch's journal in the same atomic step as the
    charge. So the charge survives the loss of either the worker or the store.
    """
    items: list[BatchItem] = []
    batch, notes = batches.join(), {}
    try:
        quotas = [(index, check) for index, check in enumerate(call.checks) if check.terms]
        for _, check in quotas:
            check.note = batches.note_for(batch, check)
            if not check.is_hold:
                notes[check.store_key] = check.note
        journal = Journal(batch.journal_id, notes)
        try:
            reply = run(call.operations, journal)
            # A real refusal stands. A counter that only needs the ledger's totals is tried again.
            if not reply.admitted:
                reply = _again_with_ledger(call, reply, journal, run)
        except StoreError:
            batch.saw_outage, items = True, _batch_items_without_store(call)
            raise
        batch.saw_outage |= reply.from_fallback
        if not reply.admitted:
            _mark_refusals(batch, quotas, reply)
        for index, check in quotas:
            items += _batch_items(check, reply.results[index], reply)
        return reply
    finally:
        batches.leave(batch, items)


def _mark_refusals(batch: Batch, quotas: list[tuple[int, Check]], reply: Reply) -> None:
    """Marks the quotas that have run out, which thresholds.py counts as reaching the last threshold.

    A quota has not run out if the cost could never fit, or if only holds are in its way.
    """
    for index, check in quotas:
        result, operation = reply.results[index], check.operation
        is_full_without_holds = result.used - result.held + max(operation.cost, 1) > result.ceiling
        has_run_out = result.wait and is_full_without_holds and operation.cost <= result.ceiling
        if has_run_out and operation.action == CONSUME and len(batch.refused) < MAX_COUNTERS:
            batch.refused.add(check.store_key)
            if (refusal := (check.store_key, result.ceiling)) not in batches.noticed:
                batches.noticed.put(refusal, True)
                batches.hurry()


def _again_with_ledger(call: StoreCall, reply: Reply, journal: Journal, run: stores.Run) -> Reply:
    """Repeats the call with the ledger's totals, if a counter is new or its ceiling is for other terms.

    If some limit has really refused, the first reply stands.
    """
    if not any(result.needs_ledger for result in reply.results):
        return reply
    operations = dict(call.operations)
    results = dict(zip(operations, reply.results, strict=True))
    if any(result.wait and operations[key].action == CONSUME for key, result in results.items()):
        return reply
    real = [check for check in call.checks if check.terms and not check.limit.stands_in_for]
    recorded_usage = _read_recorded_usage(partial(read_recorded_usage, real))
    for index, check in enumerate(real):
        operations[check.store_key] = (
            recorded_usage[index].with_totals(check.operation)
            if recorded_usage
            else _without_ledger(check, results[check.store_key])
        )
    return run(operations, journal)


def _read_recorded_usage(read: Callable[[], list[RecordedUsage]]) -> list[RecordedUsage] | None:
    """Calls `read`, and returns None if the database cannot be read.

    On SQLite the first read is on a second connection, which cannot see a grant that the caller has not
    yet committed. If a grant is missing, the read is repeated on the caller's own connection.
    """
    recorded_usage = _query.read(read)
    return _query.run(read) if any(each.lacks_grants for each in recorded_usage or ()) else recorded_usage


def _without_ledger(check: Check, answer: CounterResult) -> Operation:
    """The check's operation with estimated totals, for when the ledger cannot be read.

    The estimate comes from what this worker has seen in the last minute, and refuses nobody on a guess.
    """
    assert check.terms is not None
    options = check.operation.quota
    terms_id, last = batches.last_answers.get(check.store_key) or (0, answer)
    if not answer.needs_ledger or not 0 <= clock.now() - last.at < RECENT:
        terms_id, last = options.terms_id, answer
    if not last.needs_ledger and terms_id == options.terms_id:
        ceiling = last.ceiling
    else:  # credits, or overage under earlier terms, would make it higher than the amount
        most = check.terms.amount + (check.terms.max_overage or 0)
        ceiling = MAX_VALUE if check.terms.grants or last.used else most
    total = LedgerTotal(last.used - last.held, 0, last.last_reset_at, ceiling)
    return check.operation._replace(quota=options._replace(ledger=total))


def _batch_items(check: Check, result: CounterResult, reply: Reply) -> list[BatchItem]:
    """What the batch must record, given the store's answer for one quota's counter."""
    action, cost, options = check.operation.action, check.operation.cost, check.operation.quota
    if result.needs_ledger:
        return []
    if result.at and not check.is_late:
        batches.last_answers.pop(check.store_key, None)  # so that the latest are last, and are kept
        batches.last_answers[check.store_key] = options.terms_id, result
    amount = 0 if check.is_hold or result.wait else cost * SIGNS.get(action, 0)
    # A hold or a reset is recorded even with no amount, since bill() must know when it came among the lines.
    has_line = amount or action not in ASKING_ACTIONS or (check.is_hold and not result.wait)
    if not (reply.admitted and has_line):
        # There is no usage, but the counter is synced after the next write, in case it refused wrongly.
        return [(check, "", 0, 0)]
    if action == CLEAR or has_passed_threshold(check.rule, result, amount):
        batches.hurry()
    if action == SETTLE and (reply.from_fallback or not result.at) and amount < options.held:
        # The store may still have the hold. Recorded as a whole charge and a refund, it leaves the counter
        # behind the ledger, and such a counter drops its holds.
        refund = refund_note(check.note), result.last_reset_at, amount - options.held
        return [(check, *refund), (check, check.note, result.last_reset_at, options.held)]
    return [(check, check.note, result.last_reset_at, amount)]


def _batch_items_without_store(call: StoreCall) -> list[BatchItem]:
    """What the batch must record when the store has failed and there is no fallback.

    Work that goes ahead despite the failure is still billed. A request that is refused for it is not.
    """
    checks, items = call.checks, []
    can_refuse = any(check.rule.can_refuse and check.operation.action in ASKING_ACTIONS for check in checks)
    if can_refuse and conf().on_store_failure != "allow":
        return []
    for check in checks:
        if check.terms and (operation := check.operation).action not in (PEEK, CLEAR):
            result = CounterResult(0, 0, 0, last_reset_at=operation.quota.last_reset_at)
            items += _batch_items(check, result, Reply(True, ()))
            check.result, check.charged = result._replace(at=clock.now()), amount_charged(operation, result)
    return items


def peek(checks: list[Check]) -> list[Check]:
    """Fills in the checks' results without charging, and the balances of those on quotas.

    Raises StoreError rather than guess.
    """
    if not checks:
        return checks
    call, quotas, only_in_references = (
        StoreCall(checks),
        [check for check in checks if check.terms],
        Counter[str](),
    )

    def read() -> list[RecordedUsage]:
        """Also counts the charges that so far only a ChargeReference holds.

        Such a charge may be about to reach the store. So it is left out of the totals that the counter is
        given, and added to the result afterwards.
        """
        charges = pending_charges(tag__in={check.tag for check in quotas})
        only_in_references.clear()
        for usage in parse_journals(*charges.values()):
            only_in_references[store_key_of(usage.tag, usage.counter, usage.terms)] += usage.amount
        return read_recorded_usage(quotas, charges)

    recorded_usage: list[RecordedUsage] | None = None
    if not any(check.limit.stands_in_for for check in quotas):  # a stand-in means that the terms are unknown
        recorded_usage = _read_recorded_usage(read) if quotas else []
    if recorded_usage is None and environment.current.may_query():
        raise StoreError("The database cannot be read, so what is left of a quota is not known.")
    for check, each in zip(quotas, recorded_usage or (), strict=False):
        counted = each._replace(used=each.used - only_in_references[check.store_key])
        call.operations[check.store_key] = counted.with_totals(check.operation)
    reply = stores.run_without_fallback(call.operations)
    if recorded_usage is None:  # a test that may not use the database has only the counters
        reply = _again_with_ledger(call, reply, Journal("", {}), stores.run_without_fallback)
    for check, result in zip(checks, reply.results, strict=True):
        check.result = result
    for check, each in zip(quotas, recorded_usage or (), strict=False):
        uncounted = min(
            max(each.used - check.used + check.result.held, 0), only_in_references[check.store_key]
        )
        check.result = check.result._replace(used=check.used + uncounted)
        check.balance = each.balance(check.result)
    return checks
