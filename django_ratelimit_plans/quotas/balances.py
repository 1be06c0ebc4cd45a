"""Where quota counters stand, by the ledger and by what this worker has yet to add to it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..billing.bill import UsageLine
from ..db.queries import PreparedQuery
from ..db.rows import group_by
from ..limiter.check import Check
from ..models import UsageAccount
from ..models.base import primary
from .batches import batches
from .ledger.ledgers import RecordedUsage, Total, UsageLedger, account_columns, ledgers_of
from .ledger.pending import Amounts, account_id, parse_lines
from .ledger.reading import read_ledgers

_accounts = PreparedQuery(lambda *tags: account_columns(primary(UsageAccount).filter(tag__in=tags)))


def account_id_of(check: Check) -> tuple[str, str]:
    return account_id(check.tag, check.subject_id, check.limit.limit_key, check.limit.counter)


def read_recorded_usage(checks: Sequence[Check], more: Mapping[str, Amounts] = {}) -> list[RecordedUsage]:
    """For each check on a quota. `more` has lines that may be on their way, besides this worker's own.

    It takes one statement where the accounts' totals tell all, as for a new period with no credits.
    """
    by_tag: dict[str, list[UsageLedger]] = {check.tag: [] for check in checks}
    journals, unwritten_until = {**batches.unwritten(by_tag), **more}, dict[str, int]()
    for use in parse_lines(*journals.values()):
        unwritten_until[use.tag] = max(use.terms.period_end, unwritten_until.get(use.tag, 0))
    for ledger in ledgers_of(_accounts.rows(*by_tag)):
        by_tag[ledger.tag].append(ledger)
    found = {
        check: _from_total(check, by_tag[check.tag], unwritten_until.get(check.tag, 0)) for check in checks
    }
    if rest := [check for check in checks if not found[check]]:
        found.update(zip(rest, _from_lines(rest, journals), strict=True))
    return [found[check] for check in checks]  # type: ignore[misc]


def _from_total(check: Check, of_tag: Sequence[UsageLedger], unwritten_until: int) -> RecordedUsage | None:
    """Where the whole period has had the check's terms, one line can stand for all of its use."""
    counter, terms, ledger = check.limit.counter, check.terms, _blank(check)
    assert terms is not None
    for each in of_tag:
        if each.id == ledger.id:
            ledger = each
        elif not each.total or (
            each.total.ends_at > terms.period_start
            and (each.total.changed_at or each.total.counter == counter)
        ):
            return None  # it may have some of the counter's use
    total = ledger.total and ledger.total.under(counter, terms)
    if not total or total.changed_at or unwritten_until > terms.period_start:
        return None
    line = UsageLine(terms.period_start, 0, 0, counter, terms, total.used, total.refunded)
    return RecordedUsage.of(replace(ledger, lines=[line]), UsageLine(check.decided_at, 0, 0, counter, terms))


def _from_lines(checks: Sequence[Check], journals: Mapping[str, Amounts]) -> list[RecordedUsage]:
    since: dict[str, int] = {}
    for check in checks:
        since[check.tag] = min(check.operation.quota.period_start, since.get(check.tag, check.decided_at))

    rows, blanks = primary(UsageAccount).filter(tag__in=since), list(map(_blank, checks))
    found = read_ledgers(rows, lambda ledger: since[ledger.tag], journals, blanks)
    by_tag = group_by(found.values(), lambda ledger: ledger.tag)
    return [_books(check, found[account_id_of(check)], by_tag[check.tag]) for check in checks]


def _blank(check: Check) -> UsageLedger:
    return UsageLedger(None, *account_id_of(check), check.subject_id, total=Total())


def _books(check: Check, ledger: UsageLedger, of_tag: Sequence[UsageLedger]) -> RecordedUsage:
    """The counter may also have use that is filed in another account, and the ceiling must allow for that."""
    assert check.terms is not None
    counter, rule = check.limit.counter, check.rule
    has_own = any(line.paid_by and line.counter == counter for line in ledger.lines)
    counters = {line.counter for each in (ledger, *of_tag) for line in each.lines if line.paid_by}
    formers = [each for each in map(rule.counter_for, rule.former_code_ids) if each in counters]
    former = formers[0] if formers and not has_own else None
    elsewhere = [
        line._replace(counter=counter) for line in ledger.lines if line.paid_by and line.counter == former
    ]
    for other in of_tag:
        # Anonymous callers and users share a counter per address, and so its amount. But a limit that has
        # the counter of another one does not pay for that one's use.
        paid_by = "owed" if other.subject and ledger.subject else "included"
        elsewhere += [
            line._replace(counter=counter, paid_by=paid_by)
            for line in (other.lines if other is not ledger else ())
            if line.counter == counter or (line.paid_by and line.counter == former)
        ]
    if elsewhere:
        ledger = replace(ledger, lines=sorted([*ledger.lines, *elsewhere], key=lambda line: line.order))
    return RecordedUsage.of(ledger, UsageLine(check.decided_at, 0, 0, counter, check.terms))
