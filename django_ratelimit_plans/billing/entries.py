"""Entry: use on its way to the ledger. A batch and a journal hold the same lines, as text and amounts."""

import json
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

from ..core.algorithms import MAX_VALUE
from ..core.terms import Terms
from ..db.times import start_of_day

# What a batch or a journal holds: for each line, charges as a positive amount or refunds as a negative one.
# A line is an entry's note, and then the counter's `counts_from`, or 0 if the store did not say.
Amounts = dict[str, int]

# Terms can alternate with every request, as when an allow rule covers only one of a customer's addresses.
# Past this many lines in a batch or a day, use may join an earlier line with its terms. It never goes
# before a line with a smaller amount, so any error is in the customer's favour.
MAX_LINES = 40

_decode = json.JSONDecoder().raw_decode


class Unread(NamedTuple):
    """What the ledger needs to fill in terms that a request could not read."""

    subject: str  # whose plan applies
    resolver_plan: str | None
    limit_name: str  # empty if no stored limit or override can replace the limit
    with_plans: bool
    follows_billing_day: bool


class Entry(NamedTuple):
    """Consecutive use of one counter by one worker, under one set of terms."""

    tag: str
    counter: str
    subject: str  # whose history it is; empty if it is nobody's
    name: str  # the limit's, or its counter_name, which leads to the name that it has by now
    at: int
    sequence: int
    terms: Terms  # only a guess, if they are unread
    unread: Unread | None = None
    is_refund: bool = False
    paid_by: str = ""  # as Line.paid_by
    plan: str = ""
    payer: str = ""  # as Line.payer
    # As OwnTerms:
    seats: int = 1
    own_cap: int | None = None
    has_override: bool = False
    raised_to: int = 0


class Use(NamedTuple):
    """A line of a batch or a journal, parsed."""

    entry: Entry
    counts_from: int
    amount: int
    between_edits: range = range(MAX_VALUE)  # the times around it in which the rules were not edited


@lru_cache(maxsize=4096)
def note_of(entry: Entry) -> str:
    return json.dumps(entry, separators=(",", ":"))


def parse_line(line: str, amount: int) -> Use | None:
    """None for a line that holds no use."""
    fields, end = _decode(line)
    if end == len(line):
        return _of_format_2(fields, amount)
    entry = Entry(*fields)
    entry = entry._replace(terms=Terms(*entry.terms), unread=entry.unread and Unread(*entry.unread))
    return Use(entry, int(line[end:]), amount)


def _of_format_2(fields: list[str], amount: int) -> Use | None:
    """Opens the journal that a killed worker of version 0.2.0 has left. Each line says who has paid."""
    key, day, _, _, subject, name, _, part = fields
    tag, _, counter = key[1 : -1 if part in ("credits", "overage") else None].partition("}")
    start, end = (start_of_day(date.fromisoformat(day) + timedelta(days)) for days in (0, 1))
    entry = Entry(
        tag, counter, "" if part == "shadow" else subject, name, start, 0, Terms(start, end, 0, False, 0)
    )
    paid_by = part if part in ("credits", "overage") else "included"
    return None if part == "none" else Use(entry._replace(paid_by=paid_by), 0, amount)
