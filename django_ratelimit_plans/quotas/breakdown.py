"""breakdown(): a quota's usage added up by tag, by member or by day. See also ledger/groups.py."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import Any, NamedTuple

from .history import HistoryQuery, current_ledgers
from .ledger.groups import DAY, OTHER, check_name, values_of
from .ledger.ledgers import UsageLedger

# What one group has used of one line: the day, the group and the amount. Only a statement that version 0.3.0
# has closed knows no day.
Part = tuple[date | None, str, int]


class BreakdownRow(NamedTuple):
    group: dict[str, Any]  # a value for each name that was asked for, or None
    used: int


def clean_names(by: object) -> list[str]:
    """Checks the `by` of a public function, which is one name or several."""
    names = [by] if isinstance(by, str) else by
    if not isinstance(names, list | tuple) or not names:
        raise ValueError(f"`by` is a tag's name, 'member' or 'day', or a list of those, not {by!r:.120}.")
    return list(dict.fromkeys(map(check_name, names)))


def usage_by(query: HistoryQuery, by: Sequence[str]) -> list[BreakdownRow]:
    ledgers = current_ledgers(query._replace(group_days=query.days))
    return add_up_by(by, parts_of(ledgers, query))


def parts_of(
    ledgers: Iterable[UsageLedger], query: HistoryQuery, only: set[int] | None = None
) -> Iterator[Part]:
    """The parts of the lines in the query's days, or of `only` those with certain pks."""
    first, last = query.days
    for ledger in ledgers:
        assert ledger.groups, "Read the ledgers with `group_days`."
        for line in ledger.lines:
            if first <= line.day <= last and (only is None or line.pk in only):
                yield from ((line.day, group, used) for group, used in ledger.groups.used[line.pk].items())


def add_up_by(names: Sequence[str], parts: Iterable[Part]) -> list[BreakdownRow]:
    """One row for each combination of the names' values: by day if that is among them, then the largest."""
    sums: Counter[tuple[Any, ...]] = Counter()
    for day, group, used in parts:
        values, missing = values_of(group), OTHER if group == OTHER else None
        sums[tuple(day if name == DAY else values.get(name, missing) for name in names)] += used
    rows = [BreakdownRow(dict(zip(names, key, strict=True)), used) for key, used in sums.items() if used]
    return sorted(rows, key=lambda row: (row.group.get(DAY) or date.min, -row.used, str(row.group)))
