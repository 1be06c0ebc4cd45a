"""The counter of one quota in one period. stores/redis/lua/algorithms/quota.lua mirrors it.

It decides only whether to admit: used + held + cost <= ceiling. Who pays is worked out in billing/bill.py.
"""

from .algorithms import MAX_VALUE, Outcome, State
from .operations import CLEAR, REFUND, SAME_CEILING, SETTLE, CounterResult, Operation

GRACE = 7_200_000  # a counter outlasts its period by two hours, as workers' clocks may differ


def quota(state: State, operation: Operation, now: int, need: int, change: int) -> Outcome:
    options, action = operation.quota, operation.action
    _, used, refunded, counts_from, terms_id, ceiling, holds = state or (0, 0, 0, 0, 0, 0, ())
    counts_from = max(counts_from, options.period_start)
    holds = tuple(hold for hold in holds if hold[0] > now)  # each is when it lapses, and its amount

    if ledger := options.ledger:
        if ledger.ceiling != SAME_CEILING:
            terms_id, ceiling = options.terms_id, ledger.ceiling
        if ledger.counts_from > counts_from:  # the counter has missed a reset
            used, refunded, counts_from, holds = 0, 0, ledger.counts_from, ()
        if max(ledger.counts_from, options.period_start) == counts_from:
            # Charges and refunds both only grow, so the greater figure of each is the more recent.
            charged = used + refunded
            if ledger.used + ledger.refunded > charged:
                # The calls that the counter has missed may have settled its holds.
                charged, holds = ledger.used + ledger.refunded, ()
            refunded = min(max(refunded, ledger.refunded), MAX_VALUE)
            used = min(max(charged - refunded, 0), MAX_VALUE)
    is_seeded = state is not None or ledger is not None
    has_ceiling = is_seeded and options.terms_id in (0, terms_id)
    limit = ceiling if has_ceiling and options.terms_id else operation.spec.amount
    until_end = max(options.period_end - now, 1)
    is_full = used + sum(amount for _, amount in holds) + need > limit
    wait = until_end if is_full and has_ceiling and not options.never_refuses else 0

    is_late = action in (REFUND, SETTLE)
    if action == CLEAR:
        used, refunded, counts_from, terms_id, holds = 0, 0, max(now, counts_from + 1), 0, ()
    elif not is_late and options.lease:
        holds += ((now + options.lease, change),) if change else ()
    elif is_late and options.counts_from != counts_from:
        terms_id = 0  # a reset has cleared the charge, but it may still change the credits that are left
    else:
        if (hold := (operation.charged_at + options.lease, options.held)) in holds:
            holds = holds[: holds.index(hold)] + holds[holds.index(hold) + 1 :]
        if not options.is_undo:  # or the counter would seem to have seen more charges than the ledger
            refunded = min(refunded + min(max(-change, 0), used), MAX_VALUE)
        used = min(max(used + change, 0), MAX_VALUE)
        terms_id = terms_id if has_ceiling else 0  # use under other terms moves the ceiling

    held = min(sum(amount for _, amount in holds), MAX_VALUE)
    result = CounterResult(
        used + held,
        wait,
        until_end,
        counts_from=options.counts_from if is_late else counts_from,
        ceiling=limit,
        held=held,
        needs_ledger=not (has_ceiling or is_late),
    )
    expires = max(options.period_end, now) + GRACE
    return result, (expires, used, refunded, counts_from, terms_id, ceiling, holds) if is_seeded else None
