"""After a batch is written: correcting its counters from the ledger, and checking thresholds.

This also corrects a counter from an old snapshot, or from an earlier stay in the same store, within seconds
of its first use. A counter that is corrected drops its open reservations.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from .. import stores
from ..core.bounded import in_batches
from ..core.errors import StoreError
from ..core.operations import (
    PEEK,
    QUOTA,
    SAME_CEILING,
    LedgerTotal,
    LimitSpec,
    Operation,
    QuotaOptions,
)
from ..limiter.check import Check
from .balances import account_id_of, read_recorded_usage
from .batches import MAX_COUNTERS, Batch, batches
from .ledger.ledgers import Ledgers, RecordedUsage, UsageLedger
from .ledger.pending import store_key_of
from .ledger.reading import recover_charges, recover_journals
from .ledger.writing import update_accounts
from .thresholds import may_have_reached, send_notice, store_notices, take_due_notices

COUNTERS_AT_ONCE = 200


def after_write(batch: Batch, written: Ledgers) -> None:
    """Deletes the batch's journal, recovers dead workers' usage, and syncs the batch's counters.

    Most counters agree with their account's total, and need nothing. One that only differs from it is sent
    the total. For the rest (`in_doubt`), bill() works out a new ceiling and finds thresholds.
    """
    with suppress(StoreError):  # whoever finds the journal later sees from the receipt that it is done
        if batch.amounts or batch.saw_outage:
            stores.get_store().delete_journal(batch.journal_id)
    has_others = recover_charges()
    with suppress(StoreError):  # journals stay in the store, so the next write tries again
        has_others |= recover_journals(batch.worker)
    if has_others:
        batches.write_again()
    in_doubt, out_of_step = [], []
    for check in batch.checks.values():
        ledger = written.get(account_id_of(check))
        if not (ledger and (total := ledger.total)) or _needs_bill(batch, check, ledger):
            in_doubt.append(check)
        elif total.used != check.used - check.result.held:
            right = LedgerTotal(max(total.used, 0), total.refunded, total.last_reset_at, SAME_CEILING)
            out_of_step.append((check, right))
    for some in in_batches(out_of_step, COUNTERS_AT_ONCE):
        operations = {check.store_key: _peek(check, total) for check, total in some}
        sync_counters(operations, [check for check, _ in some])
    for checks in in_batches(in_doubt, COUNTERS_AT_ONCE):
        recorded_usage = read_recorded_usage(checks)
        sync_counters(_with_new_ceilings(checks, recorded_usage), checks)
        _check_thresholds(checks, recorded_usage, batch.refused, written)
    batches.follow_ups += [partial(send_notice, *notice) for notice in take_due_notices()]


def _needs_bill(batch: Batch, check: Check, ledger: UsageLedger) -> bool:
    """Whether the counter's ceiling may have moved, or a threshold may have been reached.

    Usage that only adds to the total moves no ceiling. Other usage has left the account with no allowance.
    """
    total, terms = ledger.total, check.terms
    if not (total and terms):
        return True
    is_same_count = (total.counter, total.terms_id) == (
        check.limit.counter,
        terms.id,
    ) and total.last_reset_at == check.result.last_reset_at
    if ledger.allowance is None or not is_same_count or batch.saw_outage or check.store_key in batch.refused:
        return True
    return may_have_reached(check, total.used, ledger.allowance)


def _peek(check: Check, total: LedgerTotal | None = None) -> Operation:
    operation = check.limit.operation
    return Operation(operation.spec, PEEK, quota=operation.quota._replace(ledger=total))


def sync_counters(operations: dict[str, Operation], checks: Sequence[Check]) -> None:
    """Sends the ledger's totals to the store, which restores any usage that it has lost or never saw."""
    try:
        if operations:
            stores.run_without_fallback(operations)
    except StoreError:
        # The fallback learns what other workers have used, and a later write tries the store again.
        stores.run_on_fallback(operations)
        _sync_counters_later(checks)


def _with_new_ceilings(
    checks: Sequence[Check], recorded_usage: Sequence[RecordedUsage]
) -> dict[str, Operation]:
    """The operations that give each counter the ledger's totals and a new ceiling, by store key.

    A ceiling that was worked out without an uncommitted grant gets the terms id 0. That matches no terms,
    so the next request works out a ceiling of its own.
    """
    operations = {key: operation for each in recorded_usage for key, operation in _running_counters(each)}
    for check, each in zip(checks, recorded_usage, strict=True):
        # Usage with unknown terms went on a stand-in counter. _running_counters() has covered the real one.
        if not (check.limit.stands_in_for or (each.is_outdated and check.store_key in operations)):
            operation = _peek(check)
            if each.lacks_grants:
                operation = operation._replace(quota=operation.quota._replace(terms_id=0))
            operations[check.store_key] = each.with_totals(operation)
    return operations


def _check_thresholds(
    checks: Sequence[Check], recorded_usage: Sequence[RecordedUsage], refused: set[str], written: Ledgers
) -> None:
    """Stores a notice for each threshold reached, and saves each account's allowance.

    Later writes compare the total with that allowance, to tell without bill() whether a threshold is near.
    """
    balances, changes = [], {}
    for check, each in zip(checks, recorded_usage, strict=True):
        ledger = written.get(account_id_of(check))
        if (
            check.limit.stands_in_for
            or each.is_outdated
            or each.lacks_grants
            or (ledger and ledger.had_stale_terms)
        ):
            continue
        balances.append((check, balance := each.balance(), check.store_key in refused))
        total = each.ledger.total
        is_latest = total and (total.counter, total.terms_id) == (check.limit.counter, each.present.terms.id)
        if each.ledger.pk and is_latest and each.ledger.allowance != balance.allowance:
            share = balance.used / max(balance.allowance, 1)
            changes[each.ledger.pk] = each.ledger, {"allowance": balance.allowance, "share": share}
    store_notices(balances)
    update_accounts(changes.values())


def _running_counters(recorded_usage: RecordedUsage) -> Iterator[tuple[str, Operation]]:
    """Yields an operation for each of the account's counters whose period has not ended.

    They all draw on the same credits, so usage on one makes the others' ceilings wrong. The operation has
    no terms id, which makes the counter's next request work out its ceiling again.
    """
    ledger = recorded_usage.ledger
    latest = {line.counter: line for line in ledger.lines if not line.paid_by}
    for counter, line in latest.items() if ledger.subject else ():
        terms = line.terms
        if terms.period_end > recorded_usage.present.at:
            options = QuotaOptions(terms.period_start, terms.period_end, terms.never_refuses)
            operation = Operation(LimitSpec(QUOTA, terms.amount, 0, terms.amount), PEEK, quota=options)
            yield (
                store_key_of(ledger.tag, counter, terms),
                RecordedUsage.of(ledger, line).with_totals(operation),
            )


def _sync_counters_later(checks: Sequence[Check]) -> None:
    """Puts the counters in the open batch with no usage, so that the next write syncs them."""
    batch = batches.join()
    batch.saw_outage = True
    room = max(MAX_COUNTERS // 2 - len(batch.checks), 0)
    batches.leave(batch, [(each, "", 0, 0) for each in checks[:room] if each.store_key not in batch.checks])
