"""Adding to the running totals that the overview shows."""

from collections.abc import Mapping
from typing import Any

from ..models import Tally
from .rows import add_to_rows

_UNIQUE = ["kind", "span", "start", "value", "shadow"]


def add_counts(counts: Mapping[tuple[Any, ...], int], labels: Mapping[tuple[str, str], str]) -> None:
    """Counts are by kind, span, start, value and shadow, and labels by kind and value."""

    def add(tally: Tally, key: Any) -> None:
        tally.count += counts[key]

    blanks = [Tally(**dict(zip(_UNIQUE, key, strict=True))) for key in counts]
    for blank in blanks:
        blank.label = labels.get((blank.kind, blank.value), "")
    add_to_rows(blanks, _UNIQUE, ["count"], add)
