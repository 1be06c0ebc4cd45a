"""Running totals by limit, endpoint and subject, so that the overview never adds up the log itself."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from ..db.rows import add_to_rows
from ..db.times import SPANS, span_start
from ..models import Tally, Violation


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

    def add(tally: Tally, key: Any) -> None:
        tally.count += counts[key]

    unique = ["kind", "span", "start", "value", "shadow"]
    blanks = [Tally(**dict(zip(unique, key, strict=True))) for key in counts]
    for blank in blanks:
        blank.label = labels.get((blank.kind, blank.value), "")
    add_to_rows(blanks, unique, ["count"], add)
