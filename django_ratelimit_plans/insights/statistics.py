"""The buffer for all the admin's figures, and the tallies of admitted and refused requests.

A tally is a running total for one minute, hour, day or month. The overview reads tallies, so that it never
has to add up the violations themselves.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from django.db.models import Exists, OuterRef

from ..core.bounded import in_batches
from ..db.buffer import Buffer
from ..db.queries import write_transaction
from ..db.rows import add_to_rows
from ..db.times import SPANS, span_start, to_datetime
from ..models import Tally, Violation
from ..models.base import primary

# A key in the buffer begins with the function that writes items of its kind, as in (write_admitted, minute).
# That function gets a dict of its items, each under the rest of its key.
Key = tuple[Callable[[dict[Any, Any]], None], *tuple[Any, ...]]


class Statistics(Buffer[Key, Any]):
    """An item is a number, or anything else that `+=` adds to."""

    name = "statistics"
    interval = 10_000
    max_size = 60_000
    is_waited_for = False

    def write(self, items: dict[Key, Any]) -> dict[Key, Any]:
        for write in dict.fromkeys(key[0] for key in items):
            own = [key for key in items if key[0] is write]
            with write_transaction():
                write({key[1:]: items[key] for key in own})
            # If a later kind fails, what is left in `items` is tried again, so these must not stay in it.
            for key in own:
                del items[key]
        return {}


statistics = Statistics()


def write_admitted(by_minute: dict[tuple[int], int]) -> None:
    counts: Counter[tuple[Any, ...]] = Counter()
    for (minute,), requests in by_minute.items():
        for span in SPANS:
            counts["admitted", span, span_start(to_datetime(minute), span), "", False] += requests
    add_counts(counts, labels={})


def add_to_tallies(refusals: Iterable[tuple[Violation, int]]) -> None:
    counts: Counter[tuple[Any, ...]] = Counter()
    labels = {}
    for row, count in refusals:
        labels["subject", row.subject] = row.label
        values = {"limit": row.limit_name, "endpoint": row.endpoint, "subject": row.subject}
        for span in SPANS:
            start = span_start(row.minute, span)
            for kind, value in values.items():
                if value and count:
                    counts[kind, span, start, value, row.shadow] += count
        if row.subject and count:  # the list of customers is sorted by this
            counts["subject", "month", span_start(row.minute, "month"), row.subject, row.shadow] += count
    add_counts(counts, labels)


def add_counts(counts: Mapping[tuple[Any, ...], int], labels: Mapping[tuple[str, str], str]) -> None:
    """Adds to the tallies.

    The keys of `counts` are (kind, span, start, value, shadow), and those of `labels` are (kind, value).
    """

    def add(tally: Tally, key: Any) -> None:
        tally.count += counts[key]

    blanks = [
        Tally(
            kind=kind, span=span, start=start, value=value, shadow=shadow, label=labels.get((kind, value), "")
        )
        for kind, span, start, value, shadow in counts
    ]
    add_to_rows(blanks, ["kind", "span", "start", "value", "shadow"], ["count"], add)


def rename_tallies(old: str, new: str) -> None:
    """Moves a limit's tallies to its new name.

    A tally stays under the old name if the new name has one for the same time already. The rows are found
    first, because MySQL allows no subquery on the table that it is updating.
    """
    tallies = primary(Tally).filter(kind="limit")
    taken = tallies.filter(
        value=new, span=OuterRef("span"), start=OuterRef("start"), shadow=OuterRef("shadow")
    )
    pks = list(tallies.filter(value=old).exclude(Exists(taken)).values_list("pk", flat=True))
    for some in in_batches(pks):
        tallies.filter(pk__in=some).update(value=new)
