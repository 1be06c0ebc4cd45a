"""Entry: use on its way to the ledger. A batch and a journal hold the same lines, as text and amounts."""

import json
from collections.abc import Mapping
from datetime import date, timedelta
from typing import NamedTuple

from ..core.algorithms import MAX_VALUE
from ..core.operations import journal_line
from ..core.terms import Terms
from ..core.text import printable
from ..db.times import start_of_day
from ..rules.everywhere import present_name
from ..rules.keys import key_of

# What a batch or a journal holds: for each line, charges as a positive amount or refunds as a negative one.
# A line is an entry's note, and then the counter's `counts_from`, or 0 if the store did not say.
Amounts = dict[str, int]

# Terms can alternate with every request, as when an allow rule covers only one of a customer's addresses.
# Past this many lines in a second or a day, use may join an earlier line with its terms. It never goes
# before a line with a smaller amount, so any error is in the customer's favour.
MAX_LINES = 40

_decode = json.JSONDecoder().raw_decode


class Source(NamedTuple):
    """Where a request got its terms, so that stale_terms.py can check them and find the right ones."""

    subject: str  # whose plan applies
    resolver_plan: str | None
    limit_name: str  # empty if no stored limit or override can replace the limit
    with_plans: bool
    follows_billing_day: bool
    is_stored: bool = False
    versions: Mapping[str, int] | None = None  # as Evaluation.versions; None if the terms could not be read


class Entry(NamedTuple):
    """Consecutive use of one counter by one worker, under one set of terms."""

    tag: str
    counter: str
    subject: str  # whose history it is; empty if it is nobody's
    limit_key: str
    at: int
    sequence: int
    terms: Terms  # as the request saw them
    source: Source | None = None  # None if no customer's rows bear on them
    is_refund: bool = False
    paid_by: str = ""  # as Line.paid_by
    plan: str = ""
    payer: str = ""  # as Line.payer
    # As OwnTerms:
    seats: int = 1
    own_cap: int | None = None
    has_override: bool = False
    raised_to: int = 0
    until: int = 0  # all of its use came before this
    reference: str = ""  # the `once` of the ChargeReference that holds it too

    @property
    def account_id(self) -> tuple[str, str]:
        return account_id(self.tag, self.subject, self.limit_key, self.counter)

    def versions(self) -> Mapping[str, int]:
        if self.source is None:
            return {}
        return self.source.versions or {"": 0, self.source.subject: 0}


class Use(NamedTuple):
    """A line of a batch or a journal, parsed."""

    entry: Entry
    counts_from: int
    amount: int
    between_edits: range = range(MAX_VALUE)  # the times around it in which the rules were not edited
    was_stale: bool = False  # its terms are not those that its request saw
    may_be_corrected: bool = False  # the bill has been corrected since its time


def account_id(tag: str, subject: str, limit_key: str, counter: str) -> tuple[str, str]:
    """A customer's credits and history go by the limit's key. What is nobody's goes by its counter."""
    return tag, printable(limit_key, 100) if subject else counter


note_of = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode  # of an Entry


def note_again(note: str, at: int, sequence: int, until: int) -> str:
    """The note of an entry that differs only in its times. It takes a tenth of the time of note_of()."""
    return f"{note[: note.rindex(']') + 1]}{at} {sequence} {until} "


def refund_note(note: str) -> str:
    """The note for a refund of that entry's use. It has the same time, so it comes off the same line."""
    use = parse_line(journal_line(note, 0), 0)
    assert use is not None
    return note_of(use.entry._replace(is_refund=True))


def parse_line(line: str, amount: int) -> Use | None:
    """None for a line that holds no use."""
    fields, end = _decode(line)
    if end == len(line):
        return _of_format_2(fields, amount)
    fields[6], fields[7] = Terms(*fields[6]), fields[7] and Source(*fields[7])
    *times, counts_from = map(int, line[end:].split())
    if times:  # from note_again()
        fields[4], fields[5], fields[-2] = times
    return Use(Entry(*fields), counts_from, amount)


def _of_format_2(fields: list[str], amount: int) -> Use | None:
    """Opens the journal that a killed worker of version 0.2.0 has left. Each line says who has paid."""
    key, day, _, _, subject, name, _, part = fields
    tag, _, counter = key[1 : -1 if part in ("credits", "overage") else None].partition("}")
    start, end = (start_of_day(date.fromisoformat(day) + timedelta(days)) for days in (0, 1))
    entry = Entry(
        tag,
        counter,
        "" if part == "shadow" else subject,
        key_of(present_name(name)),
        start,
        0,
        Terms(start, end, 0, False, 0),
    )
    paid_by = part if part in ("credits", "overage") else "included"
    return None if part == "none" else Use(entry._replace(paid_by=paid_by), 0, amount)
