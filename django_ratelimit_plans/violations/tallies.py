"""Running totals by limit, endpoint and subject, so that the overview never adds up the log itself."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from django.utils import timezone

from ..db.rows import add_to_rows
from ..models import Tally, Violation

SPANS = ("minute", "hour", "day")


def span_start(moment: datetime, span: str) -> datetime:
    """The start of the minute, hour, day or month in TIME_ZONE."""
    aware = timezone.is_aware(moment)
    local = moment.astimezone(timezone.get_default_timezone()) if aware else moment
    local = local.replace(second=0, microsecond=0)
    if span != "minute":
        local = local.replace(minute=0) if span == "hour" else local.replace(hour=0, minute=0, fold=0)
    if span == "month":
        local = local.replace(day=1)
    return local.astimezone(UTC) if aware else local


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
