"""Running totals by limit, endpoint and subject, so that the overview never adds up the log itself."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from ..db.tallies import add_counts
from ..db.times import SPANS, span_start
from ..models import Violation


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
