"""Finding the RecordedUsage of quota counters, from the ledger and this worker's unwritten batches.

A new counter costs one query, and about five more if it has credits, or new terms within its period.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..billing.bill import UsageLine
from ..db.queries import PreparedQuery
from ..db.rows import group_by
from ..limiter.check import Check
from ..models import UsageAccount
from ..models.base import primary
from .batches import batches
from .ledger.ledgers import RecordedUsage, Total, UsageLedger, account_columns, ledgers_of, needed_from
from .ledger.pending import Amounts, account_id, parse_journals
from .ledger.reading import read_ledgers

_accounts = PreparedQuery(lambda *tags: account_columns(primary(UsageAccount).filter(tag__in=tags)))


def account_id_of(check: Check) -> tuple[str, str]:
    return account_id(check.tag, check.subject_id, check.limit.limit_key, check.limit.counter)


def read_recorded_usage(
    checks: Sequence[Check], other_journals: Mapping[str, Amounts] = {}
) -> list[RecordedUsage]:
    """Returns what is on record for each check, all of which must be on quotas.

    `other_journals` is pending usage to count besides this worker's own. One query is enough where the
    accounts' totals tell everything, as in a new period with no credits. Otherwise the lines are read.
    """
    tags = dict.fromkeys(check.tag for check in checks)
    journals, unwritten_until = {**batches.unwritten(tags), **other_journals}, dict[str, int]()
    for usage in parse_journals(*journals.values()):
        unwritten_until[usage.tag] = max(usage.terms.period_end, unwritten_until.get(usage.tag, 0))
    by_tag = group_by(ledgers_of(_accounts.rows(*tags)), lambda ledger: ledger.tag)
    found = {
        check: _from_total(check, by_tag[check.tag], unwritten_until.get(check.tag, 0)) for check in checks
    }
    if rest := [check for check in checks if not found[check]]:
        found.update(zip(rest, _from_lines(rest, journals), strict=True))
    return [found[check] for check in checks]  # type: ignore[misc]


def _from_total(check: Check, same_tag: Sequence[UsageLedger], unwritten_until: int) -> RecordedUsage | None:
    """Answers from the account's total, or returns None if the lines must be read.

    If the whole period has had the check's terms, one made-up line can stand for all of its usage.
    """
    counter, terms, ledger = check.limit.counter, check.terms, _blank(check)
    assert terms is not None
    for each in same_tag:
        if each.id == ledger.id:
            ledger = each
        elif not each.total or (
            each.total.ends_at > terms.period_start
            and (each.total.changed_at or each.total.counter == counter)
        ):
            return None  # this other account may have some of the counter's usage
    total = ledger.total and ledger.total.under(counter, terms)
    if not total or total.changed_at or unwritten_until > terms.period_start:
        return None
    line = UsageLine(terms.period_start, 0, 0, counter, terms, total.used, total.refunded)
    return RecordedUsage.of(replace(ledger, lines=[line]), UsageLine(check.decided_at, 0, 0, counter, terms))


def _from_lines(checks: Sequence[Check], journals: Mapping[str, Amounts]) -> list[RecordedUsage]:
    since: dict[str, int] = {}
    periods: dict[tuple[str, str], set[int]] = {}
    for check in checks:
        assert check.terms is not None
        first = needed_from(check.terms, check.decided_at)
        since[check.tag] = min(first, since.get(check.tag, first))
        periods.setdefault(account_id_of(check), set()).add(check.terms.period_start)

    rows, blanks = primary(UsageAccount).filter(tag__in=since), list(map(_blank, checks))
    found = read_ledgers(rows, lambda ledger: since[ledger.tag], journals, blanks, periods)
    by_tag = group_by(found.values(), lambda ledger: ledger.tag)
    return [_with_usage_elsewhere(check, found[account_id_of(check)], by_tag[check.tag]) for check in checks]


def _blank(check: Check) -> UsageLedger:
    return UsageLedger(None, *account_id_of(check), check.subject_id, total=Total())


def _with_usage_elsewhere(
    check: Check, ledger: UsageLedger, same_tag: Sequence[UsageLedger]
) -> RecordedUsage:
    """The ledger's record of the counter, plus any usage of that counter that is filed elsewhere.

    The store counts such usage too, so the ceiling must allow for it. It is in another account with the
    same tag, or version 0.2.0 recorded it under a former id of a limit in code.
    """
    assert check.terms is not None
    counter, rule = check.limit.counter, check.rule
    has_own = any(line.paid_by and line.counter == counter for line in ledger.lines)
    counters = {line.counter for each in (ledger, *same_tag) for line in each.lines if line.paid_by}
    formers = [each for each in map(rule.counter_for, rule.former_code_ids) if each in counters]
    former = formers[0] if formers and not has_own else None
    elsewhere = [
        line._replace(counter=counter) for line in ledger.lines if line.paid_by and line.counter == former
    ]
    for other in same_tag:
        # Anonymous callers and users share a counter per address, and so its amount. But a limit that has
        # the counter of another one does not pay for that one's usage.
        paid_by = "owed" if other.subject and ledger.subject else "included"
        elsewhere += [
            line._replace(counter=counter, paid_by=paid_by)
            for line in (other.lines if other is not ledger else ())
            if line.counter == counter or (line.paid_by and line.counter == former)
        ]
    if elsewhere:
        ledger = replace(ledger, lines=sorted([*ledger.lines, *elsewhere], key=lambda line: line.order))
    return RecordedUsage.of(ledger, UsageLine(check.decided_at, 0, 0, counter, check.terms))
