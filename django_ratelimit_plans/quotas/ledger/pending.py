"""PendingUsage: quota usage that has been admitted, and is not yet in the ledger.

A worker's batch and the store's journal both hold it as text, so that either can be written if the other is
lost. This module turns it into that text, which is called a note, and back.
"""

import json
from collections.abc import Mapping
from datetime import date, timedelta
from typing import NamedTuple

from ...core.algorithms import MAX_VALUE
from ...core.operations import counter_in_period, counter_key, journal_line
from ...core.terms import NO_OWN_TERMS, OwnTerms, Terms
from ...core.text import printable
from ...db.times import start_of_day
from ...rules.names import key_of, present_name

# The content of a batch or a journal: for each journal line, the amount charged, or refunded if negative.
# A journal line is a note, followed by the counter's `last_reset_at` (0 if the store did not give that).
Amounts = dict[str, int]

# Terms can alternate with every request, as when an allow rule covers only one of a customer's addresses.
# Past this many lines in a second or a day, usage may join an earlier line with its terms. It never goes
# before a line with a smaller amount, so any error is in the customer's favour.
MAX_LINES = 40

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_decode = json.JSONDecoder().raw_decode


class TermsSource(NamedTuple):
    """Where a request got its terms, so that stale_terms.py can check them and find the right ones."""

    subject: str  # whose plan applies
    resolver_plan: str | None
    limit_name: str  # empty if no stored limit or override can replace the limit
    with_plans: bool
    follows_billing_day: bool
    is_stored: bool = False
    versions: Mapping[str, int] | None = None  # as Evaluation.versions; None if the terms could not be read


class PendingUsage(NamedTuple):
    """What one worker has admitted on one counter, within one second and under one set of terms."""

    # The note holds these, in this order. A journal may outlive an upgrade, so add a new one at their end.
    tag: str
    counter: str
    subject: str  # whose history it goes in; empty if the counter is no customer's
    limit_key: str
    at: int
    sequence: int
    terms: Terms  # as the request saw them, until stale_terms.py has checked them
    source: TermsSource | None = None  # None if no customer's rows affect the terms
    is_refund: bool = False
    # These four are copied to its UsageLine, which describes them.
    paid_by: str = ""
    plan: str = ""
    payer: str = ""
    own: OwnTerms = NO_OWN_TERMS
    until: int = 0  # all of the usage came before this time
    reference: str = ""  # the `once` of its ChargeReference, if it was charged with a reference

    group: str = ""  # the member and the tags, as groups.py writes them; it goes in front of the note
    # A journal line and its amount add these to the note.
    last_reset_at: int = 0
    amount: int = 0

    # stale_terms.py fills these in, just before the usage is added to a ledger.
    between_edits: range = range(MAX_VALUE)  # the span of time around `at` in which the rules were not edited
    was_stale: bool = False  # its terms have been replaced, because the request had missed an edit
    may_be_corrected: bool = False  # somebody has corrected the bill since `at`

    @property
    def account_id(self) -> tuple[str, str]:
        return account_id(self.tag, self.subject, self.limit_key, self.counter)

    def versions(self) -> Mapping[str, int]:
        """Which edits the request had seen: of the rules (under "") and of each subject's rows.

        A request with unknown terms counts as having seen none.
        """
        if self.source is None:
            return {}
        return self.source.versions or {"": 0, self.source.subject: 0}


def account_id(tag: str, subject: str, limit_key: str, counter: str) -> tuple[str, str]:
    """The tag and limit key of the UsageAccount that usage belongs in.

    A customer's credits and history go by the limit's key. Usage of no customer goes by its counter.
    """
    return tag, printable(limit_key, 100) if subject else counter


def store_key_of(tag: str, counter: str, terms: Terms) -> str:
    """The key that a quota's counter has in the store during the terms' period, as in Check.store_key."""
    return counter_key(tag, counter_in_period(counter, terms.period_start))


def note_of(usage: PendingUsage) -> str:
    return with_group(usage.group, _encode([*usage[:12], *usage.own, usage.until, usage.reference]))


def with_group(group: str, note: str) -> str:
    """Puts a group in front of a note that has none. So usage of several groups can share one open note."""
    return f"{group}\t{note}" if group else note


def note_again(note: str, at: int, sequence: int, until: int) -> str:
    """A copy of a note with other times, which are appended to it. This is ten times as fast as note_of()."""
    return f"{note[: note.rindex(']') + 1]}{at} {sequence} {until} "


def refund_note(note: str) -> str:
    """The note for a refund of that usage. It keeps the time of the charge, so it comes off the same line."""
    (usage,) = parse_journals({journal_line(note, 0): 0})
    return note_of(usage._replace(is_refund=True))


def parse_journals(*journals: Amounts) -> list[PendingUsage]:
    return [usage for lines in journals for line in lines.items() if (usage := parse_journal_line(*line))]


def parse_journal_line(line: str, amount: int) -> PendingUsage | None:
    """The reverse of note_of() and journal_line(). Returns None for a 0.2.0 line that holds no usage."""
    group, _, line = line.rpartition("\t")
    fields, end = _decode(line)
    if end == len(line):
        return _of_format_2(fields, amount)
    *times, last_reset_at = map(int, line[end:].split())
    if times:  # from note_again()
        fields[4], fields[5], fields[-2] = times
    fields[6], fields[7] = Terms(*fields[6]), fields[7] and TermsSource(*fields[7])
    fields[12:16] = [OwnTerms(*fields[12:16])]
    return PendingUsage(*fields, group=group, last_reset_at=last_reset_at, amount=amount)  # type: ignore[misc]


def _of_format_2(fields: list[str], amount: int) -> PendingUsage | None:
    """Parses a journal line that a killed worker of version 0.2.0 has left. Such a line says who has paid."""
    key, day, _, _, subject, name, _, part = fields
    tag, _, counter = key[1 : -1 if part in ("credits", "overage") else None].partition("}")
    start, end = (start_of_day(date.fromisoformat(day) + timedelta(days)) for days in (0, 1))
    usage = PendingUsage(
        tag,
        counter,
        "" if part == "shadow" else subject,
        key_of(present_name(name)),
        start,
        0,
        Terms(start, end, 0, False, 0),
    )
    paid_by = part if part in ("credits", "overage") else "included"
    return None if part == "none" else usage._replace(paid_by=paid_by, amount=amount)
