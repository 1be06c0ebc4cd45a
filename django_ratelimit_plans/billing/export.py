"""Exporting usage by day or by billing period, as CSV that streams and is safe to open in a spreadsheet."""

import csv
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta
from io import StringIO
from itertools import chain
from typing import Any, NamedTuple

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse
from django.utils import timezone

from ..core import clock
from ..core.bounded import in_batches
from ..db.retention import USAGE_DAYS
from ..db.rows import group_by
from ..db.times import local_day
from ..identity.users import labels_of
from ..quotas.breakdown import Part, add_up_by, clean_names, parts_of
from ..quotas.history import Day, HistoryQuery, by_day, ledgers_in_pieces, unwritten_usage
from .bill import Totals
from .period_bills import period_bills
from .statements import stated_parts

ROWS_A_CHUNK = 500
_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


class Period(NamedTuple):
    subject: str
    name: str
    first_day: date
    last_day: date
    used: int
    overage: int  # if it is complete, what its statement asks for or would: the adjustment is included
    credits: int
    complete: bool  # it has ended, it lies inside the dates asked for, and the journals could be read


def by_period(query: HistoryQuery) -> Iterator[Period]:
    """Yields a row for each subject, quota and billing period.

    A closed period that lies wholly inside the query's dates has its statement's figures. Any other has
    the sum of those of its days that are inside the dates.
    """
    now, (unwritten, is_current) = clock.now(), unwritten_usage(query.subject)
    start, end = query.days
    oldest_day = local_day(now) - timedelta(days=USAGE_DAYS)
    # A period that begins before `start` may have been read only in part.
    pieces = ledgers_in_pieces(query, unwritten, with_unstated=True)
    for bill in (each for ledgers in pieces for _, bills in period_bills(ledgers) for each in bills):
        first, last = local_day(bill.start), local_day(bill.end - 1)
        is_inside, total = start <= first and last <= end, Totals()
        for day, totals in bill.days.items():
            if start <= day <= end:
                total.add(totals)
        is_complete = is_current and is_inside and oldest_day <= first and bill.end <= now
        figures = total.used, total.overage + bill.adjustment * is_complete, total.credits, is_complete
        if is_inside and bill.statements:
            stated = [(each.used, each.overage + each.adjustment, each.credits) for each in bill.statements]
            used, overage, credits = map(sum, zip(*stated, strict=True))
            figures = used, overage, credits, True
        if any(figures[:3]):
            yield Period(bill.subject, bill.name, first, last, *figures)


def broken_down(query: HistoryQuery, by: str, names: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    """Splits the `used` of each row of by_day() or by_period() into a row for each group."""
    start, end = query.days
    for ledgers in ledgers_in_pieces(
        query._replace(group_days=query.days), unwritten_usage(query.subject)[0]
    ):
        if by == "day":
            for owner, own in group_by(ledgers, lambda each: (each.subject, each.name)).items():
                rows = add_up_by(["day", *names], parts_of(own, query))
                yield from ((*owner, *row.group.values(), row.used) for row in rows)
            continue
        for own, bill in ((own, bill) for own, bills in period_bills(ledgers) for bill in bills):
            first, last = local_day(bill.start), local_day(bill.end - 1)
            parts: Iterable[Part] = parts_of(own, query, {split.line.pk for _, split in bill.splits})
            if start <= first and last <= end and bill.statements:
                parts = chain(*(stated_parts(each.pk) for each in bill.statements))
            for row in add_up_by(names, parts):
                yield bill.subject, bill.name, first, last, *row.group.values(), row.used


def breakdown_names(text: str) -> list[str]:
    """Reads a list such as "member, model". Each row has its days already."""
    names = clean_names([each.strip() for each in text.split(",")]) if text.strip() else []
    if "day" in names:
        raise ValueError("To have a row for each day, export by day.")
    return names


def csv_chunks(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    csv.writer(heading := StringIO()).writerow(columns)
    yield heading.getvalue()
    for some in in_batches(rows, ROWS_A_CHUNK):
        text = StringIO()
        csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_cell, row) for row in some)
        yield text.getvalue()


def usage_csv(query: HistoryQuery, by: str, names: Sequence[str] = ()) -> Iterator[str]:
    """The chunks of a CSV file of usage. `by` is "day" or "period", and `names` are those of a breakdown."""
    if names:
        days = ["day"] if by == "day" else ["first_day", "last_day"]
        # The prefix keeps a tag apart from a column of ours, and keeps its name from being a formula.
        tags = [name if name == "member" else f"tag:{name}" for name in names]
        headings = ["subject", "name", *days, *tags, "used", "customer"]
        return csv_chunks(headings, _with_names(broken_down(query, by, names)))
    columns, rows = (Day._fields, by_day(query)) if by == "day" else (Period._fields, by_period(query))
    return csv_chunks([*columns, "customer"], _with_names(rows))


def statement_csv(
    subject: str, name: str, days: Mapping[date, Totals], stated: Any, adjustment: int
) -> Iterator[str]:
    """The chunks of a CSV file of one statement's days, whose columns add up to the figures of `stated`.

    A period can begin at any time of day, so the first and the last day may be only parts of days. An extra
    row makes up for any days that have changed or been pruned since the period was closed.
    """
    columns = ("used", "included", "credits", "overage")
    rows = [[day, *(getattr(days[day], each) for each in columns), 0] for day in sorted(days)]
    rest = [getattr(stated, each) - sum(getattr(day, each) for day in days.values()) for each in columns]
    others = [["difference from the statement", *rest, 0], ["adjustment", 0, 0, 0, 0, adjustment]]
    rows += [row for row in others if any(row[1:])]
    headings = ["subject", "name", "day", *columns, "adjustment", "customer"]
    return csv_chunks(headings, _with_names([subject, name, *row] for row in rows))


def _with_names(rows: Iterator[Sequence[Any]]) -> Iterator[Sequence[object]]:
    """Adds the customer's name to each row, which begins with their id."""
    for some in in_batches(rows, ROWS_A_CHUNK):
        labels = labels_of(list({row[0] for row in some}))
        yield from ((*row, labels.get(row[0], "")) for row in some)


def csv_response(request: HttpRequest, filename: str, chunks: Iterator[str]) -> StreamingHttpResponse:
    chunks = chain(["\ufeff"], chunks)  # the byte order mark tells Excel that it is UTF-8
    # Under ASGI, Django would gather a plain iterator's whole output before sending any.
    content = _as_async(chunks) if isinstance(request, ASGIRequest) else chunks
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return StreamingHttpResponse(content, content_type="text/csv; charset=utf-8", headers=headers)


def _cell(value: object) -> object:
    if isinstance(value, datetime):  # with an offset or microseconds, a spreadsheet would take it for text
        return f"{timezone.localtime(value) if timezone.is_aware(value) else value:%Y-%m-%d %H:%M:%S}"
    # A leading apostrophe keeps a spreadsheet from running the text as a formula.
    is_risky = isinstance(value, str) and (value[:1].isspace() or value.startswith(_FORMULA_SIGNS))
    return f"'{value}" if is_risky else value


async def _as_async(chunks: Iterator[str]) -> AsyncIterator[str]:
    while chunk := await sync_to_async(lambda: next(chunks, ""))():
        yield chunk
