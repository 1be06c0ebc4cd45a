"""Reading and writing the UsageGroup rows of ledgers. groups.py says what a group is."""

from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any

from ... import models
from ...db.rows import upsert
from ...models.base import primary
from .groups import MEMBER, Groups, group_of, without_member
from .ledgers import UsageLedger


def read_groups(ledgers: Sequence[UsageLedger], first: date, last: date) -> None:
    """Fills in the ledgers' groups for those days.

    One query reads each line with its rows, so that they agree even while a worker is writing.
    """
    by_pk = {}
    for ledger in ledgers:
        ledger.groups = by_pk[ledger.pk] = Groups()
    lines = primary(models.UsageLine).filter(account__in=by_pk, day__range=(first, last))
    for account, pk, day, total, group, used in lines.values_list(
        "account", "pk", "day", "used", "groups__group", "groups__used"
    ):
        of_line = by_pk[account].used[pk]
        of_line.setdefault("", total)
        if used is not None:
            of_line[group] += used
            of_line[""] -= used
            by_pk[account].of_day[day].add(group)


def lock_groups(ledgers: Sequence[UsageLedger], first: date) -> None:
    """Fills in the rows of the ledgers' lines from that day on, for a write. Read the lines first."""
    lines: dict[int, tuple[Groups, date]] = {}
    for ledger in ledgers:
        ledger.groups = Groups()
        lines |= {line.pk: (ledger.groups, line.day) for line in ledger.lines if line.day >= first}
    rows = primary(models.UsageGroup).select_for_update().filter(line__in=lines)
    for pk, line, group, used in rows.values_list("pk", "line", "group", "used"):
        groups, day = lines[line]
        groups.used[line][group], groups.row_ids[line, group] = used, pk
        groups.of_day[day].add(group)


def save_groups(ledgers: Sequence[UsageLedger]) -> None:
    """Writes the groups that have changed. Their lines must have been written."""
    new_pks = _pks_of_new_lines(ledgers)
    rows = [
        (groups.row_ids.get((pk, group)), new_pks.get(pk, pk), group, groups.used[pk][group])
        for ledger in ledgers
        if (groups := ledger.groups)
        for pk, group in groups.changed
    ]
    _write([row for row in rows if row[0]], "used")
    _write([row for row in rows if not row[0]])


def remove_members(organisation: str, member: str = "") -> None:
    """Takes one member, or all, out of an organisation's groups. The tags and the amounts stay."""
    text = group_of((), member)[1:-1] if member else MEMBER
    rows = primary(models.UsageGroup).filter(line__account__subject=organisation, group__contains=text)
    values = rows.values_list("pk", "line", "group", "used")
    _write([(pk, line, without_member(group), used) for pk, line, group, used in values], "group")


def _write(rows: Iterable[Sequence[Any]], changing: str = "") -> None:
    """Sets one column of stored rows, or with no `changing` inserts new ones."""
    values = [
        {"line_id": line, "group": group, "used": used, **({"id": pk} if changing else {})}
        for pk, line, group, used in rows
    ]
    upsert(models.UsageGroup, values, *((["id"], [changing]) if changing else ()))


def _pks_of_new_lines(ledgers: Sequence[UsageLedger]) -> dict[int, int]:
    """The pk that each new line has been given, by the negative one that it has in memory.

    MySQL does not return the pks of an insert, so they are read.
    """
    new = {
        line.pk: (ledger.pk, line.counter, line.terms.period_start, *line.order)
        for ledger in ledgers
        for line in ledger.lines
        if line.pk < 0
    }
    since = min((at for *_, at, _, _ in new.values()), default=0)
    lines = primary(models.UsageLine).filter(account__in={key[0] for key in new.values()}, at__gte=since)
    columns = ("pk", "account", "counter", "period_start", "at", "sequence", "last_reset_at")
    stored = {row[1:]: row[0] for row in lines.order_by("pk").values_list(*columns)}
    return {pk: stored[key] for pk, key in new.items()}
