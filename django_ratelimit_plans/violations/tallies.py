"""Running totals by limit, endpoint and subject, so that the overview never adds up the log itself."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from django.utils import timezone

from ..models import Tally, Violation
from ..models.buffers import add_to_rows

SPANS = ("minute", "hour", "day")


def span_start(moment: datetime, span: str) -> datetime:
    aware = timezone.is_aware(moment)
    local = moment.astimezone(timezone.get_default_timezone()) if aware else moment
    local = local.replace(second=0, microsecond=0)
    if span != "minute":
        local = local.replace(minute=0) if span == "hour" else local.replace(hour=0, minute=0, fold=0)
    return local.astimezone(UTC) if aware else local


def add_to_tallies(refusals: Iterable[tuple[Violation, int]]) -> None:
    counts: Counter[tuple[Any, ...]] = Counter()
    labels = {}
    for row, count in refusals:
        labels["subject", row.subject] = row.label
        for span in SPANS:
            start = span_start(row.minute, span)
            for kind, value in (
                ("limit", row.limit_name),
                ("endpoint", row.endpoint),
                ("subject", row.subject),
            ):
                if value and count:
                    counts[kind, span, start, value, row.shadow] += count

    def add(tally: Tally, key: Any) -> None:
        tally.count += counts[key]

    unique = ["kind", "span", "start", "value", "shadow"]
    blanks = [
        Tally(**dict(zip(unique, key, strict=True)), label=labels.get((key[0], key[3]), "")) for key in counts
    ]
    add_to_rows(blanks, unique, ["count"], add)
